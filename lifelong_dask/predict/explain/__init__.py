"""What a model has learned, and the parts of its predictions."""
