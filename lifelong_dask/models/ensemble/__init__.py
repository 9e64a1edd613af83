"""Several priors as one. `train.auto` chooses the members and their weights."""
