"""Reading a table of series as its owner means it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.raw_tasks import TaskData, random_sample
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.panel.calendar import find_frequency, given_frequency
from lifelong_dask.data.panel.covariates import calendar_columns, static_spellings, varying_columns
from lifelong_dask.data.panel.frequency import DAY, YEAR, Frequency
from lifelong_dask.data.panel.holidays import dates_of, holiday_notes
from lifelong_dask.data.panel.lives import FAR_GAPS
from lifelong_dask.data.panel.panel import Panel
from lifelong_dask.data.panel.periods import Tidier
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table

_SAMPLE_TASKS, _SAMPLE_ROWS = 1_000, 50_000
# Counts are small if at least this share of them are 1.
_SHARE_OF_ONES = 0.15
# A period is whole if its rows reach as near its ends as those of this share of the others do.
_USUAL_SHARE = 0.95


class Read(NamedTuple):
    data: TaskData
    recipe: Recipe
    notes: list[str]
    # What was done to the rows, if anything.
    tidier: Tidier | None = None


def read_panel(data: TaskData, recipe: Recipe) -> Read:
    """The recipe with its panel, and the rows as that has them. A table without a time stays as it is."""
    roles, time = recipe.roles, recipe.roles.time
    if not (time and data.summary.tasks):
        return Read(data, recipe, [])
    kind, sample = data.summary.columns[time].kind, random_sample(data, _SAMPLE_TASKS, _SAMPLE_ROWS, "panel")
    counts = rows_by_time(data, time)
    times, strays = np.split(counts.index.to_numpy(), [_first_stray(counts, kind == "date")])
    if recipe.panel is None:
        recipe = recipe.changed(
            panel=_panel_of(sample.select_rows(sample.columns[time].values <= times[-1]), data.summary, recipe, times)
        )
    assert recipe.panel
    tidier = Tidier(recipe, times[0], times[-1])
    notes = list(tidier.notes(kind))
    if len(strays):
        notes.append(
            f"Left out {plural(int(counts[strays].sum()), 'row')} with the {time} "
            f"{listing((time_text(each, kind) for each in strays), 3)}, far beyond all others. Correct it if it is a "
            "slip."
        )
    if roles.holidays and recipe.panel.holidays:
        notes += holiday_notes(roles.holidays, recipe.panel.holidays, times)
    notes += [
        f"Column {name!r} is static, so {slip!r} is taken for {meant!r}."
        for name, slip, meant in recipe.panel.spellings
    ]
    if not (len(strays) or tidier.changes_rows):
        return Read(data, recipe, notes)
    if unlabelled := data.summary.unlabelled_rows:
        notes.append(f"Left out {plural(unlabelled, 'row')} with no {recipe.target!r}.")
    if not (data := data.changed(tidier)).summary.tasks:
        raise InputError("The rows cover no whole period. Give a shorter one with --freq.")
    return Read(data, recipe, notes, tidier)


def later_tidier(recipe: Recipe, rows: Summary | Table) -> Tidier | None:
    """For rows that come after training, from all of them or their summary. None if they stay as they are."""
    if not (recipe.panel and recipe.roles.time and rows.rows):
        return None
    times = np.asarray(rows.columns[recipe.roles.time].values)
    tidier = Tidier(recipe, times.min(), times.max())
    return tidier if tidier.changes_rows else None


def varying_covariates(data: TaskData, recipe: Recipe) -> list[str]:
    """The columns whose future is not known from the panel: neither static nor a function of the time."""
    roles, worked_out = recipe.roles, {rule.name for rule in (recipe.panel.calendar_columns if recipe.panel else ())}
    names = [name for name in (*recipe.features, *filter(None, [roles.size]), *roles.groups) if name not in worked_out]
    found = set().union(*data.map(varying_columns, names))
    return [name for name in names if name in found]


def with_past(recipe: Recipe, names: Iterable[str], remedy: str) -> Recipe:
    """Those columns as past covariates. `remedy` says how to make one known, if the model cannot do without it."""
    roles, names = recipe.roles, list(names)
    if needed := [name for name in names if name in (*roles.columns, *roles.monotone, *dict(roles.slopes))]:
        raise InputError(
            f"The model needs {listing(needed)} in the periods to come, and it changes within a series. {remedy}"
        )
    features = tuple(name for name in recipe.features if name not in names)
    return recipe.changed(features=features, roles=roles.model_copy(update={"past": (*roles.past, *names)}))


def rows_by_time(data: TaskData, time: str) -> pd.Series:
    """In order of time."""
    return pd.concat(data.map(_rows_by_time, time)).groupby(level=0).sum()


def _rows_by_time(table: Table, time: str) -> pd.Series:
    return pd.Series(table.columns[time].values).value_counts(sort=False)


def _first_stray(counts: pd.Series, dated: bool) -> int:
    """The index from which the times are slips: a few rows, long after the last period that most series have."""
    times, rows = counts.index.to_numpy(), counts.to_numpy()
    gaps, after = np.diff(times), np.cumsum(rows[::-1])[::-1]
    # Up to three different slips.
    for index in range(max(len(times) - 3, int(FAR_GAPS)), len(times)):
        gap, span = gaps[index - 1], times[index - 1] - times[0]
        far = gap > max(FAR_GAPS * span / (index - 1), 2 * gaps[: index - 1].max())
        shared = rows[index - 1] >= np.median(rows[:index]) / 2
        # With hardly any other series to compare with, only a wrong year is plain.
        wrong_year = after[index] == 1 and gap > (min(span, YEAR - 31 * DAY) if dated else span)
        if far and shared and (3 * after[index] <= rows[index - 1] or wrong_year):
            return index
    return len(times)


def _panel_of(sample: Table, summary: Summary, recipe: Recipe, times: Floats) -> Panel:
    roles, time = recipe.roles, recipe.roles.time or ""
    target, column = sample.columns[recipe.target], sample.columns[time]
    counted = (
        target.kind == "number" and summary.columns[recipe.target].extremes[0] == 1 and not (target.values % 1).any()
    )
    lacks_zeros = bool(counted and np.mean(target.values == 1) >= _SHARE_OF_ONES)
    if roles.freq:
        frequency = given_frequency(roles.freq, times, column.kind == "date", joined=bool(roles.aggregate))
    else:
        gaps = np.diff(column.values)[np.diff(owners_of(sample.sizes)) == 0]
        sparse = bool(lacks_zeros or roles.aggregate or roles.absent == "zero")
        frequency = find_frequency(times, gaps, column.kind == "date", sparse)
        if roles.aggregate and np.mean(frequency.periods(times) % 1 == 0) < 1 / 2:
            raise InputError("The times follow no frequency. Say which periods to join the rows to, as in --freq D.")
    if roles.season:
        frequency = frequency.with_seasons([roles.season] if roles.season > 1 else [])
    names = [*recipe.features, *roles.groups]
    panel = Panel(
        frequency=frequency,
        holidays=dates_of(roles.holidays, times) if roles.holidays else None,
        spellings=tuple(static_spellings(sample, summary, names)),
        slack=_slack(frequency, times) if roles.aggregate else (0.0, 0.0),
        lacks_zeros=lacks_zeros,
    )
    if roles.aggregate:
        # Of the joined rows, whose values may no longer follow their time.
        joining = recipe.changed(panel=panel, roles=roles.model_copy(update={"absent": "unknown"}))
        sample = Tidier(joining, times[0], times[-1])(sample)
    return panel.model_copy(update={"calendar_columns": tuple(calendar_columns(sample, names, time, frequency))})


def _slack(frequency: Frequency, times: Floats) -> tuple[float, float]:
    """From the periods between the first and the last. Where there are none, the rows must reach the very ends."""
    ends = pd.Series(times).groupby(frequency.holding(times)).agg(["min", "max"])
    begin, end = frequency.bounds(ends.index.to_numpy())
    early, late = (ends["min"].to_numpy() - begin)[1:], (end - ends["max"].to_numpy())[:-1]
    if not len(early):
        return 0.0, float(np.diff(times).min(initial=end[0] - begin[0]))
    # Rows that are dated by their period lie as far from its ends as it is long, and months differ in that.
    spare = 3 * DAY if frequency.unit == "month" and (ends["min"] == ends["max"]).all() else 0.0
    before, after = np.quantile([early, late], _USUAL_SHARE, axis=1, method="higher") + spare
    return float(before), float(after)
