"""The next periods of every task, with no query from the user."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Column, Table, plain_name, spelled
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.forecast.dates import Roster, Schedule, shown_times
from lifelong_dask.predict.forecast.future import FutureTable, covariates_at
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns
from lifelong_dask.predict.totals import Sums, total_keys, totals_frame

# Bounds the states and the rows that one process holds.
_TASKS_AT_ONCE, _ROWS_AT_ONCE = 2_000, 200_000
_CALENDAR = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%YQ{}", "year": "%Y"}
Query = tuple[Model, Column, dict[str, Column]]


@dataclass(frozen=True)
class Forecaster:
    """Its methods forecast the tasks that the model knows, or else those of a `table` of their rows.

    A table's states are made where it lies, used, and dropped, so the methods can be mapped over a store's blocks.
    """

    model: Model
    schedule: Schedule
    future: FutureTable | None = None

    @property
    def _time(self) -> str:
        return self.model.encoding.recipe.roles.time or ""

    @property
    def _calendar(self) -> dict[str, str]:
        """The longer periods that dates can be totalled by, unless a column has that name."""
        taken = set(map(plain_name, (*self.model.form.task_names, *self.model.encoding.kinds)))
        dated = self.model.encoding.kinds[self._time] == "date"
        return {name: form for name, form in _CALENDAR.items() if dated and name not in taken}

    def queries(self, table: Table | None = None) -> Iterator[Query]:
        """Runs of whole tasks in the order of their ids, each with a model that knows just those."""
        roster = Roster.of_model(self.model) if table is None else Roster.of(table, self.model.encoding.recipe)
        for run in roster.runs(min(_TASKS_AT_ONCE, max(_ROWS_AT_ONCE // self.schedule.horizon, 1))):
            tasks, times = self.schedule.dates(roster.take(run))
            if not len(times):
                continue
            run, tasks = run[np.unique(tasks.values)], tasks.compact()
            if table is None:
                model = replace(self.model, known=self.model.known.take(run))
            else:
                model = self.model.observe(checked_table(table.take(run), self.model))
            yield model, tasks, covariates_at(model, tasks, times, self.future.at(tasks, times) if self.future else {})

    def rows(self, table: Table | None, level: float, quantiles: Sequence[float]) -> Iterator[pd.DataFrame]:
        """Frames of whole tasks, with their ids as the index."""
        for model, tasks, columns in self.queries(table):
            added = output_columns(model, model.predict(tasks, columns), level, quantiles)
            if clash := [name for name in added if name in (*model.form.task_names, self._time)]:
                raise InputError(f"The column {clash[0]!r} has the name of one that the forecast adds. Rename it.")
            named = split_ids(tasks.decoded(), model.form.task_names) | {
                self._time: shown_times(columns[self._time], model.form.time_code)
            }
            yield pd.DataFrame(named | added, tasks.decoded())

    def totals(
        self, data: TaskData | None, by: Sequence[str], level: float, quantiles: Sequence[float]
    ) -> pd.DataFrame:
        """By the columns that name a task, the time, and the model's other columns. Times are as the model has them."""
        kinds = self.model.encoding.kinds
        by = list(dict.fromkeys(spelled(name, [*self.model.form.task_names, *kinds, *self._calendar]) for name in by))
        parts = [self._sums(None, by)] if data is None else data.map(self._sums, by)
        frame = totals_frame(self.model, total(itertools.chain(*parts)), by, level, quantiles)
        frame = frame.assign(
            **{name: pd.to_numeric(frame[name]) * 1.0 for name in by if kinds.get(name, "text") != "text"}
        )
        return frame.sort_values(by, kind="stable", ignore_index=True)

    def shown(self, totals: pd.DataFrame) -> pd.DataFrame:
        kinds, frame = self.model.encoding.kinds, totals.copy()
        for name in (name for name in totals if kinds.get(name, "text") != "text"):
            code = self.model.form.time_code if name == self._time else None
            frame[name] = shown_times(Column(kinds[name], totals[name].to_numpy()), code)
        return frame

    def _sums(self, table: Table | None, by: Sequence[str]) -> list[Sums]:
        """One, or none if all of the series have ended."""

        def of_run(model: Model, tasks: Column, columns: dict[str, Column]) -> Sums:
            values = {name: columns[name].decoded() for name in columns} | split_ids(
                tasks.decoded(), model.form.task_names
            )
            for name in self._calendar.keys() & set(by):
                values[name] = _periods_of(columns[self._time].values, self._calendar[name])
            texts = [pa.array(values[name], from_pandas=True).cast(pa.string()) for name in by]
            return Sums.of(model, tasks, columns, total_keys(texts, len(tasks.values)))

        return list(deque(itertools.accumulate(itertools.starmap(of_run, self.queries(table))), maxlen=1))


def _periods_of(times: Floats, form: str) -> np.ndarray:
    indices, distinct = pd.factorize(times)
    return np.array([date.strftime(form).format(date.quarter) for date in pd.to_datetime(distinct, unit="s")], object)[
        indices
    ]
