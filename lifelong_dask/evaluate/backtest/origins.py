"""Forecasts from past origins, each by a model that was learned from the rows up to that origin alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.quantiles import pinball
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.periods import Tidier
from lifelong_dask.data.panel.reading import read_panel, rows_by_time, varying_covariates, with_past
from lifelong_dask.data.table import Column, Table, spelled
from lifelong_dask.evaluate.backtest.naive_rules import lags_of, naive_forecasts
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.predict.forecast.dates import Roster, frequency_of, refuse_ambiguous
from lifelong_dask.predict.forecast.future import covariates_at
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn
from lifelong_dask.train.validation.origins import backtest_origins

DECILES = np.arange(1, 10) / 10
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Origin:
    """All that it takes to forecast any of the tasks from one origin, where they lie."""

    time: float
    model: Model
    # The times that follow, up to the horizon.
    later: Floats
    # The recipe of the whole table, what is done to its rows, and what is done to those up to the origin.
    recipe: Recipe
    tidiers: tuple[Tidier | None, Tidier | None]
    # The columns that the model may read ahead, and those of them that vary.
    known: list[str]
    planned: list[str]
    baseline: str | None
    lags: dict[str, int]

    def rows(self, raw: Table, level: float) -> Iterator[pd.DataFrame]:
        """Each forecast beside its actual row, in runs of whole tasks."""
        name, size = self.recipe.roles.time or "", max(_ROWS_AT_ONCE // len(self.later), 1)
        for first in range(0, len(raw), size):
            table = raw.between(first, min(first + size, len(raw)))
            tables = table, _up_to(self.time, self.recipe, table)
            table, past = (
                tidy(rows) if tidy and len(rows) else rows for tidy, rows in zip(self.tidiers, tables, strict=True)
            )
            scored = np.isin(table.columns[name].values, self.later)
            scored &= np.repeat(np.isin(table.keys, past.keys), table.sizes)
            if scored.any():
                yield self._scored(self.model.observe(past), past, table.select_rows(scored), level)

    def _scored(self, model: Model, past: Table, later: Table, level: float) -> pd.DataFrame:
        recipe, tasks = model.encoding.recipe, Column("text", owners_of(later.sizes), later.tasks)
        y, time = later.columns[recipe.target].values, later.columns[recipe.roles.time or ""].values
        given = {name: later.columns[name] for name in self.known if name in model.profiled}
        predictive = model.predict(tasks, covariates_at(model, tasks, time, given))
        deciles = predictive.quantiles(DECILES)
        lower, upper = predictive.interval(level) or (y * np.nan, y * np.nan)
        frame = pd.DataFrame({"task": tasks.decoded(), "time": time, "actual": y, "prediction": predictive.mean})
        frame = frame.assign(median=predictive.mean if deciles is None else deciles[:, 4], lower=lower, upper=upper)
        frame["pinball"] = np.nan if deciles is None else 2 * pinball(y[:, None] - deciles, DECILES).mean(axis=1)
        frame = frame.assign(origin=self.time, ahead=np.searchsorted(self.later, time) + 1)
        if self.baseline:
            frame["baseline"] = later.columns[self.baseline].values
        return frame.assign(**naive_forecasts(recipe, self.lags, past, frame))


def fitted_origins(
    given: TaskData, recipe: Recipe, request: Request, origins: int, known: Sequence[str], baseline: str | None
) -> Iterator[Origin]:
    """The earliest first. They lie a horizon apart, and the last leaves one to score.

    The `baseline` is among the recipe's features, which only carries it here.
    """
    if not (name := recipe.roles.time) or recipe.classes:
        raise InputError("A backtest scores forecasts of a quantity, so it needs --time and a numeric target.")
    refuse_censored(recipe, "A backtest")
    known = _known_ahead(recipe, known)
    if baseline and (
        baseline in (*known, *recipe.roles.past) or recipe.roles.aggregate or recipe.roles.absent == "zero"
    ):
        raise InputError("--baseline needs one row for each period, and a column that has no other role.")
    recipe = recipe.changed(features=tuple(column for column in recipe.features if column != baseline))
    whole = read_panel(given, recipe)
    refuse_ambiguous(Roster.of_data(whole.data, whole.recipe), whole.recipe)
    planned = [column for column in varying_covariates(whole.data, whole.recipe) if column in known]
    counts = rows_by_time(whole.data, name)
    times, lags = counts.index.to_numpy(), None
    horizon = recipe.roles.horizon or int(np.clip(len(times) // (2 * origins), 1, DEFAULT_HORIZON))
    found = backtest_origins(times, counts.to_numpy(), whole.data.summary.tasks, horizon, origins)
    if len(found) < origins:
        raise InputError(
            f"The tasks are too short for {origins} origins that lie {horizon} apart. Lower --origins or --horizon."
        )
    recipe = recipe.changed(roles=recipe.roles.model_copy(update={"horizon": horizon}))
    for number, origin in enumerate(reversed(found), 1):
        with step(f"origin {number} of {origins}"):
            # The panel too is read from the rows up to the origin alone.
            then = read_panel(given.changed(partial(_up_to, origin, whole.recipe)), recipe)
            unknown = [column for column in varying_covariates(then.data, then.recipe) if column not in known]
            model = learn(then.data, with_past(then.recipe, unknown, "Name it with --known."), request, reports=False)
            lags = lags_of(frequency_of(model.encoding.recipe), origin - times[0]) if lags is None else lags
            later, tidiers = times[times > origin][:horizon], (whole.tidier, then.tidier)
            yield Origin(origin, model, later, whole.recipe, tidiers, known, planned, baseline, lags)


def _up_to(origin: float, recipe: Recipe, table: Table) -> Table:
    """Rows that are joined count in the period that holds them."""
    times, frequency = table.columns[recipe.roles.time or ""].values, frequency_of(recipe)
    return table.select_rows((frequency.times(frequency.holding(times)) if recipe.roles.aggregate else times) <= origin)


def _known_ahead(recipe: Recipe, named: Sequence[str]) -> list[str]:
    """With the columns that the model cannot do without: the user has made those inputs."""
    roles = recipe.roles
    names = [spelled(name, recipe.raw_columns) for name in named]
    if wrong := [name for name in names if name in (*roles.past, recipe.target)]:
        raise InputError(f"The column {wrong[0]!r} is known only afterwards, so --known cannot name it.")
    return list(
        dict.fromkeys([*names, *filter(None, [roles.size]), *roles.groups, *roles.monotone, *dict(roles.slopes)])
    )
