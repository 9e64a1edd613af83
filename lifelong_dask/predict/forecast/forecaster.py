"""The next periods of every task, with no query from the user."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Column, Table, spelled
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.forecast.dates import checked_horizon, forecast_dates, frequency_of, shown_times
from lifelong_dask.predict.forecast.future import FutureTable
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns
from lifelong_dask.predict.totals import Sums, total_keys, totals_frame

# Bounds the states and the rows that one process holds.
_TASKS_AT_ONCE, _ROWS_AT_ONCE = 2_000, 200_000
Query = tuple[Model, Column, dict[str, Column]]


class Forecaster:
    """Its methods forecast the tasks that the model knows, or else those of a `table` of their rows.

    A table's states are made where it lies, used, and dropped, so the methods can be mapped over a store's blocks.
    """

    def __init__(self, model: Model, horizon: int | None = None, future: FutureTable | None = None) -> None:
        frequency_of(model)
        self.model, self.horizon, self.future = model, checked_horizon(model, horizon), future
        self._time = model.encoding.recipe.roles.time or ""

    def last_times(self, table: Table | None = None) -> pd.Series:
        """By task."""
        if table is not None:
            return pd.Series(
                table.columns[self._time].values[table.starts[1:] - 1], pd.Index(table.tasks, dtype=object)
            )
        if not len(known := self.model.known):
            raise InputError(
                "This prior knows no tasks. Save it with --keep-tasks, or give their rows with --history (in Python, "
                "to observe)."
            )
        return pd.Series(known.states.latest, known.ids)

    def notes(self, latest: pd.Series) -> Iterator[str]:
        """Given all tasks' last times: on the future's rows of no known task, and on the rows that it lacks."""
        if self.future is None:
            return
        if unknown := self.future.unknown_tasks(latest.index, latest.to_numpy()):
            yield (
                f"The future names {plural(len(unknown), self.model.form.noun)} that the model does not know, whose "
                f"rows are not used: {listing(unknown, 5)}."
            )
        names = [name for name in self.future.columns if name != self._time]
        absent = sum(
            int((self.future.rows(*self._dates(latest.iloc[run])) < 0).sum()) for run in self._runs(latest.index)
        )
        if absent and names:
            yield (
                f"The future has no row for {plural(absent, 'row')} of the forecast. They get the usual values of "
                f"{listing(names)}, or are treated as empty cells were in training."
            )

    def _runs(self, ids: pd.Index) -> list[Ints]:
        count = max(-(-len(ids) * self.horizon // _ROWS_AT_ONCE), -(-len(ids) // _TASKS_AT_ONCE))
        return np.array_split(np.argsort(ids.to_numpy()), count)

    def _dates(self, latest: pd.Series) -> tuple[Column, Floats]:
        owners, times = forecast_dates(self.model, latest.to_numpy(), self.horizon)
        return Column("text", owners, latest.index.to_numpy()), times

    def queries(self, table: Table | None = None) -> Iterator[Query]:
        """Runs of whole tasks in the order of their ids, each with a model that knows just those."""
        latest = self.last_times(table)
        for run in self._runs(latest.index):
            if table is None:
                model = replace(self.model, known=self.model.known.take(run))
            else:
                model = self.model.observe(checked_table(table.take(run), self.model))
            tasks, times = self._dates(latest.iloc[run])
            yield model, tasks, self._covariates(model, tasks, times)

    def _covariates(self, model: Model, tasks: Column, times: Floats) -> dict[str, Column]:
        profiles, given = model.known.profiles, self.future.columns if self.future else {}
        needed = [name for name in model.profiled if name not in given]
        if absent := [name for name in needed if name not in profiles or profiles[name].varies]:
            raise InputError(
                f"The forecast needs the future values of {listing(absent)}, which change within a task. Give them "
                "with --future (future= in Python); an empty cell takes the task's usual value. Or fit without them."
            )
        columns = {name: profiles[name].latest.take(tasks.values) for name in needed}
        if self.future:
            rows = self.future.rows(tasks, times)
            columns |= {
                name: Column.concatenate([each, Column.blank(each.kind, 1)]).take(rows) for name, each in given.items()
            }
        columns[self._time] = Column(model.encoding.kinds[self._time], times)
        exposure = model.encoding.recipe.roles.exposure
        if exposure and (empty := model.with_usual_values(tasks, columns)[0][exposure].missing).any():
            raise InputError(f"Task {tasks.decoded()[empty.argmax()]!r} has no {exposure!r} in a period to come.")
        return columns

    def rows(self, table: Table | None, level: float, quantiles: Sequence[float]) -> Iterator[pd.DataFrame]:
        """Frames of whole tasks, with their ids as the index."""
        for model, tasks, columns in self.queries(table):
            added = output_columns(model, model.predict(tasks, columns), level, quantiles)
            if clash := [name for name in added if name in (*model.form.task_names, self._time)]:
                raise InputError(f"The column {clash[0]!r} has the name of one that the forecast adds. Rename it.")
            named = split_ids(tasks.decoded(), model.form.task_names) | {self._time: shown_times(columns[self._time])}
            yield pd.DataFrame(named | added, tasks.decoded())

    def totals(
        self, data: TaskData | None, by: Sequence[str], level: float, quantiles: Sequence[float]
    ) -> pd.DataFrame:
        """By the columns that name a task, the time, and the model's other columns."""
        kinds = self.model.encoding.kinds
        by = list(dict.fromkeys(spelled(name, [*self.model.form.task_names, *kinds]) for name in by))
        sums = self._sums(None, by) if data is None else total(data.map(self._sums, by))
        frame = totals_frame(self.model, sums, by, level, quantiles)
        for name in (name for name in by if kinds.get(name, "text") != "text"):
            frame[name] = shown_times(Column(kinds[name], pd.to_numeric(frame[name]).to_numpy(np.float64)))
        return frame.sort_values(by, kind="stable", ignore_index=True)

    def _sums(self, table: Table | None, by: Sequence[str]) -> Sums:
        def of_run(model: Model, tasks: Column, columns: dict[str, Column]) -> Sums:
            values = {name: columns[name].decoded() for name in columns} | split_ids(
                tasks.decoded(), model.form.task_names
            )
            texts = [pa.array(values[name], from_pandas=True).cast(pa.string()) for name in by]
            return Sums.of(model, tasks, columns, total_keys(texts, len(tasks.values)))

        return total(itertools.starmap(of_run, self.queries(table)))
