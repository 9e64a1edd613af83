"""Arguments in, a command called, a result shown."""
