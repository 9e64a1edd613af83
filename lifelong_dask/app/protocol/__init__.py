"""A run of the evaluation protocol: its plan, its fan-out over workers, and its folder."""
