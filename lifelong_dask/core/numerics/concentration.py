"""Upper confidence bounds from independent values in [0, 1]. Each fails with probability at most δ."""

import math

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats

_FRACTIONS = np.arange(1, 20)[:, None] / 20
_ALMOST_ONE = 1 - 1e-12
# Added to a root, so that the solver's error is on the safe side.
_SLACK = 1e-11


def hoeffding(values: Floats, delta: float) -> float:
    return min(1.0, float(values.mean()) + math.sqrt(math.log(1 / delta) / (2 * len(values))))


def bernoulli_kl(values: Floats, delta: float) -> float:
    mean, budget = float(values.mean()), math.log(1 / delta) / len(values)

    def excess(p: float) -> float:
        return scipy.special.rel_entr(mean, p) + scipy.special.rel_entr(1 - mean, 1 - p) - budget

    if mean >= _ALMOST_ONE or excess(_ALMOST_ONE) <= 0:
        return 1.0
    return min(1.0, scipy.optimize.brentq(excess, mean, _ALMOST_ONE) + _SLACK)


def betting(values: Floats, delta: float) -> float:
    """The least mean against which a mixture of constant bets would have won 1/δ (Waudby-Smith and Ramdas)."""

    def excess(p: float) -> float:
        wealth = np.log1p(_FRACTIONS * (p - values) / (1 - p)).sum(axis=1)
        return wealth.max() + math.log(np.exp(wealth - wealth.max()).mean() * delta)

    if excess(_ALMOST_ONE) <= 0:
        return 1.0
    return min(1.0, scipy.optimize.brentq(excess, 0.0, _ALMOST_ONE) + _SLACK)


def capped_mean(losses: Floats, cap: float, delta: float) -> float:
    """An upper bound on E min(loss, cap)."""
    return cap * betting(np.minimum(losses / cap, 1.0), delta)


def clipped_gain(gains: Floats, clip: float, delta: float) -> float:
    """A lower bound on the expected gain clipped to ±clip."""
    return clip * (1 - 2 * betting((1 - np.clip(gains / clip, -1, 1)) / 2, delta))


def next_value(values: Floats, delta: float) -> float | None:
    """An upper prediction bound for one more value of any range. None if there are too few values for this δ."""
    rank = math.ceil((1 - delta) * (len(values) + 1) - 1e-9)
    return float(np.sort(values)[max(rank, 1) - 1]) if rank <= len(values) else None
