"""What a model says about some rows, and how that is scored."""
