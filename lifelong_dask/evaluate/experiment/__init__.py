"""The repeated evaluation protocol, and what its repeats add up to."""
