"""The past times from which a backtest forecasts."""

import numpy as np

from lifelong_dask.data.table import Table


def origin_before(table: Table, time: str, rows_ahead: float) -> float:
    """The time after which the tasks have that many rows each, on average. It serves uneven times too."""
    share = max(1 - rows_ahead * len(table) / table.rows, 0.0)
    return float(np.quantile(table.columns[time].values, share, method="lower"))


def backtest_origins(table: Table, time: str, horizon: int, count: int) -> list[float]:
    """The latest first, a horizon apart. Each has rows after it, and more than one time up to it."""
    times = table.columns[time].values
    found = {origin_before(table, time, turn * horizon) for turn in range(1, count + 1)}
    return sorted((origin for origin in found if times.min() < origin < times.max()), reverse=True)
