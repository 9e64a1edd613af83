"""Dask: connecting, sums over blocks and the fan-out of repeats. Private."""

__all__: list[str] = []
