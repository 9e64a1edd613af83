"""Raw columns to a design matrix, learned from training tasks."""
