"""Splitters, metrics, folds and the search over settings. Private."""

__all__: list[str] = []
