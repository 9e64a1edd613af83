"""The formulas of every guarantee. Private."""

__all__: list[str] = []
