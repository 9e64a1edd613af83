"""Families in which the target, or a function of it, is N(η, noise). A task's posterior is then exact."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, Family, Prediction

# Keeps exactly linear data from a singular fit.
_LEAST_NOISE = 1e-10


@dataclass(frozen=True)
class Normal(Family):
    noise: float = 0.0

    metrics = ("mse", "mae")
    certified = ("mse",)

    def is_quadratic(self) -> bool:
        return True

    def student(self, score: Floats, variance: Floats, inflation: Floats, df: Floats) -> Prediction:
        """For tasks whose variances carry an unknown factor."""
        return self.predict(score, variance, inflation * df / (df - 2))._replace(inflation=inflation, df=df)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = self.response(y) - eta
        slope = residual / self.noise
        log_density = -(slope * residual + math.log(2 * math.pi * self.noise)) / 2
        return Derivatives(log_density, slope, np.full(len(y), 1 / self.noise))

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return np.zeros(len(y))

    def quantile(self, prediction: Prediction, probability: float) -> Floats | None:
        if prediction.variance is None or prediction.inflation is None or prediction.df is None:
            return None
        dfs, indices = np.unique(prediction.df, return_inverse=True)
        scale = np.sqrt((prediction.variance + self.noise) * prediction.inflation)
        return prediction.score + scale * scipy.special.stdtrit(dfs, probability)[indices]

    def row_variance(self, mean: Floats | float) -> Floats | float:
        return self.noise

    def initial_shape(self) -> Floats:
        return np.array([-0.7])

    def with_shape(self, shape: Floats, scale: float) -> Self:
        return replace(self, noise=(_LEAST_NOISE + math.exp(min(shape[0], 20))) * scale**2)

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        """A gamma density, which keeps the noise off zero where the data cannot tell it from the tasks' spread."""
        noise = self.with_shape(shape, 1.0).noise
        return math.log(noise) - noise, (1 - noise) * self.log_noise_slope(shape)

    def log_noise_slope(self, shape: Floats) -> Floats:
        """The derivative of ln(noise) in the shape."""
        return np.array([1 - _LEAST_NOISE / self.with_shape(shape, 1.0).noise])
