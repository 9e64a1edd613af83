"""What PL-F learns, and how a new task is adapted to it and predicted with its uncertainty."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block
from lifelong_dask.methods.base import Adapted, Prediction, Prior
from lifelong_dask.methods.curves import Curves
from lifelong_dask.methods.posterior import gaussian_modes, logistic_modes, score_variances


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """A new task's weights are N(mean, root rootᵀ), and all tasks share the curved trend.

    For regression, a task's noise variance and its weights' covariance carry a common factor with mean 1,
    inverse-gamma with `freedom` degrees. It leaves the weights alone and sizes the task's intervals.
    """

    mean: Floats
    root: Floats
    noise: float | None  # None for classification
    freedom: float
    curves: Curves
    curve_weights: Floats
    log_likelihood: float

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T

    def trend(self, X: Floats) -> Floats:
        return self.curves.features(X) @ self.curve_weights

    def adapt(self, support: Block) -> "Posterior":
        Z, offsets = support.X @ self.root, support.X @ self.mean + self.trend(support.X)
        if self.noise is None:
            modes, factors, *_ = logistic_modes(Z, offsets, support.y, support.starts)
            distances: Floats = np.zeros(len(support))
        else:
            deviation = math.sqrt(self.noise)
            modes, factors, distances = gaussian_modes(Z / deviation, (support.y - offsets) / deviation, support.starts)
        freedom = self.freedom + support.sizes
        return Posterior(
            self.mean + modes @ self.root.T, self, factors, (self.freedom - 2 + distances) / freedom, freedom
        )


@dataclass(frozen=True)
class Posterior(Adapted):
    prior: GaussianPrior
    factors: Floats
    noise_levels: Floats
    freedom: Floats

    def scores(self, query: Block) -> Floats:
        return query.scores(self.weights) + self.prior.trend(query.X)

    def predict(self, query: Block) -> Prediction:
        scores = self.scores(query)
        variances = score_variances(query.X @ self.prior.root, query.starts, self.factors)
        if self.prior.noise is None:
            # MacKay's approximation to the logistic curve averaged over a normal score.
            return Prediction(scores, probability=expit(scores / np.sqrt(1 + math.pi / 8 * variances)))
        scale = np.sqrt((variances + self.prior.noise) * np.repeat(self.noise_levels, query.sizes))
        return Prediction(scores, scale=scale, freedom=np.repeat(self.freedom, query.sizes))
