"""The covariance of a series' rows: a sum of terms, each a function of the lag times one of the covariates.

So a covariate's effect may be curved, depend on another covariate or on the hour, and change slowly.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.models.series.contexts.cycles import Cycles


class _Factor(IntEnum):
    """What a term asks of two rows' covariates: nothing, that they are near, or that they lie on the same side."""

    NONE = 0
    NEAR = 1
    LINEAR = 2


class _Term(NamedTuple):
    factor: _Factor
    # Which season it repeats with, or 0.
    season: int
    # First guesses: its variance, and after how many of the first seasons it has faded to 1/e.
    variance: float
    memory: float


_TERMS = (
    _Term(_Factor.NONE, 0, 0.03, 0.001),
    _Term(_Factor.NONE, 0, 0.1, 0.17),
    _Term(_Factor.NONE, 0, 0.2, 3),
    _Term(_Factor.NONE, 0, 1.0, 1000),
    _Term(_Factor.NONE, 1, 0.1, 4),
    _Term(_Factor.NONE, 1, 0.2, 1000),
    _Term(_Factor.NONE, 2, 0.05, 40),
    _Term(_Factor.NEAR, 0, 0.05, 2),
    _Term(_Factor.NEAR, 0, 0.05, 1000),
    _Term(_Factor.NEAR, 1, 0.05, 10),
    _Term(_Factor.LINEAR, 0, 0.3, 2),
    _Term(_Factor.LINEAR, 0, 1.0, 1000),
    _Term(_Factor.LINEAR, 1, 0.3, 1000),
)
_FACTORS, _SEASONS, _VARIANCES, _MEMORIES = map(np.array, zip(*_TERMS, strict=True))
# First guesses: the width of each season's peak, and a covariate's length scale and the variance of its slope.
_WIDTHS, _LENGTH, _SLOPE = (0.3, 0.05), 2.0, 0.05
# Without a season, memories count in so many periods.
_USUAL_SEASON = 6
_JITTER = 1e-5


class Points(NamedTuple):
    ages: Ints
    x: Floats


class Kernel:
    """`parameters` are the logarithms of the terms' variances and memories, the widths, the lengths and the slopes."""

    def __init__(self, parameters: Floats, cycles: Cycles, longest_lag: int) -> None:
        edges = np.cumsum([len(_TERMS), len(_TERMS), len(_WIDTHS)])
        variances, memories, widths, by_covariate = np.split(np.exp(parameters), edges)
        self._lengths, self._slopes = by_covariate.reshape(2, -1)
        lags = np.arange(longest_lag + 1.0)
        self._fading = lags / (memories[:, None] * (cycles.first or _USUAL_SEASON))
        apart = [np.sin(np.pi * lags / (length or np.inf)) ** 2 for length in cycles[:2]]
        self._apart = np.array([0 * lags, *(apart / widths[:, None])])[_SEASONS]
        present = np.array([True, *map(bool, cycles[:2])])[_SEASONS]
        # Far smaller numbers would slow the arithmetic.
        self._terms = (variances * present)[:, None] * np.exp(-np.minimum(self._fading + self._apart, 40))
        self._by_lag = np.array([self._terms[factor == _FACTORS].sum(axis=0) for factor in _Factor])

    @staticmethod
    def first_guess(covariates: int) -> Floats:
        return np.log([*_VARIANCES, *_MEMORIES, *_WIDTHS, *[_LENGTH] * covariates, *[_SLOPE] * covariates])

    def _factors(self, one: Points, other: Points) -> tuple[Ints, Floats, Floats]:
        left, right = one.x / self._lengths, other.x / self._lengths
        near = left @ right.T
        near -= np.einsum("ij,ij->i", left, left)[:, None] / 2
        near -= np.einsum("ij,ij->i", right, right) / 2
        np.exp(np.maximum(near, -40, out=near), out=near)
        return np.abs(one.ages[:, None] - other.ages), near, one.x * self._slopes @ other.x.T

    def _combined(self, lags: Ints, near: Floats, linear: Floats) -> Floats:
        return self._by_lag[0].take(lags) + self._by_lag[1].take(lags) * near + self._by_lag[2].take(lags) * linear

    def between(self, one: Points, other: Points) -> Floats:
        return self._combined(*self._factors(one, other))

    def variances(self, x: Floats) -> Floats:
        return self._combined(np.array(0), np.array(1.0), np.square(x) @ self._slopes)

    def likelihood(self, windows: list[tuple[Points, Floats]]) -> tuple[float, Floats]:
        """The negative log marginal likelihood of the windows' values, and its gradient."""
        value, by_lag, by_covariate = 0.0, np.zeros_like(self._by_lag), np.zeros((2, len(self._slopes)))
        for points, z in windows:
            lags, near, linear = self._factors(points, points)
            factor = cholesky(self._combined(lags, near, linear))
            lower = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
            inverse = lower + np.tril(lower, -1).T
            dual, x = inverse @ z, points.x
            value += np.log(np.diag(factor)).sum() + dual @ z / 2
            slopes = (inverse - np.outer(dual, dual)) / 2
            by_factor = slopes, slopes * near, slopes * linear
            by_lag += [np.bincount(lags.ravel(), each.ravel(), by_lag.shape[1]) for each in by_factor]
            by_near = by_factor[_Factor.NEAR] * self._by_lag[_Factor.NEAR].take(lags)
            by_covariate[0] += 2 * (by_near.sum(axis=1) @ x**2 - (x * (by_near @ x)).sum(axis=0)) / self._lengths**2
            by_covariate[1] += self._slopes * (x * (slopes * self._by_lag[_Factor.LINEAR].take(lags) @ x)).sum(axis=0)
        by_term = by_lag[_FACTORS] * self._terms
        by_width = np.bincount(_SEASONS, (by_term * self._apart).sum(axis=1))[1:]
        return value, np.concatenate(
            [by_term.sum(axis=1), (by_term * self._fading).sum(axis=1), by_width, *by_covariate]
        )


def cholesky(covariance: Floats) -> Floats:
    """Overwrites the matrix."""
    covariance.flat[:: len(covariance) + 1] += _JITTER
    factor, fault = scipy.linalg.lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if fault:
        raise np.linalg.LinAlgError("a covariance was not positive definite")
    return factor
