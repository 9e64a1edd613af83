"""The known covariates of the periods to come."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.spelling import lookalikes, plain_id
from lifelong_dask.data.panel.covariates import worked_out
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import find_ids
from lifelong_dask.predict.forecast.dates import Roster, Schedule, frequency_of
from lifelong_dask.predict.model import Model

_ROWS_AT_ONCE = 200_000


class FutureTable:
    """Without tasks, a row holds for all of them. `others` are its columns that the model does not read, as text."""

    def __init__(
        self, recipe: Recipe, tasks: Column | None, columns: Mapping[str, Column], others: Mapping[str, Column]
    ) -> None:
        self.others = others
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

    def at(self, tasks: Column, times: Floats, whole: bool = False) -> dict[str, Column]:
        """Its covariates, and if `whole` the other columns too. They are empty where it has no row."""
        rows, given = self.rows(tasks, times), {name: self.columns[name] for name in self.covariates}
        given |= self.others if whole else {}
        return {name: Column.concatenate([each, Column.blank(each.kind, 1)]).take(rows) for name, each in given.items()}

    def new_series(self, roster: Roster, schedule: Schedule) -> tuple[Column, Floats]:
        """The series and the time of its rows within the horizon whose series has no history."""
        if self.tasks is None:
            return Column.blank("text", 0), np.empty(0)
        is_new = find_ids(pd.Index(roster.ids, dtype=object), self.tasks.labels) < 0
        rows = np.flatnonzero(is_new[self.tasks.values])
        if not len(rows):
            return self.tasks.take(rows).compact(), np.empty(0)
        rows = rows[np.lexsort((self._periods[rows], self.tasks.values[rows]))]
        periods, owners = self._periods[rows], self.tasks.values[rows]
        ends = (
            pd.Series(periods).groupby(owners).transform("min").to_numpy() - 1
            if schedule.end is None
            else np.full(len(rows), schedule.end)
        )
        rows = rows[(periods > ends) & (periods <= self._frequency.following(ends, schedule.horizon)[:, -1])]
        return self.tasks.take(rows).compact(), self._frequency.times(self._periods[rows])

    def notes(self, roster: Roster, schedule: Schedule, noun: str) -> Iterator[str]:
        """On its new series, and on the rows that it lacks. Refuses a table that is of no use."""
        is_known = find_ids(pd.Index(roster.ids, dtype=object), self._ids.to_numpy()) >= 0
        if len(unknown := self._ids[~is_known]):
            if not is_known.any():
                raise InputError(
                    f"No row of the future is of a known task. It names {listing(unknown, 3)}, and the model knows "
                    f"{listing(roster.ids, 3)}."
                )
            if alike := [name for name in lookalikes([*unknown, *roster.ids], plain_id) if name in unknown]:
                raise InputError(
                    f"The future names {listing(alike, 3)}, which looks like another id and would count as a further "
                    f"{noun}. Spell each id in one way."
                )
            yield (
                f"The future names {plural(len(unknown), f'new {noun}')}, forecast from the prior alone for the "
                "periods "
                f"that it lists: {listing(unknown, 5)}."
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
    if absent := [name for name in static if len(model.known) and (name not in profiles or profiles[name].varies)]:
        otherwise = " If they are known only afterwards, fit with --past (past= in Python)."
        raise InputError(
            f"The forecast needs the future values of {listing(absent)}, which change within a task. Give them with "
            "--future (future= in Python); an empty cell takes the task's usual value."
            + ("" if set(absent) & set(recipe.roles.columns) else otherwise)
        )
    for name, column in given.items():
        # Where the future leaves a function of the time out, it is known all the same.
        rows = np.arange(len(times)) + len(times) * column.missing
        columns[name] = Column.concatenate([column, columns[name]]).take(rows) if name in columns else column
    columns |= {
        name: model.known.profile_of(tasks.labels, name, kinds[name]).latest.take(tasks.values) for name in static
    }
    time = recipe.roles.time or ""
    columns[time] = Column(kinds[time], times)
    size = recipe.roles.size
    if size and (empty := model.with_usual_values(tasks, columns)[0][size].missing).any():
        raise InputError(f"Task {tasks.decoded()[empty.argmax()]!r} has no {size!r} in a period to come.")
    return columns
