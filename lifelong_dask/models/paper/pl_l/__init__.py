"""PL-L: a subspace that all tasks share."""
