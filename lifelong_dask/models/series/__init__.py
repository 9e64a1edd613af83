"""Methods that forecast from a window of each task's recent rows."""
