"""The repeated evaluation protocol, and what its repeats add up to. Private."""

__all__: list[str] = []
