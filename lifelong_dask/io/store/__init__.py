"""What is kept on disk: tasks, statistics, priors and results."""
