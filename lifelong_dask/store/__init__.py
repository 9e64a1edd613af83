"""What is kept on disk: tasks, statistics, priors and results. Private."""

__all__: list[str] = []
