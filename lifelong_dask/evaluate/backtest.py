"""Forecasts from past origins, each by a model that was learned from the rows up to that origin alone."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.quantiles import pinball
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.frequency import DAY, YEAR, Frequency
from lifelong_dask.data.panel.reading import read_panel, varying_covariates, with_past
from lifelong_dask.data.table import Column, Table, spelled
from lifelong_dask.models.series.naive import seasonal_naive
from lifelong_dask.models.series.window import with_newer_rows
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.predict.forecast.dates import Roster, frequency_of, refuse_ambiguous
from lifelong_dask.predict.forecast.future import covariates_at
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn
from lifelong_dask.train.validation.origins import backtest_origins

DECILES = np.arange(1, 10) / 10
NAIVE_RULES = ("last", "season", "year")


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
    # The same of the median, and of the user's own forecasts beside ours on the rows that have one.
    median: dict[str, float | None]
    baseline: dict[str, Any] | None
    by_distance: list[dict[str, Any]]


class Origin(NamedTuple):
    rows: pd.DataFrame
    # The varying columns that its model read ahead, and those that it did not.
    known: list[str]
    past: list[str]
    # Each naive rule in words.
    rules: dict[str, str]


def backtest_rows(
    given: MemoryData,
    recipe: Recipe,
    request: Request,
    origins: int,
    level: float,
    known: Sequence[str] = (),
    baseline: str | None = None,
) -> Iterator[Origin]:
    """The earliest origin first. Origins lie a horizon apart, and the last leaves one to score.

    The `baseline` is among the recipe's features, which only carries it here.
    """
    if not (name := recipe.roles.time) or recipe.classes:
        raise InputError("A backtest scores forecasts of a quantity, so it needs --time and a numeric target.")
    refuse_censored(recipe, "A backtest")
    known = _known_ahead(recipe, known)
    if baseline and (baseline in known or recipe.roles.aggregate or recipe.roles.absent == "zero"):
        raise InputError("--baseline needs one row for each period, and a column that has no other role.")
    whole, raw = read_panel(given, recipe), given.collect()
    recipe = recipe.changed(features=tuple(column for column in recipe.features if column != baseline))
    table, frequency = whole.data.collect(), frequency_of(whole.recipe)
    refuse_ambiguous(Roster.of(table, whole.recipe), whole.recipe)
    planned = [column for column in varying_covariates(whole.data, whole.recipe) if column in known]
    time = table.columns[name].values
    times = np.unique(time)
    horizon = recipe.roles.horizon or int(np.clip(len(times) // (2 * origins), 1, DEFAULT_HORIZON))
    found = backtest_origins(table, name, horizon, origins)
    if len(found) < origins:
        raise InputError(
            f"The tasks are too short for {origins} origins that lie {horizon} apart. Lower --origins or --horizon."
        )
    recipe = recipe.changed(roles=recipe.roles.model_copy(update={"horizon": horizon}))
    held = raw.columns[name].values
    held = frequency.times(frequency.holding(held)) if recipe.roles.aggregate else held
    for number, origin in enumerate(reversed(found), 1):
        with step(f"origin {number} of {origins}"):
            # The panel too is read from the rows up to the origin alone.
            data, then, _ = read_panel(MemoryData(raw.select_rows(held <= origin), recipe.target), recipe)
            unknown = [column for column in varying_covariates(data, then) if column not in known]
            then = with_past(then, unknown, "Name it with --known.")
            model = learn(data, then, request, reports=False).observe(past := data.collect())
        ahead = np.searchsorted(times, time) - np.searchsorted(times, origin)
        scored = np.repeat(model.known.indices(table.tasks) >= 0, table.sizes) & (ahead > 0) & (ahead <= horizon)
        if scored.any():
            rows, seasons = (
                _scored(model, past, table.select_rows(scored), level, known),
                _seasons(model.encoding.recipe),
            )
            rows = rows.assign(**({"baseline": table.columns[baseline].values[scored]} if baseline else {}))
            words = {"last": "last value"} | {rule: _earlier(frequency, lag) for rule, lag in seasons.items()}
            yield Origin(rows.assign(origin=origin, ahead=ahead[scored]), planned, list(then.roles.past), words)


def _known_ahead(recipe: Recipe, named: Sequence[str]) -> list[str]:
    """With the columns that the model cannot do without: the user has made those inputs."""
    roles = recipe.roles
    names = [spelled(name, [*recipe.raw_columns, *roles.past]) for name in named]
    if wrong := [name for name in names if name in (*roles.past, recipe.target)]:
        raise InputError(f"The column {wrong[0]!r} is known only afterwards, so --known cannot name it.")
    return list(
        dict.fromkeys([*names, *filter(None, [roles.size]), *roles.groups, *roles.monotone, *dict(roles.slopes)])
    )


def _seasons(recipe: Recipe) -> dict[str, int]:
    """In periods: the shortest season, and a year. Days go by 52 weeks, which keeps the weekday."""
    frequency, found = frequency_of(recipe), {}
    if (season := round(min(frequency.seasonal_periods, default=1))) > 1:
        found["season"] = season
    if frequency.unit != "number" and frequency.seconds < YEAR / 1.5:
        year = round((YEAR if frequency.unit == "month" else 364 * DAY) / frequency.seconds)
        found |= {"year": year} if year != season else {}
    return found


def _earlier(frequency: Frequency, lag: int) -> str:
    lengths = {"a day": DAY, "a week": 7 * DAY, "a year": YEAR} if frequency.unit != "number" else {}
    named = (name for name, length in lengths.items() if abs(lag * frequency.seconds / length - 1) < 0.02)
    return f"value {next(named, f'{lag} periods')} earlier"


def _scored(model: Model, past: Table, later: Table, level: float, known: Sequence[str]) -> pd.DataFrame:
    recipe, tasks = model.encoding.recipe, Column("text", owners_of(later.sizes), later.tasks)
    given = {name: later.columns[name] for name in known if name in model.profiled}
    predictive = model.predict(tasks, covariates_at(model, tasks, later.columns[recipe.roles.time or ""].values, given))
    y, time = later.columns[recipe.target].values, later.columns[recipe.roles.time or ""].values
    deciles = predictive.quantiles(DECILES)
    lower, upper = predictive.interval(level) or (y * np.nan, y * np.nan)
    frame = pd.DataFrame({"task": tasks.decoded(), "time": time, "actual": y, "prediction": predictive.mean})
    frame = frame.assign(median=predictive.mean if deciles is None else deciles[:, 4], lower=lower, upper=upper)
    frame["pinball"] = np.nan if deciles is None else 2 * pinball(y[:, None] - deciles, DECILES).mean(axis=1)
    return frame.assign(**_naive(frequency_of(recipe), recipe, past, frame))


def _naive(frequency: Frequency, recipe: Recipe, past: Table, asked: pd.DataFrame) -> dict[str, Floats]:
    """The naive rules' forecasts, and each task's scale: its mean absolute change over a season, or else a row."""
    season = round(min(frequency.seasonal_periods, default=1))
    periods, y = (
        np.rint(frequency.periods(past.columns[recipe.roles.time or ""].values)),
        past.columns[recipe.target].values,
    )
    rows = pd.Series(y, pd.MultiIndex.from_arrays([owners_of(past.sizes), periods]))
    earlier = (
        rows.groupby(level=[0, 1]).last().reindex(pd.MultiIndex.from_arrays([owners_of(past.sizes), periods - season]))
    )
    over_a_season, over_a_row = (
        each.abs().groupby(level=0).mean() for each in (rows - earlier.to_numpy(), rows.groupby(level=0).diff())
    )
    seasons = _seasons(recipe)
    window = min(max(seasons.values(), default=1), int(past.sizes.max()))
    values, seen = (with_newer_rows(np.full((len(past), window), np.nan), each, past.sizes) for each in (y, periods))
    owners = pd.Index(past.tasks).get_indexer(asked["task"])
    found = {"scale": over_a_season.fillna(over_a_row).to_numpy()[owners], "last": values[owners, 0]}
    ahead = np.rint(frequency.periods(asked["time"].to_numpy())) - seen[owners, 0]
    for rule, lag in seasons.items():
        seasonal = seasonal_naive(values, seen, owners, ahead, lag)[0]
        if rule == "season" or not np.isnan(seasonal).all():
            found[rule] = np.where(np.isnan(seasonal), found.get("season", found["last"]), seasonal)
    return found


def summarised(rows: pd.DataFrame, level: float) -> Backtest:
    rules = [rule for rule in NAIVE_RULES if rule in rows and rows[rule].notna().all()]
    return {
        **_figures(rows),
        "level": level,
        "rows": len(rows),
        "tasks": rows["task"].nunique(),
        "naive": {rule: _errors(rows, rows[rule]) for rule in rules},
        "median": _errors(rows, rows["median"]),
        "baseline": _against_baseline(rows.dropna(subset="baseline")) if "baseline" in rows else None,
        "by_distance": [
            {"ahead": int(ahead), **_figures(part), "naive": {rule: _errors(part, part[rule]) for rule in rules}}
            for ahead, part in rows.groupby("ahead")
        ],
    }


def _against_baseline(rows: pd.DataFrame) -> dict[str, Any]:
    if not len(rows):
        raise InputError("The baseline is empty in all rows that the backtest scores.")
    return {**_errors(rows, rows["baseline"]), "rows": len(rows), "ours": _errors(rows, rows["prediction"])}


def _errors(rows: pd.DataFrame, forecast: pd.Series) -> dict[str, float | None]:
    errors, sold = (rows["actual"] - forecast).abs(), rows["actual"].abs().sum()
    return {"mase": _scaled_mean(errors, rows), "wape": float(errors.sum() / sold) if sold else None}


def _figures(rows: pd.DataFrame) -> Figures:
    errors = _errors(rows, rows["prediction"])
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
