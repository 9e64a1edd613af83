"""The next periods of every known series."""
