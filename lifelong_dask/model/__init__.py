"""`learn` turns raw tasks into a `Model`, which adapts to tasks and predicts. Private."""

__all__: list[str] = []
