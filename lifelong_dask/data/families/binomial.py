"""Successes among trials, each with the chance 1/(1 + exp(−η)). The likelihood takes a row's share of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.families.base import Derivatives, Family, Prediction, Targets
from lifelong_dask.data.families.count import whole_shortfall

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_SUREST = 1e-9


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    link = "logit"
    metrics = ("deviance", "mse", "mae")
    certified = ("deviance",)
    loss = steady_loss = "deviance"
    typical_score = 2.0
    lkj_power = 0.05

    def possible(self, values: Floats) -> Floats:
        return np.maximum(np.rint(values), 0.0)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        chance = scipy.special.expit(eta)
        return Derivatives(y * eta - np.logaddexp(0.0, eta), y - chance, chance * scipy.special.expit(-eta))

    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """Of one trial."""
        return Prediction(score, _chance(score, variance)[0], variance=variance)

    def _predictive(self, prediction: Prediction) -> tuple[Floats, Floats, Floats]:
        """The trials, and the two shapes of a beta distribution of their chance with the predictive variance."""
        assert prediction.variance is not None and prediction.trials is not None
        trials, (mean, variance) = prediction.trials, _chance(prediction.score, prediction.variance)
        correlation = variance / (mean * (1 - mean))
        if prediction.inflation is not None:
            correlation = (prediction.inflation * (1 + (trials - 1) * correlation) - 1) / np.maximum(trials - 1, 1)
        size = 1 / np.clip(correlation, _SUREST, 0.99) - 1
        return trials, size * mean, size * (1 - mean)

    def quantile(self, prediction: Prediction, probability: float) -> Floats:
        low, high = np.full(len(prediction.mean), -1.0), np.array(prediction.trials)
        shapes = self._predictive(prediction)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            reached = _at_most(middle, *shapes) >= probability
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def shortfall(self, prediction: Prediction, y: Floats, level: float) -> Floats:
        return whole_shortfall(lambda count: _at_most(count, *self._predictive(prediction)), y, level)

    def row_variance(self, mean: Floats | float) -> Floats | float:
        """Of one trial with that chance."""
        chance = np.clip(mean, _SUREST, 1 - _SUREST)
        return 1 / (chance * (1 - chance))

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        y, _, weight = sample()
        return float(scipy.special.logit((weight @ y + 0.5) / (weight.sum() + 1))), 1.0


def _chance(score: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Its mean and variance over a normal η."""
    chances = scipy.special.expit(score[:, None] + np.sqrt(variance)[:, None] * _NODES)
    weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
    mean = chances @ weights
    return np.clip(mean, _SUREST, 1 - _SUREST), np.square(chances - mean[:, None]) @ weights


def _at_most(count: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    """The beta-binomial distribution function, at a cost that does not grow with the trials.

    At most k trials succeed if the chance lies below the (k + 1)th of as many uniform numbers, which is beta too.
    That is averaged over whichever of the two is narrower.
    """
    first, second = np.maximum(count + 1, 1)[:, None], np.maximum(trials - count, 1)[:, None]
    a, b, ranks = a[:, None], b[:, None], scipy.special.ndtr(_NODES[5:-5])
    swapped = a + b > first + second
    narrow = np.where(swapped, a, first), np.where(swapped, b, second)
    wide = np.where(swapped, first, a), np.where(swapped, second, b)
    below = scipy.special.betainc(*wide, scipy.special.betaincinv(*narrow, ranks))
    chance = np.average(np.where(swapped, 1 - below, below), axis=1, weights=_NODE_WEIGHTS[5:-5])
    return np.where(count < 0, 0.0, np.where(count >= trials, 1.0, chance))
