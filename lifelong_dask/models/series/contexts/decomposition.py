"""A context's scale, its outliers and its first season."""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.models.series.contexts.gaps import (
    by_cycle,
    mean,
    older,
    recent_means,
    running_sums,
    without_gaps,
    zeroed,
)

# A change counts as at most so many times the changes' geometric mean.
_LARGEST_CHANGE = 10.0
# A value is cut back to within so many scales of its neighbours.
_OUTLYING = 3.0
# A cycle's weight in each profile, against that of the next later one.
_MEMORIES = (0.93, 0.75, 0.45)


def scale_of(y: Floats, usual: float) -> Floats:
    """The mean change, which one slip does not move. `usual` serves a context that holds only zeros."""
    values = without_gaps(y)
    changes, size = np.abs(values - older(values, 1)), zeroed(np.abs(values[:, 0]))
    moves = np.where(changes > 1e-12 * size[:, None], changes, np.nan)
    largest = _LARGEST_CHANGE * np.exp(mean(np.log(moves), axis=1))
    scale = zeroed(recent_means(np.minimum(changes, largest[:, None]), (16, 400)).mean(axis=0))
    flat = np.where(size > 0, size / np.square(np.minimum((~np.isnan(y)).sum(axis=1), 30) + 2), usual / 10)
    return np.where(scale > 0, scale, flat)


def without_outliers(z: Floats, season: int) -> Floats:
    """A value stays if a neighbour in time, or in the season, is like it."""
    lags = [lag for length in (1, 2, season) if length for lag in (length, -length)]
    low = high = older(z, lags[0])
    for neighbour in (older(z, lag) for lag in lags[1:]):
        low, high = np.fmin(low, neighbour), np.fmax(high, neighbour)
    return np.where(np.isnan(z), np.nan, np.fmin(np.fmax(z, low - _OUTLYING), high + _OUTLYING))


class Season(NamedTuple):
    """Profiles are indexed by the age modulo the season's length."""

    # Of shape (memories, origins, length), the longest memory first.
    profiles: Floats
    # The first, drawn toward zero as far as the cycles disagree.
    trusted: Floats
    # The correlation of neighbouring cycles, and the level at which the first profile was seen.
    agreement: Floats
    level: Floats

    @staticmethod
    def of(z: Floats, length: int, spans: Ints) -> "Season":
        if not length:
            none = np.zeros(len(z), z.dtype)
            return Season(np.zeros((len(_MEMORIES), len(z), 1), z.dtype), none[:, None], none, none)
        trend = _moving_mean(z, length, spans)
        cycles = by_cycle(z - trend, length)
        seen, values = (~np.isnan(cycles)).astype(z.dtype), zeroed(cycles)
        weights = np.maximum(np.power.outer(_MEMORIES, np.arange(cycles.shape[1])), 1e-12).astype(z.dtype)
        profiles = zeroed((weights @ values) / (weights @ seen)).transpose(1, 0, 2)
        pairs = seen[:, 1:] * seen[:, :-1]
        products, squares, count = (
            each.sum(axis=2) @ weights[0, 1:]
            for each in (values[:, 1:] * values[:, :-1], pairs * (values[:, 1:] ** 2 + values[:, :-1] ** 2) / 2, pairs)
        )
        agreement = products / (squares + 1e-9) * count / (count + 2)
        shown, shared = weights[0] @ seen, np.maximum(agreement, 0)[:, None]
        trust = shown * shared / (1 + (shown - 1) * shared)
        level = zeroed(recent_means(np.where(np.isnan(z), np.nan, trend), (10 * length,))[0])
        return Season(profiles, profiles[0] * zeroed(trust), agreement, level)

    def removed_from(self, z: Floats) -> Floats:
        return z - np.tile(self.trusted, -(-z.shape[1] // self.trusted.shape[1]))[:, : z.shape[1]]


def _moving_mean(z: Floats, length: int, spans: Ints) -> Floats:
    """Over one season around each age. At the ends it goes on with the mean slope."""
    ages = np.arange(z.shape[1])
    begin = np.clip(ages - length // 2, 0, np.maximum(spans - length, 0)[:, None])
    firsts = np.arange(len(z))[:, None] * (z.shape[1] + 1)
    end = firsts + np.minimum(begin + length, z.shape[1])
    totals, counts = (sums.take(end) - sums.take(firsts + begin) for sums in running_sums(z))
    slope = zeroed(recent_means(z - older(z, length), (4 * length,))[0]) / length
    return (totals / counts + slope[:, None] * (begin + (length - 1) / 2 - ages)).astype(z.dtype)
