"""Counts: negative binomial with mean μ = exp(η) and variance μ + dispersion μ². Poisson is its limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.data.families.base import (
    LARGEST_EXPONENT,
    Derivatives,
    Family,
    Prediction,
    Targets,
    bounded_exp,
    mean_of_exp,
)

_LEAST_DISPERSION = 1e-6
_MOST_COUNTED = 3_000


@dataclass(frozen=True)
class Count(Family):
    dispersion: float = 0.3

    name = "count"
    link = "log"
    metrics = ("deviance", "mse", "mae")
    certified = ("deviance",)
    loss = steady_loss = "deviance"
    requirement = "a whole number from zero up"

    def adaptation(self, propagation_asked: bool = False) -> Literal["mode", "mean", "propagation"]:
        """Predictions are exp(η), so a mode that is off the mean would bias them."""
        return "mean"

    def possible(self, values: Floats) -> Floats:
        return np.maximum(np.rint(values), 0.0)

    def allows(self, y: Floats) -> Mask:
        return (y >= 0) & (y == np.rint(y))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        y = np.maximum(y, 0.0)
        mean = bounded_exp(eta)
        excess = self.dispersion * mean
        # Where the mean is bounded its logarithm must not be, or the density would rise without end.
        log_density = y * eta - (y + 1 / self.dispersion) * (np.log1p(excess) + np.maximum(eta - LARGEST_EXPONENT, 0.0))
        damping = 1 / (1 + excess)
        return Derivatives(log_density, (y - mean) * damping, mean * damping * (1 + self.dispersion * y) * damping)

    def log_constant(self, y: Floats) -> Floats:
        values, indices = np.unique(np.maximum(y, 0.0), return_inverse=True)
        size = 1 / self.dispersion
        return (-scipy.special.betaln(values + 1, size) - np.log(values + size) - values * math.log(size))[indices]

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return -np.tanh((eta + math.log(self.dispersion)) / 2)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        return Prediction(score, mean_of_exp(score, variance), variance=variance)

    def _predictive(self, prediction: Prediction) -> tuple[Floats, Floats]:
        """SciPy's n and p of the negative binomial with the predictive mean and variance. Never below Poisson's."""
        assert prediction.variance is not None
        mean = np.minimum(prediction.mean, 1e15)
        dispersion = (1 + self.dispersion) * np.exp(np.minimum(prediction.variance, 4.0)) - 1
        if prediction.inflation is not None:
            poisson = 1 / np.maximum(mean, 1e-12)
            dispersion = np.maximum(prediction.inflation * (dispersion + poisson) - poisson, _LEAST_DISPERSION)
        return 1 / dispersion, 1 / (1 + dispersion * mean)

    def quantile(self, prediction: Prediction, probability: float) -> Floats:
        """A whole number, so intervals over-cover."""
        return scipy.stats.nbinom.ppf(probability, *self._predictive(prediction))

    def quantiles(self, prediction: Prediction, levels: Floats) -> Floats | None:
        """Small counts by adding up their probabilities, which is many times as fast as SciPy's search."""
        if prediction.quantiles is not None:
            return super().quantiles(prediction, levels)
        n, p = self._predictive(prediction)
        order, found = np.argsort(levels), np.full((len(n), len(levels)), np.nan)
        _count_up(n, p, levels[order], found)
        rows, indices = np.nonzero(np.isnan(found))
        if len(rows):
            found[rows, indices] = scipy.stats.nbinom.ppf(levels[order][indices], n[rows], p[rows])
        return found[:, np.argsort(order)]

    def shortfall(self, prediction: Prediction, y: Floats, level: float) -> Floats:
        return whole_shortfall(scipy.stats.nbinom(*self._predictive(prediction)).cdf, y, level)

    def row_variance(self, mean: Floats | float) -> Floats | float:
        """Nakagawa, Johnson and Schielzeth (2017)."""
        return np.log1p(1 / np.maximum(mean, 1e-6) + self.dispersion)

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        y, offset, weight = sample()
        # Half a count keeps a table of zeros finite.
        return math.log((weight @ y + 0.5) / (weight @ np.exp(offset))), 1.0

    def initial_shape(self) -> Floats:
        return np.array([-1.2])

    def with_shape(self, shape: Floats, scale: float) -> Self:
        return replace(self, dispersion=_LEAST_DISPERSION + math.exp(min(shape[0], 10)))

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        return -((shape[0] + 2) ** 2) / 18, -(shape + 2) / 9


def whole_shortfall(cdf: Callable[[Floats], Floats], y: Floats, level: float) -> Floats:
    """In normal scores. Ties are spread evenly over the ranks that they span, or whole numbers would mislead."""
    below, at_most = cdf(y - 1), cdf(y)
    ranks = below + (at_most - below) * ((np.arange(1, len(y) + 1) * scipy.constants.golden) % 1)
    return np.abs(scipy.special.ndtri(np.clip(ranks, 1e-12, 1 - 1e-12))) / scipy.special.ndtri((1 + level) / 2)


@kernel
def _count_up(n: Floats, p: Floats, levels: Floats, quantiles: Floats) -> None:
    """Fills those of the rising levels that it reaches."""
    for row in range(len(n)):
        chance = at_most = p[row] ** n[row]
        count = index = 0
        while index < len(levels) and count < _MOST_COUNTED and chance > 1e-280:
            if at_most >= levels[index]:
                quantiles[row, index] = count
                index += 1
            else:
                chance *= (count + n[row]) / (count + 1) * (1 - p[row])
                at_most += chance
                count += 1
