"""The seasonal naive rule, on windows of shape (tasks, rows) whose first column is the last value."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats


def seasonal_naive(
    values: Floats, periods: Floats, owners: np.ndarray, ahead: Floats, seasonal_period: float
) -> Floats:
    """Of shape (4, queries): the task's value at the same position in each of its latest seasons, or NaN."""
    length = values.shape[1]
    by_age = np.full((len(values), length + 1), np.nan)
    ages = np.nan_to_num(np.rint(periods[:, :1] - periods), nan=length).clip(0, length).astype(np.int64)
    np.put_along_axis(by_age, ages[:, ::-1], values[:, ::-1], axis=1)
    by_age[:, -1] = np.nan
    wanted = np.rint((0.5 - np.nan_to_num(ahead)) % seasonal_period - 0.5 + seasonal_period * np.arange(4)[:, None])
    return by_age[owners, wanted.clip(0, length).astype(np.int64)]
