"""Trees on episodes, and the naive rules. Private."""

__all__: list[str] = []
