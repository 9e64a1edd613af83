"""y ~ N(η, noise)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import PaperFamily, Prediction, Targets
from lifelong_dask.data.families.normal import Normal

# With this many degrees of freedom, Student's t is normal for all purposes.
NORMAL_DF = 1e6


@dataclass(frozen=True)
class Gaussian(Normal, PaperFamily):
    name = "gaussian"

    def scaling(self, centre: float, size: float) -> tuple[float, float]:
        return centre, size

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        return Prediction(score, score, variance=variance)

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        return mean, deviation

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
