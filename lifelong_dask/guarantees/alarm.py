"""An alarm for a mean loss above its promised bound, which may be read at any time.

While each loss z in [0, 1] has a conditional mean of at most b, a product of factors 1 + λ(z − b) is a nonnegative
supermartingale. So is a weighted sum of such products that start at every task, which also finds a late change
(Shin, Ramdas and Rinaldo 2024). By Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math

import numpy as np
from scipy.special import logsumexp

from lifelong_dask.numerics.arrays import Floats

# Shares of the largest stake that cannot lose everything.
_STAKES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def log_evidence(losses: Floats, bounds: Floats) -> Floats:
    """The logarithm of that sum after each loss. Capped losses and their bounds both have shape (tasks,)."""
    growth = np.log1p(_STAKES[:, None] * (losses / np.maximum(bounds, 1e-300) - 1))
    after = np.cumsum(growth, axis=1)
    # The weight of the products that have not started after k tasks is 1/√(k + 1).
    waiting = np.arange(1, len(losses) + 2) ** -0.5
    started = after + np.logaddexp.accumulate(np.log(-np.diff(waiting)) - (after - growth), axis=1)
    return np.logaddexp(logsumexp(started, axis=0) - math.log(len(_STAKES)), np.log(waiting[1:]))


def first_alarm(evidence: Floats, alpha: float) -> int | None:
    """After how many losses it rang."""
    rung = evidence >= -math.log(alpha)
    return int(rung.argmax()) + 1 if rung.any() else None
