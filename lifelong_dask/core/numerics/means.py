"""Means of values among which some are unknown."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats


def known_mean(values: Floats, axis: int | None = None) -> Floats:
    """The mean of what is not NaN; NaN, and no warning, where nothing is."""
    known = ~np.isnan(values)
    counts = known.sum(axis=axis)
    return np.where(known, values, 0.0).sum(axis=axis) / np.where(counts, counts, np.nan)


def mean_and_error(values: Floats) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(known_mean(values)), float(error)
