"""What held-out rows say of a model's intervals, probabilities and shared errors."""
