"""PL-F: a Gaussian prior on the tasks' weights, with effects that all tasks share. Private."""

__all__: list[str] = []
