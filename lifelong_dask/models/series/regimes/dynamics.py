"""How a series can move: the grid of regimes, and the covariance that each gives the rows of a task.

A regime is a sum of components: noise, a wandering level, a damped slope, a fixed trend and a season that slowly
changes. Times count steps from the task's newest row, and rows are taken less that row, so no level has to be known.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.compiling import kernel

# The share of a slope that is left after a step, and of a season after one seasonal period.
_DAMPINGS = (0.97, 0.85)
_MEMORIES = (0.995, 0.98, 0.9)
COMPONENTS = (
    "noise",
    "level",
    "trend",
    "lasting slope",
    "brief slope",
    "firm season",
    "season",
    "loose season",
    "smooth season",
)
# Standard deviations, in units of the noise.
_LEVELS = (0.03, 0.15, 0.5, 1.5, 6.0)
_TRENDS = (0.0, 0.15, 0.6)
_SLOPES = (("lasting slope", 0.0), ("lasting slope", 0.1), ("brief slope", 0.5))
_SEASONS = (
    ("season", 0.7),
    ("season", 2.0),
    ("loose season", 2.0),
    ("season", 6.0),
    ("firm season", 6.0),
    ("firm season", 20.0),
)
_SMOOTH_SEASONS = (("smooth season", 1.0), ("smooth season", 4.0))
_LONGEST_SHARP_SEASON = 12
# A regime for series that have next to no noise.
_CLEAN_TREND = 300.0


def grid(seasonal_periods: Sequence[float]) -> Floats:
    """The variance of each component in each regime."""
    shortest = min(seasonal_periods, default=1.0)
    seasons = [("season", 0.0), *(_SEASONS if seasonal_periods else ())]
    if shortest > _LONGEST_SHARP_SEASON:
        seasons += _SMOOTH_SEASONS
    regimes = [{"noise": 1.0, "level": _LEVELS[0], "trend": _CLEAN_TREND}]
    for level, trend, (slope, tilt), (season, size) in itertools.product(_LEVELS, _TRENDS, _SLOPES, seasons):
        # Slopes are sized by how far the level moves anyway, and are slower where a season has many steps.
        pace = 2 * np.hypot(level, _LEVELS[1])
        moving = {"trend": pace * trend / shortest**0.5, slope: pace * tilt / shortest**0.25}
        regimes.append({"noise": 1.0, "level": level, **moving, season: size * max(1.0, level / 2)})
    return np.square([[regime.get(name, 0.0) for name in COMPONENTS] for regime in regimes])


def variograms(lags: Floats, seasonal_periods: Sequence[float]) -> Floats:
    """For each component along a new first axis: half the variance of the difference of two rows so far apart."""
    lags = np.abs(lags)
    rates = -np.log(_DAMPINGS)
    slopes = [(rate * lags + np.expm1(-rate * lags)) / rate**2 for rate in rates]
    seasons = np.zeros((len(_MEMORIES) + 1, *lags.shape))
    for seasonal_period in seasonal_periods:
        # The distance in steps from the same position in the season.
        apart = np.abs(np.sin(np.pi * lags / seasonal_period)) * seasonal_period / np.pi
        sharp, smooth = np.exp(-np.square(apart / 0.45)), np.exp(-np.square(apart / (seasonal_period / 10)))
        for index, (alike, memory) in enumerate([*((sharp, memory) for memory in _MEMORIES), (smooth, _MEMORIES[1])]):
            seasons[index] += (1 - alike * memory ** (lags / seasonal_period)) / len(seasonal_periods)
    return np.array([np.ones(lags.shape), lags / 2, lags**2 / 2, *slopes, *seasons])


def covariances(regimes: Floats, first: Floats, second: Floats | None, seasonal_periods: Sequence[float]) -> Floats:
    """Between rows less the newest one, for several patterns of times.

    The times have the shape (patterns, rows), and the result (patterns, regimes, first rows, second rows). Without
    `second` it is among the first rows, and only the lower triangles are filled.
    """
    newest = np.zeros((len(first), 1))
    left, right = (np.hstack([times, newest]) for times in (first, first if second is None else second))
    apart = np.abs(left[:, :, None] - right[:, None, :])
    indices, lags = _distinct(apart)
    found = np.empty((len(first), len(regimes), left.shape[1] - 1, right.shape[1] - 1))
    _from_variograms(regimes @ variograms(lags, seasonal_periods), indices, regimes[:, 0].copy(), second is None, found)
    return found


def _distinct(lags: Floats) -> tuple[np.ndarray, Floats]:
    """Each lag's index among the few distinct ones. It is unsigned, and so needs no check for its sign."""
    if (longest := lags.max()) < lags.size and ((whole := lags.astype(np.uint32)) == lags).all():
        return whole, np.arange(longest + 1)
    indices, distinct = pd.factorize(lags.ravel())
    return indices.astype(np.uint32).reshape(lags.shape), distinct


@kernel
def _from_variograms(by_lag: Floats, indices: np.ndarray, noises: Floats, square: bool, out: Floats) -> None:
    """A pattern's last row and column of `indices` are the lags from the newest row."""
    patterns, regimes, rows, columns = out.shape
    for pattern in range(patterns):
        lags = indices[pattern]
        for regime in range(regimes):
            variogram, matrix = by_lag[regime], out[pattern, regime]
            for row in range(rows):
                from_newest = variogram[lags[row, columns]]
                for column in range(row + 1 if square else columns):
                    matrix[row, column] = from_newest + variogram[lags[rows, column]] - variogram[lags[row, column]]
                if square:
                    matrix[row, row] += noises[regime]
