"""The plain functions that flows and commands call. Private."""

__all__: list[str] = []
