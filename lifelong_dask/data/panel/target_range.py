"""What a target cannot pass."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.data.table import Table

Range = tuple[float | None, float | None]
UNBOUNDED: Range = (None, None)
# Shares and percentages.
_NATURAL_BOUNDS = (1.0, 100.0)
# An extreme is a bound if so many rows, and this share of all, lie on it, and far more than on the next value.
_FEWEST_ROWS, _LEAST_SHARE, _PILE = 10, 0.02, 3
# With so few distinct values, as a rating has, the extreme need only be about as common as the next.
_FEW_VALUES = range(4, 12)
# Changes must shrink toward a natural bound with this rank correlation, and that by so many standard errors.
_LEAST_CORRELATION, _ERRORS = 0.2, 3.5


def clipped(values: Floats, ends: Range) -> Floats:
    return values if ends == UNBOUNDED else np.clip(values, *ends)


def find_range(sample: Table, target: str, extremes: tuple[float, float]) -> Range:
    """Of a sample in order of time. `extremes` are those of all rows."""
    y, owners = sample.columns[target].values, owners_of(sample.sizes)
    low, high = extremes
    top = high if _piles_up(y, owners, high) else None
    if top is None and low >= 0:
        top = next((bound for bound in _NATURAL_BOUNDS if high <= bound and _levels_off(y, owners, bound, high)), None)
    bottom = low if _piles_up(-y, owners, -low) else None
    return 0.0 if bottom is None and top in _NATURAL_BOUNDS and low >= 0 else bottom, top


def _piles_up(y: Floats, owners: np.ndarray, highest: float) -> bool:
    """In series that have other values too. One that never changes shows no bound."""
    on_it = y == highest
    moving = (np.bincount(owners, ~on_it) > 0)[owners]
    values, counts = np.unique(y[moving], return_counts=True)
    if len(values) < _FEW_VALUES.start or values[-1] != highest:
        return False
    needed = counts[-2] / 2 if len(values) in _FEW_VALUES and not (values % 1).any() else _PILE * counts[-4:-1].max()
    # A value that recurs by design, as a season's peak without noise does, is no more common than the others.
    typical = np.ptp(counts) > counts.min() / 2
    return bool(typical and counts[-1] >= max(_FEWEST_ROWS, _LEAST_SHARE * len(y), needed))


def _levels_off(y: Floats, owners: np.ndarray, bound: float, highest: float) -> bool:
    """The values come close, and change the less the closer they are. Those of an amount change more."""
    same = np.diff(owners) == 0
    middles, changes = ((y[1:] + y[:-1]) / 2)[same], np.abs(np.diff(y))[same]
    upper = middles > bound / 2
    if upper.sum() < 2 * _FEWEST_ROWS or bound - highest > (highest - np.median(middles[upper])) / 2:
        return False
    if not (np.ptp(middles[upper]) and np.ptp(changes[upper])):
        return False
    correlation = np.corrcoef(scipy.stats.rankdata([-middles[upper], changes[upper]], axis=1))[0, 1]
    return bool(correlation > max(_LEAST_CORRELATION, _ERRORS / np.sqrt(upper.sum())))


def widened(ends: Range, y: Floats) -> Range:
    """A bound that was found is given up once a row has passed it."""
    low, high = ends
    return None if low is None or y.min() < low else low, None if high is None or y.max() > high else high
