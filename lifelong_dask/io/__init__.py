"""Files, stores and clusters."""
