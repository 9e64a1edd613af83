"""The times that a forecast is for."""

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import DEFAULT_HORIZON, MAX_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.table import Column
from lifelong_dask.predict.model import Model


def frequency_of(model: Model) -> Frequency:
    recipe = model.encoding.recipe
    if not recipe.roles.time:
        raise InputError("A forecast needs a time. Fit with --time (time= in Python).")
    if recipe.frequency is None or recipe.frequency.unit == "unknown":
        raise InputError(
            "This prior was saved without the frequency of its time. Fit it again, or use predict with a query."
        )
    return recipe.frequency


def checked_horizon(model: Model, horizon: int | None) -> int:
    horizon = (model.encoding.recipe.roles.horizon or DEFAULT_HORIZON) if horizon is None else horizon
    if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"The horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon!r}.")
    return horizon


def forecast_dates(model: Model, latest: Floats, horizon: int) -> tuple[Ints, Floats]:
    """For tasks that end at those times: each row's task, and its time."""
    return np.arange(len(latest)).repeat(horizon), frequency_of(model).following(latest, horizon).ravel()


def shown_times(column: Column) -> np.ndarray:
    """Dates as dates, and whole numbers as integers."""
    if column.kind == "date":
        return np.rint(column.values * 1e6).astype("datetime64[us]")
    return column.values.astype(np.int64) if not (column.values % 1).any() else column.values
