"""Arguments in, a stage or a flow called, a result shown. Private."""

__all__: list[str] = []
