"""The past times from which a backtest forecasts."""

import math

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.data.table import Table


def origin_before(table: Table, time: str, rows_ahead: float) -> float:
    return _before(*np.unique(table.columns[time].values, return_counts=True), len(table) * rows_ahead)


def _before(times: Floats, counts: Ints, rows: float) -> float:
    """The time after which that many rows lie. It serves uneven times too."""
    share = max(1 - rows / counts.sum(), 0.0)
    return float(times[np.searchsorted(np.cumsum(counts), math.floor(share * (counts.sum() - 1)), side="right")])


def backtest_origins(times: Floats, counts: Ints, tasks: int, horizon: int, count: int) -> list[float]:
    """From the rows at each time. The latest first, a horizon apart. Each has rows after it, and two times up to it."""
    found = {_before(times, counts, turn * horizon * tasks) for turn in range(1, count + 1)}
    return sorted((origin for origin in found if times[0] < origin < times[-1]), reverse=True)
