"""Bounds, and the certificates that are built from them. Private."""

__all__: list[str] = []
