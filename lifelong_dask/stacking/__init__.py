"""Several models as one, weighed by how they did on held-out tasks and origins. Private."""

__all__: list[str] = []
