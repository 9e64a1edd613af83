"""Splits, metrics and validation. Private."""

__all__: list[str] = []
