"""Counts: negative binomial with mean μ = exp(η) and variance μ + dispersion μ². Poisson is its limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from lifelong_dask.families.base import Derivatives, Family, Prediction, Targets, bounded_exp, mean_of_exp
from lifelong_dask.numerics.arrays import Floats, Mask

_LEAST_DISPERSION = 1e-6


@dataclass(frozen=True)
class Count(Family):
    dispersion: float = 0.3

    name = "count"
    link = "log"
    metrics = ("deviance", "mse", "mae")
    certified = ("deviance",)
    loss = steady_loss = "deviance"
    requirement = "a whole number from zero up"
    skew_corrected = True

    def allows(self, y: Floats) -> Mask:
        return (y >= 0) & (y == np.rint(y))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        y = np.maximum(y, 0.0)
        mean = bounded_exp(eta)
        excess = self.dispersion * mean
        log_density = y * eta - (y + 1 / self.dispersion) * np.log1p(excess)
        damping = 1 / (1 + excess)
        return Derivatives(log_density, (y - mean) * damping, mean * damping * (1 + self.dispersion * y) * damping)

    def log_constant(self, y: Floats) -> Floats:
        values, places = np.unique(np.maximum(y, 0.0), return_inverse=True)
        size = 1 / self.dispersion
        return (-scipy.special.betaln(values + 1, size) - np.log(values + size) - values * math.log(size))[places]

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return -np.tanh((eta + math.log(self.dispersion)) / 2)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        return Prediction(score, mean_of_exp(score, variance), variance=variance)

    def quantile(self, prediction: Prediction, probability: float) -> Floats:
        """Of the negative binomial with the predictive mean and variance. A whole number, so intervals over-cover."""
        assert prediction.variance is not None
        dispersion = (1 + self.dispersion) * np.exp(np.minimum(prediction.variance, 4.0)) - 1
        return scipy.stats.nbinom.ppf(
            probability, 1 / dispersion, 1 / (1 + dispersion * np.minimum(prediction.mean, 1e15))
        )

    def row_variance(self, mean: float) -> float:
        """Nakagawa, Johnson and Schielzeth (2017)."""
        return math.log1p(1 / max(mean, 1e-6) + self.dispersion)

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
