"""PL-F: a mixed model with random effects for each task, and terms that all tasks share."""
