"""Compiled kernels, linear algebra and counter-based randomness. Private."""

__all__: list[str] = []
