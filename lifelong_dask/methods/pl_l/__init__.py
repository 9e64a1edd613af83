"""PL-L: a subspace that all tasks share. Private."""

__all__: list[str] = []
