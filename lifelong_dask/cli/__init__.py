"""Arguments in, a command called, a result shown. Private."""

__all__: list[str] = []
