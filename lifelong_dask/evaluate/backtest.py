"""Forecasts from past origins, each by a model that was learned from the rows up to that origin alone."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import USUAL_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.quantiles import pinball
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.frequency import Clock
from lifelong_dask.data.table import Column, Table
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.predict.forecast.series import clock_of
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn

DECILES = np.arange(1, 10) / 10
NAIVE_RULES = {"last": "last value", "season": "a season ago"}


class Figures(TypedDict):
    # None where nothing can be divided by: all targets are zero, or no task has ever changed.
    mase: float | None
    wape: float | None
    pinball: float | None
    coverage: float | None


class Backtest(Figures):
    level: float
    rows: int
    tasks: int
    # MASE and WAPE of each naive rule.
    naive: dict[str, dict[str, float | None]]
    by_distance: list[dict[str, Any]]


def backtest_rows(table: Table, recipe: Recipe, request: Request, origins: int, level: float) -> Iterator[pd.DataFrame]:
    """A frame for each origin, the earliest first. Origins lie a horizon apart, and the last leaves one to score."""
    if not recipe.roles.time or recipe.classes:
        raise InputError("A backtest scores forecasts of a quantity, so it needs --time and a numeric target.")
    refuse_censored(recipe, "A backtest")
    time = table.columns[recipe.roles.time].values
    times = np.unique(time)
    horizon = recipe.roles.horizon or int(np.clip(len(times) // (2 * origins), 1, USUAL_HORIZON))
    if len(times) < origins * horizon + 2:
        raise InputError(
            f"{origins} origins that lie {horizon} apart need {origins * horizon + 2} different times, and the table "
            f"has {len(times)}. Lower --origins or --horizon."
        )
    recipe = recipe.changed(roles=recipe.roles.model_copy(update={"horizon": horizon}))
    for number, place in enumerate(range(len(times) - 1 - origins * horizon, len(times) - 1, horizon), 1):
        with step(f"origin {number} of {origins}"):
            past = table.select_rows(time <= times[place])
            model = learn(MemoryData(past, recipe.target, roles=recipe.roles), recipe, request).observe(past)
        seen = np.repeat(model.known.places(table.tasks) >= 0, table.sizes)
        later = table.select_rows(seen & (time > times[place]) & (time <= times[place + horizon]))
        if len(later):
            frame = _scored(model, past, later, level)
            yield frame.assign(origin=times[place], ahead=np.searchsorted(times, frame["time"]) - place)


def _scored(model: Model, past: Table, later: Table, level: float) -> pd.DataFrame:
    recipe, tasks = model.encoding.recipe, Column("text", owners_of(later.sizes), later.tasks)
    predictive = model.predict(tasks, {name: later.columns[name] for name in model.encoding.kinds})
    y, time = later.columns[recipe.target].values, later.columns[recipe.roles.time or ""].values
    deciles = predictive.quantiles(DECILES)
    lower, upper = predictive.interval(level) or (y * np.nan, y * np.nan)
    frame = pd.DataFrame({"task": tasks.decoded(), "time": time, "actual": y, "prediction": predictive.mean})
    frame = frame.assign(median=predictive.mean if deciles is None else deciles[:, 4], lower=lower, upper=upper)
    frame["pinball"] = np.nan if deciles is None else 2 * pinball(y[:, None] - deciles, DECILES).mean(axis=1)
    return frame.assign(**_naive(clock_of(model), recipe, past, frame))


def _naive(clock: Clock, recipe: Recipe, past: Table, asked: pd.DataFrame) -> dict[str, Floats]:
    """The naive rules' forecasts, and each task's scale: its mean absolute change over a season, or else a row."""
    season = round(min(clock.cycles, default=1))
    periods = np.rint(clock.periods(past.columns[recipe.roles.time or ""].values))
    rows = pd.DataFrame(
        {"task": np.repeat(past.tasks, past.sizes), "period": periods, "y": past.columns[recipe.target].values}
    )
    by_task, by_period = rows.groupby("task"), rows.groupby(["task", "period"])["y"].last()

    def value_at(tasks: pd.Series, wanted: Any) -> Floats:
        return by_period.reindex(pd.MultiIndex.from_arrays([tasks, wanted])).to_numpy()

    over_a_season = (rows["y"] - value_at(rows["task"], rows["period"] - season)).abs().groupby(rows["task"]).mean()
    scale = over_a_season.fillna(by_task["y"].diff().abs().groupby(rows["task"]).mean())
    last, latest = (asked["task"].map(by_task[name].last()).to_numpy() for name in ("y", "period"))
    ahead = np.rint(clock.periods(asked["time"].to_numpy())) - latest
    earlier = value_at(asked["task"], latest - (-ahead) % season)
    seasonal = {"season": np.where(np.isnan(earlier), last, earlier)} if season > 1 else {}
    return {"scale": asked["task"].map(scale).to_numpy(), "last": last, **seasonal}


def summarised(rows: pd.DataFrame, level: float) -> Backtest:
    rules = [rule for rule in NAIVE_RULES if rule in rows and rows[rule].notna().all()]
    return {
        **_figures(rows),
        "level": level,
        "rows": len(rows),
        "tasks": rows["task"].nunique(),
        "naive": {rule: _errors(rows, rows[rule]) for rule in rules},
        "by_distance": [
            {"ahead": int(ahead), **_figures(part), "naive": {rule: _errors(part, part[rule]) for rule in rules}}
            for ahead, part in rows.groupby("ahead")
        ],
    }


def _errors(rows: pd.DataFrame, forecast: pd.Series) -> dict[str, float | None]:
    errors, sold = (rows["actual"] - forecast).abs(), rows["actual"].abs().sum()
    return {"mase": _scaled_mean(errors, rows), "wape": float(errors.sum() / sold) if sold else None}


def _figures(rows: pd.DataFrame) -> Figures:
    """An absolute error is least at the median, so MASE and WAPE score that."""
    errors = _errors(rows, rows["median"])
    covered = (
        float(rows["actual"].between(rows["lower"], rows["upper"]).mean()) if rows["lower"].notna().all() else None
    )
    return {
        "mase": errors["mase"],
        "wape": errors["wape"],
        "pinball": _scaled_mean(rows["pinball"], rows),
        "coverage": covered,
    }


def _scaled_mean(losses: pd.Series, rows: pd.DataFrame) -> float | None:
    mean = (losses / rows["scale"])[rows["scale"] > 0].mean()
    return None if np.isnan(mean) else float(mean)
