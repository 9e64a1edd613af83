"""Targets with outliers: y is η plus Student's t noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, Family, Prediction, Targets

_MOST_DF = 100.0


@dataclass(frozen=True)
class StudentT(Family):
    # The square of the t distribution's scale, and its degrees of freedom.
    noise: float = 1.0
    df: float = 4.0

    name = "heavy"
    metrics = ("mse", "mae")
    certified = ("mse",)
    steady_loss = "mae"
    tolerance = 1e-7

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """The true curvature is negative at an outlier, so it is kept above a share of the row's weight."""
        residual = y - eta
        spread = self.df * self.noise
        weight = (self.df + 1) / (spread + residual**2)
        curvature = weight * np.maximum((spread - residual**2) / (spread + residual**2), 0.2)
        constant = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2) - math.log(math.pi * spread) / 2
        return Derivatives(constant - (self.df + 1) / 2 * np.log1p(residual**2 / spread), weight * residual, curvature)

    def information(self, curvature: Floats) -> Floats:
        """Fisher's, as in Hartmann and Vanhatalo (2019)."""
        return np.full(len(curvature), (self.df + 1) / ((self.df + 3) * self.noise))

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return np.zeros(len(y))

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        return Prediction(score, score, variance=variance)

    def quantile(self, prediction: Prediction, probability: float) -> Floats:
        """The two sources of error add their quantiles in squares, which is exact where either dominates."""
        assert prediction.variance is not None
        squares = (
            prediction.variance * scipy.special.ndtri(probability) ** 2
            + self.noise * scipy.special.stdtrit(self.df, probability) ** 2
        )
        inflation = 1.0 if prediction.inflation is None else prediction.inflation
        return prediction.score + np.sign(probability - 0.5) * np.sqrt(squares * inflation)

    def row_variance(self, mean: Floats | float) -> Floats | float:
        return self.noise * (self.df + 3) / (self.df + 1)

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        """From quantiles, or one outlier would decide the scale."""
        y, _, weight = sample()
        low, centre, high = np.quantile(y, [0.1, 0.5, 0.9], weights=weight, method="inverted_cdf")
        return float(centre), float((high - low) / (2 * scipy.special.ndtri(0.9))) or deviation

    def initial_shape(self) -> Floats:
        return np.array([-1.0, 0.7])

    def with_shape(self, shape: Floats, scale: float) -> Self:
        # Above 2 degrees of freedom the target has a mean and a variance.
        noise = (1e-4 + math.exp(min(shape[0], 20))) * scale**2
        return replace(self, noise=noise, df=2 + 1 / (math.exp(min(-shape[1], 20)) + 1 / _MOST_DF))

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        noise = math.exp(min(shape[0], 20))
        return shape[0] - noise - (shape[1] - 0.7) ** 2 / 4, np.array([1 - noise, (0.7 - shape[1]) / 2])
