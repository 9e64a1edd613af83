"""Dask: connecting, sums over blocks and the fan-out of repeats."""
