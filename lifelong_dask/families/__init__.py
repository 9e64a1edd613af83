"""The distributions that a target can have, one a file. Private."""

__all__: list[str] = []
