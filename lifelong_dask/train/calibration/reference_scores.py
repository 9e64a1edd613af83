"""How held-out rows fell in their predictive distributions. The gate and the alarm take that as normal."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import ReferenceScores

_MOST_QUANTILES = 199
# So many rows that fall just as they should are added, which steadies a small sample.
_IDEAL_ROWS = 19
LEAST_CORRELATION = 0.05


def _levels(count: int) -> Floats:
    return np.arange(1, count + 1) / (count + 1)


# For a prior that has not measured its own: as they should be, but with much in common.
ASSUMED = ReferenceScores(quantiles=tuple(scipy.special.ndtri(_levels(99))), rows=99, clusters=12, correlation=0.25)


def calibrated(scores: Floats, usual: ReferenceScores) -> Floats:
    """Standard normal if rows fall as the held-out ones did. No row counts as rarer than the rarest of those."""
    return scipy.special.ndtri(np.interp(scores, usual.quantiles, _levels(len(usual.quantiles))))


def learn_reference_scores(scores: Floats, clusters: Floats) -> ReferenceScores | None:
    """None if too few rows could be held out."""
    if len(scores) < _IDEAL_ROWS or not np.isfinite(scores).all():
        return None
    steadied = np.append(scores, scipy.special.ndtri(_levels(_IDEAL_ROWS)))
    quantiles = np.quantile(steadied, _levels(min(len(steadied), _MOST_QUANTILES)), method="weibull")
    _, indices, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    usual = ReferenceScores(quantiles=tuple(quantiles.round(3)), rows=len(scores), clusters=len(sizes), correlation=0.0)
    z = calibrated(scores, usual)
    correlation = (np.square(np.bincount(indices, z)).sum() - z @ z) / max(sizes @ (sizes - 1), 1)
    # A few periods say little of how much the next may share, so this errs upward.
    return usual.model_copy(update={"correlation": float(min(1.5 * max(correlation, 0) + LEAST_CORRELATION, 0.9))})
