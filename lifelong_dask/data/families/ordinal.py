"""Ordered classes, coded 0, 1, …: P(y ≤ k | η) = 1/(1 + exp(η − cutₖ)). All tasks share the cut points."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, Family, Prediction, flattening


@dataclass(frozen=True)
class Ordinal(Family):
    # They sum to zero, which leaves the level to the intercept.
    cuts: tuple[float, ...] = (0.0,)

    name = "ordinal"
    kind = "classification"
    link = "cumulative logit"
    metrics = ("log-loss", "error", "brier")
    certified = ("error", "brier")
    loss = steady_loss = "log-loss"
    typical_score = 2.0
    lkj_power = 0.05

    @staticmethod
    def of(classes: int) -> "Ordinal":
        """With classes that are equally likely at η = 0."""
        return Ordinal(tuple(scipy.special.logit(np.arange(1, classes) / classes).tolist()))

    def adaptation(self, propagation_asked: bool = False) -> Literal["mode", "mean", "propagation"]:
        """The first and the last class have a likelihood that is flat on one side."""
        return "propagation"

    def _edges(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The cut points below and above each row's class, less η."""
        cuts = np.array([-np.inf, *self.cuts, np.inf])
        indices = y.astype(np.int64)
        return cuts[indices] - eta, cuts[indices + 1] - eta

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        low, high = self._edges(y, eta)
        below, above = scipy.special.expit(low), scipy.special.expit(-high)
        return Derivatives(
            scipy.special.log_expit(-low) + scipy.special.log_expit(high),
            below - above,
            below * (1 - below) + above * (1 - above),
        )

    def log_constant(self, y: Floats) -> Floats:
        return np.log(-np.expm1(-np.diff([-np.inf, *self.cuts, np.inf])))[y.astype(np.int64)]

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        low, high = self._edges(y, eta)
        below, above = scipy.special.expit(low), scipy.special.expit(-high)
        slope = above * (1 - above) * (1 - 2 * above) - below * (1 - below) * (1 - 2 * below)
        return slope / np.maximum(below * (1 - below) + above * (1 - above), 1e-300)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """By MacKay's (1992) approximation at each cut point."""
        at_most = scipy.special.expit((np.array(self.cuts) - score[:, None]) / flattening(variance)[:, None])
        probabilities = np.diff(at_most, prepend=0.0, append=1.0)
        return Prediction(score, probabilities @ np.arange(len(self.cuts) + 1.0), probabilities, variance)

    def initial_shape(self) -> Floats:
        return np.log(np.diff(self.cuts))

    def with_shape(self, shape: Floats, scale: float) -> Self:
        cuts = np.append(0.0, np.cumsum(np.exp(np.clip(shape, -20, 6))))
        return replace(self, cuts=tuple((cuts - cuts.mean()).tolist()))

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        """Keeps a class that no training row has from a probability of zero."""
        excess = shape - self.initial_shape()
        return -float(excess @ excess) / 4, -excess / 2
