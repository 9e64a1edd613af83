"""Several classes without an order, coded 0, 1, …. Each has a linear predictor: its log odds against the rest.

The likelihood is the product of those two-class likelihoods. So each class is fitted on its own, at a cost that is
linear in the classes, and all that a two-class target can have (trends, groupings, trees) serves here too.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, Family, Prediction, flattening
from lifelong_dask.data.families.binary import Binary


@dataclass(frozen=True)
class Multiclass(Family):
    classes: int = 3

    name = "multiclass"
    kind = "classification"
    link = "logit of each class against the rest"
    metrics = ("log-loss", "error", "brier")
    certified = ("error", "brier")
    loss = steady_loss = "log-loss"

    @property
    def outputs(self) -> int:
        return self.classes

    def adaptation(self, propagation_asked: bool = False) -> Literal["mode", "mean", "propagation"]:
        """A rare class leaves a likelihood that is flat on one side."""
        return "propagation"

    def against_the_rest(self, y: Floats, output: int) -> Floats:
        return np.where(y == output, 1.0, -1.0)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """η has shape (rows, classes), as have the slope and the curvature."""
        signs = np.column_stack([self.against_the_rest(y, output) for output in range(self.classes)])
        log_density, slope, curvature = Binary().derivatives(signs, eta)
        return Derivatives(log_density.sum(axis=1), slope, curvature)

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return Binary().curvature_slope(y, eta, curvature)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """Each class's probability against the rest, scaled so that they sum to one."""
        probabilities = scipy.special.softmax(scipy.special.log_expit(score / flattening(variance)), axis=1)
        return Prediction(score, probabilities.argmax(axis=1).astype(np.float64), probabilities, variance)
