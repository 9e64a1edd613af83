"""One repeat of the evaluation protocol, and what the repeats add up to. Private."""

__all__: list[str] = []
