"""Users' files and data frames as typed columns. Private."""

__all__: list[str] = []
