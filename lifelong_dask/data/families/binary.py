"""Two classes, coded −1 and +1, with P(y | η) = 1/(1 + exp(−yη))."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, PaperFamily, Prediction, flattening


@dataclass(frozen=True)
class Binary(PaperFamily):
    name = "binary"
    kind = "classification"
    metrics = ("auc", "error", "brier", "log-loss")
    link = "logit"
    loss = "brier"
    steady_loss = "log-loss"
    tolerance = 1e-14
    certified = ("error", "brier")
    typical_score = 2.0
    lkj_power = 0.05

    def adaptation(self, propagation_asked: bool = False) -> Literal["mode", "mean", "propagation"]:
        return "propagation" if propagation_asked else "mode"

    def coded(self, y: Floats) -> Floats:
        return np.sign(y)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        margin = y * eta
        odds = np.exp(-np.abs(margin))
        likelier = 1 / (1 + odds)
        slope = y * likelier * np.where(margin > 0, odds, 1.0)
        return Derivatives(np.minimum(margin, 0.0) + np.log(likelier), slope, odds * likelier**2)

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """By MacKay's (1992) approximation to the logistic curve averaged over a normal η."""
        return self.calibrated(score, 1 / flattening(variance))._replace(variance=variance)

    def calibrate(self, scores: Floats, y: Floats) -> float:
        """Platt scaling without an offset, so that score, label and probability always agree."""

        def loss(log_slope: float) -> float:
            return np.logaddexp(0.0, -np.exp(log_slope) * (scores * y)).sum() + (log_slope - 1) ** 2 / 8

        return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-6, 12), method="bounded").x))

    def calibrated(self, scores: Floats, values: Floats) -> Prediction:
        chance = scipy.special.expit(values * scores)
        return Prediction(scores, 2 * chance - 1, np.column_stack([1 - chance, chance]))

    def gibbs_loss(self, y: Floats, means: Floats, deviations: Floats) -> Floats:
        # A row of zeros always scores 0, which predicts the negative class.
        return np.where(deviations == 0, y > 0, scipy.special.ndtr(-y * means / np.maximum(deviations, 1e-100)))
