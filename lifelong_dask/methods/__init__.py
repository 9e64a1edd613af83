"""The learners and their solvers. Private."""

__all__: list[str] = []
