"""The known covariates of the periods to come."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.covariates import worked_out
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import find_ids
from lifelong_dask.predict.forecast.dates import Roster, Schedule, frequency_of
from lifelong_dask.predict.model import Model

_ROWS_AT_ONCE = 200_000


class FutureTable:
    """Without tasks, a row holds for all of them."""

    def __init__(self, recipe: Recipe, tasks: Column | None, columns: Mapping[str, Column]) -> None:
        self.tasks, self.columns, self._frequency = tasks, columns, frequency_of(recipe)
        self._periods = self._frequency.periods(columns[recipe.roles.time or ""].values).round(6)
        self.covariates = [name for name in columns if name != recipe.roles.time]
        self._ids = pd.Index(tasks.labels if tasks else [], dtype=object)
        self._index = pd.MultiIndex.from_arrays([tasks.values if tasks else 0 * self._periods, self._periods])
        if not self._index.is_unique:
            row = self._index.duplicated().argmax()
            whose = f"task {tasks.decoded()[row]!r}" if tasks else "all tasks, since it names none,"
            raise InputError(f"The future has two rows for {whose} in the period of its row {row + 1}.")

    def rows(self, tasks: Column, times: Floats) -> Ints:
        """−1 where there is none."""
        codes = find_ids(self._ids, tasks.labels)[tasks.values] if self.tasks else np.zeros(len(times))
        return self._index.get_indexer(pd.MultiIndex.from_arrays([codes, self._frequency.periods(times).round(6)]))

    def at(self, tasks: Column, times: Floats) -> dict[str, Column]:
        """Its covariates, which are empty where it has no row."""
        rows, given = self.rows(tasks, times), {name: self.columns[name] for name in self.covariates}
        return {name: Column.concatenate([each, Column.blank(each.kind, 1)]).take(rows) for name, each in given.items()}

    def notes(self, roster: Roster, schedule: Schedule, noun: str) -> Iterator[str]:
        """On its rows of no known series, and on the rows that it lacks. Refuses a table that is of no use."""
        is_known = find_ids(pd.Index(roster.ids, dtype=object), self._ids.to_numpy()) >= 0
        if len(unknown := self._ids[~is_known]):
            if not is_known.any():
                raise InputError(
                    f"No row of the future is of a known task. It names {listing(unknown, 3)}, and the model knows "
                    f"{listing(roster.ids, 3)}."
                )
            yield (
                f"The future names {plural(len(unknown), noun)} that the model does not know, whose rows are not used: "
                f"{listing(unknown, 5)}."
            )
        runs = roster.runs(max(_ROWS_AT_ONCE // schedule.horizon, 1))
        absent, found = np.sum(
            [np.bincount(self.rows(*schedule.dates(roster.take(run))) >= 0, minlength=2) for run in runs], axis=0
        )
        if absent and not found:
            raise InputError("No row of the future is of a known task and of a period that is forecast.")
        if absent and self.covariates:
            yield (
                f"The future has no row for {plural(int(absent), 'row')} of the forecast. Their intervals allow for "
                "any "
                f"usual value of {listing(self.covariates)}, unless training had empty cells, whose effect is then "
                "used."
            )


def covariates_at(model: Model, tasks: Column, times: Floats, given: Mapping[str, Column]) -> dict[str, Column]:
    """All columns of rows to come. Those that are not `given` are static, or are worked out from the time."""
    recipe, kinds, profiles = model.encoding.recipe, model.encoding.kinds, model.known.profiles
    rules = {rule.name: rule for rule in (recipe.panel.calendar_columns if recipe.panel else ())}
    columns = {
        name: worked_out(rules[name], kinds[name], times, frequency_of(recipe)) for name in rules.keys() & kinds.keys()
    }
    static = [name for name in model.profiled if name not in given and name not in columns]
    if absent := [name for name in static if name not in profiles or profiles[name].varies]:
        raise InputError(
            f"The forecast needs the future values of {listing(absent)}, which change within a task. Give them with "
            "--future (future= in Python); an empty cell takes the task's usual value. If they are known only "
            "afterwards, fit with --past (past= in Python)."
        )
    indices = model.known.indices(tasks.labels)[tasks.values]
    for name, column in given.items():
        # Where the future leaves a function of the time out, it is known all the same.
        rows = np.arange(len(times)) + len(times) * column.missing
        columns[name] = Column.concatenate([column, columns[name]]).take(rows) if name in columns else column
    columns |= {name: profiles[name].latest.take(indices) for name in static}
    time = recipe.roles.time or ""
    columns[time] = Column(kinds[time], times)
    exposure = recipe.roles.exposure
    if exposure and (empty := model.with_usual_values(tasks, columns)[0][exposure].missing).any():
        raise InputError(f"Task {tasks.decoded()[empty.argmax()]!r} has no {exposure!r} in a period to come.")
    return columns
