"""One module a command: its work, its typed result and its view. Private."""

__all__: list[str] = []
