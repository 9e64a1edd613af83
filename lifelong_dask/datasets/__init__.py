"""The catalogue, readers of users' tables and synthetic environments. Private."""

__all__: list[str] = []
