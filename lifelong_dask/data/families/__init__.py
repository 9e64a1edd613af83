"""The distributions that a target can have, one a file."""
