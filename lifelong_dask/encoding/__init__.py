"""Raw columns to a design matrix, learned from training tasks. Private."""

__all__: list[str] = []
