"""A sequential test of whether a prior has gone stale, which may be read at any time.

While nothing has changed, each e-value below has a mean of at most 1, so a product of them is a nonnegative
supermartingale. So is a weighted sum of such products that start at every step, which also finds a late change
(Shin, Ramdas and Rinaldo 2024). By Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math

import numpy as np
from scipy.special import logsumexp

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import ReferenceScores

# The λ of the e-values 1 + λ (loss / bound − 1). Below 1, it keeps them positive.
_FRACTIONS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# The alternatives, as shifts of the normal scores: a creeping one and a plain one.
_SHIFTS = np.array([0.4, 1.3])
_KAPPA = 0.15


def log_evidence(losses: Floats, bounds: Floats) -> Floats:
    """Of a mean loss above its bound, after each loss. Capped losses and their bounds both have shape (tasks,)."""
    return _from_any_start(np.log1p(_FRACTIONS[:, None] * (losses / np.maximum(bounds, 1e-300) - 1)))


def log_evidence_of_shift(means: Floats, rows: Floats, usual: ReferenceScores) -> Floats:
    """Of calibrated scores above zero, after each cluster. An e-value is the likelihood ratio of its mean score.

    That mean is taken as normal. It may lie above zero by two standard errors of the held-out rows' mean.
    """

    def variance(size: Floats | float) -> Floats | float:
        return usual.correlation + (1 - usual.correlation) / size

    allowed = 2 * math.sqrt(variance(usual.rows / usual.clusters) / usual.clusters)
    return _from_any_start(_SHIFTS[:, None] * (means - allowed - _SHIFTS[:, None] / 2) / variance(rows))


def log_evidence_of_chances(chances: Floats) -> Floats:
    """From p-values of shape (alternatives, steps). κ p^(κ − 1) has a mean of at most 1 (Vovk and Wang 2021)."""
    return _from_any_start(np.log(_KAPPA) + (_KAPPA - 1) * np.log(np.maximum(chances, 1e-300)))


def _from_any_start(growth: Floats) -> Floats:
    """From the logarithms of the e-values, of shape (alternatives, steps)."""
    after = np.cumsum(growth, axis=1)
    # The weight of the products that have not started after k steps is 1/√(k + 1).
    waiting = np.arange(1, growth.shape[1] + 2) ** -0.5
    started = after + np.logaddexp.accumulate(np.log(-np.diff(waiting)) - (after - growth), axis=1)
    return np.logaddexp(logsumexp(started, axis=0) - math.log(len(growth)), np.log(waiting[1:]))


def first_alarm(evidence: Floats, alpha: float) -> int | None:
    """After how many steps it rang."""
    rung = evidence >= -math.log(alpha)
    return int(rung.argmax()) + 1 if rung.any() else None
