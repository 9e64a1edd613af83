"""Targets that lie so far from all others that they are likelier to be faults than measurements."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table

# In spreads from the median, and as a multiple of the distance of the farthest ordinary row.
_FAR = 10.0
_GAP = 3.0
# With fewer, an outlier would move the deciles that it is measured against.
_FEWEST_ROWS = 12


def outlier_rows(table: Table, target: str, summary: Summary | None = None) -> Ints:
    """A few rows with a wide gap between them and the rest, which their own tasks' other rows do not share.

    If the table is a sample, the extremes in the `summary` of all rows are judged too, and count as row −1.
    """
    extremes = summary.columns[target].values if summary else ()
    y = table.columns[target].values
    nothing = np.empty(0, dtype=np.int64)
    if len(y) < _FEWEST_ROWS:
        return nothing
    y = np.append(y, [value for value in extremes if not y.min() <= value <= y.max()])
    outliers = _apart(y)
    # An amount must stand apart on the logarithmic scale as well, where a long tail is ordinary.
    if len(outliers) and (rest := np.delete(y, outliers)).min() >= 0 and y[outliers].min() > 0:
        shift = np.quantile(rest[rest > 0], 0.05) if rest.any() and rest.min() == 0 else 0.0
        logarithms = np.log(y + shift) if rest.any() else y
        outliers = np.intersect1d(outliers, _apart(logarithms, _FAR / 2, _GAP / 2))
    inside = outliers[outliers < table.rows]
    owners = owners_of(table.sizes)[inside]
    alone = np.bincount(owners, minlength=len(table))[owners] <= np.maximum(table.sizes[owners] // 2, 1)
    return np.append(inside[alone], [-1] * (len(outliers) - len(inside))).astype(np.int64)


def _apart(values: Floats, far: float = _FAR, gap: float = _GAP) -> Ints:
    low, centre, high = np.quantile(values, [0.1, 0.5, 0.9])
    distances = np.abs(values - centre)
    order = np.argsort(-distances)[: max(3, len(values) // 50) + 1]
    ranked = distances[order]
    breaks = np.flatnonzero((ranked[:-1] > gap * ranked[1:]) & (ranked[:-1] > far * (high - low) / 2.56))
    return np.sort(order[: breaks[-1] + 1 if len(breaks) and high > low else 0])
