"""y ~ N(η, noise)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from lifelong_dask.families.base import Derivatives, PaperFamily, Prediction, Targets
from lifelong_dask.numerics.arrays import Floats

# Keeps exactly linear data from a singular fit.
_LEAST_NOISE = 1e-10
# With this many degrees of freedom, Student's t is normal for all purposes.
NORMAL_DF = 1e6


@dataclass(frozen=True)
class Gaussian(PaperFamily):
    noise: float = 0.0

    name = "gaussian"
    metrics = ("mse", "mae")
    certified = ("mse",)
    rescaled = True
    normal = True
    additive = True

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = self.response(y) - eta
        slope = residual / self.noise
        log_density = -(slope * residual + math.log(2 * math.pi * self.noise)) / 2
        return Derivatives(log_density, slope, np.full(len(y), 1 / self.noise))

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return np.zeros(len(y))

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        return Prediction(score, score, variance=variance)

    def quantile(self, prediction: Prediction, probability: float) -> Floats | None:
        if prediction.variance is None or prediction.inflation is None or prediction.df is None:
            return None
        dfs, places = np.unique(prediction.df, return_inverse=True)
        scale = np.sqrt((prediction.variance + self.noise) * prediction.inflation)
        return prediction.score + scale * scipy.special.stdtrit(dfs, probability)[places]

    def row_variance(self, mean: float) -> float:
        return self.noise

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        return mean, deviation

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

    def calibrate(self, scores: Floats, y: Floats) -> float:
        """The errors' standard deviation, matched at the 90% quantile, which outliers move less than a mean square."""
        return float(np.quantile(np.abs(scores - y), 0.9) / scipy.special.ndtri(0.95)) if len(y) else 1.0

    def calibrated(self, scores: Floats, values: Floats) -> Prediction:
        ones = np.ones(len(scores))
        return Prediction(scores, scores, variance=values**2, inflation=ones, df=NORMAL_DF * ones)

    def gibbs_loss(self, y: Floats, means: Floats, deviations: Floats) -> Floats:
        return truncated_square(means - y, np.maximum(deviations, 1e-100))


def truncated_square(mean: Floats, deviation: Floats) -> Floats:
    """E min(e², 1) for a normal e."""
    low, high = (-1 - mean) / deviation, (1 - mean) / deviation
    inside = scipy.special.ndtr(high) - scipy.special.ndtr(low)
    edges = (mean - 1) * np.exp(-(low**2) / 2) - (mean + 1) * np.exp(-(high**2) / 2)
    losses = 1 + (mean**2 + deviation**2 - 1) * inside + deviation * edges / math.sqrt(2 * math.pi)
    # Far from the window the closed form cancels; the loss there is within 1e-4 of 1 and never above it.
    return np.where(deviation > 1e4, 1.0, np.clip(losses, 0.0, 1.0))
