"""Distributions that are given by their quantiles at fixed levels."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats

LEVELS = np.array([0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995])
MEDIAN = len(LEVELS) // 2
# The probability that each level stands for.
_SHARES = np.diff((LEVELS[1:] + LEVELS[:-1]) / 2, prepend=0.0, append=1.0)


def interpolated(quantiles: Floats, wanted: Floats, levels: Floats = LEVELS) -> Floats:
    """At other levels, of shape (w,) or (rows, w). Lines in the normal scores, so a normal distribution is exact."""
    if np.array_equal(wanted, levels):
        return quantiles
    known, asked = scipy.special.ndtri(levels), scipy.special.ndtri(wanted)
    left = np.clip(np.searchsorted(known, asked) - 1, 0, len(known) - 2)
    share = (asked - known[left]) / (known[left + 1] - known[left])
    left = np.broadcast_to(left, (len(quantiles), left.shape[-1]))
    low, high = (np.take_along_axis(quantiles, indices, axis=1) for indices in (left, left + 1))
    return low + share * (high - low)


def mean_of(quantiles: Floats) -> Floats:
    """The tails beyond the outer levels count as those, which keeps the mean of a very wide distribution finite."""
    return quantiles @ _SHARES


def pinball(errors: Floats, levels: Floats = LEVELS) -> Floats:
    """The quantile loss of target − quantile, with the levels along the last axis."""
    return np.maximum(levels * errors, (levels - 1) * errors)
