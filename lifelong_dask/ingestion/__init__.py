"""From what a user names as a source to tasks that are ready to learn from. Private."""

__all__: list[str] = []
