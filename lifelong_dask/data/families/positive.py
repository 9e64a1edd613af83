"""Skewed amounts: ln y ~ N(η, noise)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.data.families.base import Prediction, Targets, bounded_exp, mean_of_exp
from lifelong_dask.data.families.normal import Normal


def small_amount(y: Floats) -> float:
    """Says how far below the other amounts a zero lies: their smallest, or a larger one the more zeros there are.

    Many zeros far below all else would be most of what a model of the logarithms sees.
    """
    return float(np.quantile(y[y > 0], np.mean(y == 0), method="lower"))


@dataclass(frozen=True)
class Positive(Normal):
    # Where the family was chosen and not asked for, a later row may be zero. It then counts as this.
    floor: float = 0.0

    name = "positive"
    link = "log"
    steady_loss = "log-mse"
    requirement = "above zero"

    def allows(self, y: Floats) -> Mask:
        return y > 0

    def possible(self, values: Floats) -> Floats:
        return np.maximum(values, 0.0)

    def response(self, y: Floats) -> Floats:
        return np.log(np.maximum(y, self.floor))

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """The mean of a log-normal target is exp(m + v/2), which is above its median."""
        # Noise beyond the usual may be one outlier's doing, so it is bounded with the score's variance.
        usual = self.noise * np.minimum(inflation, 1.0)
        mean = mean_of_exp(score, (variance + self.noise) * inflation - usual, usual)
        return Prediction(score, mean, variance=variance)

    def quantile(self, prediction: Prediction, probability: float) -> Floats | None:
        logarithm = super().quantile(prediction, probability)
        return None if logarithm is None else bounded_exp(logarithm)

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        y, offset, weight = sample()
        logarithms = self.response(y) - offset
        centre = float(np.average(logarithms, weights=weight))
        return centre, math.sqrt(np.average(np.square(logarithms - centre), weights=weight)) or 1.0
