"""Ragged tables, blocks of encoded tasks and their statistics. Private."""

__all__: list[str] = []
