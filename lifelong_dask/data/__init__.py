"""Raw tables, batches of encoded tasks, their statistics, and sources that sum over them. Private."""

__all__: list[str] = []
