"""Means and look-ups in contexts: arrays of shape (origins, ages), with the newest period first and NaN in gaps.

No result depends on how many empty columns follow a context's oldest value, nor on the other contexts.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints


def zeroed(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)


def mean(values: Floats, axis: int = 0) -> Floats:
    """NaN where there is no value."""
    missing = np.isnan(values)
    if not missing.any():
        return values.sum(axis) / values.shape[axis]
    counts = values.shape[axis] - missing.view(np.uint8).sum(axis, dtype=np.uint32)
    return np.where(missing, 0, values).sum(axis) / counts.astype(values.dtype)


def decays(half_lives: tuple[float, ...], like: Floats) -> Floats:
    """Of shape (ages, half-lives). No weight is so small that it slows the arithmetic."""
    return _decays(half_lives, like.shape[1], like.dtype)


@lru_cache(maxsize=256)
def _decays(half_lives: tuple[float, ...], ages: int, dtype: np.dtype) -> Floats:
    weights = np.exp2(np.maximum(-np.arange(ages)[:, None] / np.array(half_lives), -40)).astype(dtype)
    weights.flags.writeable = False
    return weights


def recent_means(values: Floats, half_lives: tuple[float, ...]) -> Floats:
    """Of shape (half-lives, origins)."""
    weights, missing = decays(half_lives, values), np.isnan(values)
    return ((np.where(missing, 0, values) @ weights) / ((~missing).astype(values.dtype) @ weights)).T


def older(values: Floats, lag: int) -> Floats:
    """At each age, the value that lies `lag` periods before it, or with a negative lag after it."""
    moved, kept = np.full_like(values, np.nan), max(values.shape[1] - abs(lag), 0)
    if lag >= 0:
        moved[:, :kept] = values[:, lag:]
    elif kept:
        moved[:, -lag:] = values[:, :kept]
    return moved


def without_gaps(values: Floats) -> Floats:
    """The values in their order, and then NaN."""
    missing = np.isnan(values)
    if not (missing[:, :-1] > missing[:, 1:]).any():
        return values
    return np.take_along_axis(values, np.argsort(missing, axis=1, kind="stable"), axis=1)


def ranked(values: Floats, levels: Sequence[float]) -> Floats:
    """Quantiles along the first axis, of shape (levels, …)."""
    ordered, last = np.sort(values.T, axis=1), np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    positions, rows = np.outer(levels, last), np.arange(len(last))
    return (ordered[rows, np.floor(positions).astype(int)] + ordered[rows, np.ceil(positions).astype(int)]) / 2


def by_cycle(values: Floats, length: int) -> Floats:
    """Of shape (origins, cycles, length)."""
    return _padded(values, -values.shape[1] % length).reshape(len(values), -1, length)


def _padded(values: Floats, columns: int) -> Floats:
    return np.concatenate([values, np.full((len(values), columns), np.nan, values.dtype)], axis=1)


class Lookup:
    """The contexts' values for rows that each belong to one of them. Ages have the rows along their last axis."""

    def __init__(self, values: Floats, owners: Ints) -> None:
        self._values, self._width = values, values.shape[1]
        self._flat = _padded(values, 1).ravel()
        self._firsts = owners * (self._width + 1)
        self._sums: tuple[Floats, Floats] | None = None

    def at(self, ages: Ints) -> Floats:
        return self._flat.take(self._firsts + np.minimum(ages, self._width))

    def mean_from(self, ages: Ints, count: int | Ints) -> Floats:
        """Of so many periods from each age back."""
        self._sums = self._sums or running_sums(self._values)
        begin, end = (self._firsts + np.clip(each, 0, self._width) for each in (ages, ages + count))
        totals, counts = (sums.take(end) - sums.take(begin) for sums in self._sums)
        return (totals / counts).astype(self._values.dtype)


def running_sums(values: Floats) -> tuple[Floats, Floats]:
    """Of the values and of their number, each with a zero in front."""
    totals, counts = np.zeros((2, len(values), values.shape[1] + 1))
    np.cumsum(zeroed(values), axis=1, dtype=np.float64, out=totals[:, 1:])
    np.cumsum(~np.isnan(values), axis=1, dtype=np.float64, out=counts[:, 1:])
    return totals, counts
