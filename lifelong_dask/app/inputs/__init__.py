"""Files as a model needs them: training data, later rows, queries and future covariates."""
