"""The forecasts that were really issued, beside what then happened."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.evaluation import with_misses, worst_tasks
from lifelong_dask.predict.model import Model


class Issued(TypedDict):
    rows: int
    tasks: int
    # Forecasts that have no actual row yet.
    unmatched: int
    mse: float
    error_share: float | None
    bias: float | None
    coverage: float | None
    worst_tasks: list[dict[str, Any]]


def matched(table: Table, model: Model, forecasts: pd.DataFrame) -> pd.DataFrame:
    """The forecasts, which have a task and a time, with the actual `y` of the same period."""
    recipe, frequency = model.encoding.recipe, model.encoding.recipe.frequency
    assert frequency
    actual = pd.DataFrame(
        {
            "task": np.repeat(table.tasks, table.sizes),
            "period": frequency.periods(table.columns[recipe.roles.time or ""].values).round(6),
            "y": table.columns[recipe.target].values,
        }
    )
    forecasts = forecasts.assign(
        period=frequency.periods(forecasts["time"].to_numpy()).round(6), number=np.arange(len(forecasts))
    )
    rows = forecasts.astype({"task": object}).merge(actual.astype({"task": object}), on=["task", "period"])
    if (twice := rows["number"].duplicated()).any():
        raise InputError(f"Task {rows['task'][twice].iloc[0]!r} has several actual rows in the period of one forecast.")
    inside = (rows["lower"] <= rows["y"]) & (rows["y"] <= rows["upper"])
    return rows.assign(inside=inside.astype(float).where(rows["lower"].notna()))


def issued_figures(rows: pd.DataFrame, forecasts: int) -> Issued:
    if not len(rows):
        raise InputError("No issued forecast has an actual row of the same task and period.")
    errors, size = rows["prediction"] - rows["y"], rows["y"].abs().sum()
    return {
        "rows": len(rows),
        "tasks": rows["task"].nunique(),
        "unmatched": forecasts - len(rows),
        "mse": float(np.square(errors).groupby(rows["task"]).mean().mean()),
        "error_share": float(errors.abs().sum() / size) if size else None,
        "bias": float(errors.sum() / size) if size else None,
        "coverage": None if rows["inside"].isna().all() else float(rows["inside"].mean()),
        "worst_tasks": worst_tasks([_by_task(rows)]),
    }


def _by_task(rows: pd.DataFrame) -> pd.DataFrame:
    errors, widths = rows["prediction"] - rows["y"], rows["upper"] - rows["lower"]
    by_row = pd.DataFrame({"loss": errors**2, "error": errors.abs(), "size": rows["y"].abs(), "width": widths})
    by_task = by_row.groupby(rows["task"])
    return with_misses(by_task.mean().assign(rows=by_task.size() * 1.0).reset_index())
