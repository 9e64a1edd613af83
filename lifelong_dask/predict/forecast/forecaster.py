"""The next periods of every task, with no query from the user."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.prior import Form
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Column, Table, plain_name, spelled
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.forecast.dates import Roster, Schedule, shown_times
from lifelong_dask.predict.forecast.future import FutureTable, covariates_at
from lifelong_dask.predict.forecast.gains import check_comparable
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns
from lifelong_dask.predict.totals import Sums, total_keys, totals_frame

# Bounds the states and the rows that one process holds.
_TASKS_AT_ONCE, _ROWS_AT_ONCE, _COMPARED_AT_ONCE = 2_000, 200_000, 4_000
_CALENDAR = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%YQ{}", "year": "%Y"}
Query = tuple[Model, Column, dict[str, Column]]


class Plan(NamedTuple):
    schedule: Schedule
    future: FutureTable | None = None
    compared: FutureTable | None = None
    # The series and the times of the rows whose series only the future names.
    new: tuple[Column, Floats] | None = None

    def columns_to_total(self, names: Sequence[str], encoding: Encoding, form: Form) -> list[str]:
        """As they are spelled. Dates can be totalled by longer periods too."""
        known = [*form.task_names, *encoding.kinds, *(self.future.others if self.future else ())]
        if encoding.kinds[encoding.recipe.roles.time or ""] == "date":
            known += [name for name in _CALENDAR if name not in map(plain_name, known)]
        return list(dict.fromkeys(spelled(name, known) for name in names))


@dataclass(frozen=True)
class Forecaster:
    """Its methods forecast the tasks that the model knows, or else those of a `table` of their rows.

    A table's states are made where it lies, used, and dropped, so the methods can be mapped over a store's blocks.
    """

    model: Model
    plan: Plan

    def __post_init__(self) -> None:
        if self.plan.compared:
            check_comparable(self.model)

    @property
    def schedule(self) -> Schedule:
        return self.plan.schedule

    @property
    def _time(self) -> str:
        return self.model.encoding.recipe.roles.time or ""

    def queries(self, table: Table | None = None) -> Iterator[Query]:
        """Runs of whole tasks in the order of their ids, each with a model that knows just those."""
        most_rows = _COMPARED_AT_ONCE if self.plan.compared else _ROWS_AT_ONCE
        roster = Roster.of_model(self.model) if table is None else Roster.of(table, self.model.encoding.recipe)
        for run in roster.runs(min(_TASKS_AT_ONCE, max(most_rows // self.schedule.horizon, 1))):
            tasks, times = self.schedule.dates(roster.take(run))
            if not len(times):
                continue
            run, tasks = run[np.unique(tasks.values)], tasks.compact()
            if table is None:
                model = replace(self.model, known=self.model.known.take(run))
            else:
                model = self.model.observe(checked_table(table.take(run), self.model))
            yield model, tasks, _covariates(model, tasks, times, self.plan.future)

    def new_queries(self) -> Iterator[Query]:
        """Of the series that only the future names."""
        if self.plan.new:
            yield self.model, self.plan.new[0], _covariates(self.model, *self.plan.new, self.plan.future)

    def _sums_of(self, query: Query, keys: Column) -> Sums:
        (model, tasks, columns), compared = query, self.plan.compared
        other = _covariates(model, tasks, columns[self._time].values, compared) if compared else None
        return Sums.of(model, tasks, columns, keys, other)

    def _planned(self, tasks: Column, times: Floats) -> dict[str, Column]:
        return self.plan.future.at(tasks, times, whole=True) if self.plan.future else {}

    def rows(
        self, queries: Iterable[Query], level: float, quantiles: Sequence[float], with_plan: bool = False
    ) -> Iterator[pd.DataFrame]:
        """Frames of whole tasks, with their ids as the index. The future's own columns come last."""
        for model, tasks, columns in queries:
            added, time = output_columns(model, model.predict(tasks, columns), level, quantiles), columns[self._time]
            if self.plan.compared:
                each_row = Column("text", rows := np.arange(len(time.values)), rows.astype(object))
                added |= self._sums_of((model, tasks, columns), each_row).differences(level)
            if clash := [name for name in added if name in (*model.form.task_names, self._time)]:
                raise InputError(f"The column {clash[0]!r} has the name of one that the forecast adds. Rename it.")
            named = split_ids(tasks.decoded(), model.form.task_names) | {
                self._time: shown_times(time, model.form.time_code)
            }
            for name, column in self._planned(tasks, time.values).items() if with_plan else ():
                values = shown_times(column) if column.kind == "date" else column.decoded()
                added[f"plan_{name}" if name in added or name in ("lower", "upper") else name] = values
            yield pd.DataFrame(named | added, tasks.decoded())

    def totals(
        self, data: TaskData | None, by: Sequence[str], level: float, quantiles: Sequence[float]
    ) -> pd.DataFrame:
        """By any column of the task, the model or the future. Times are as the model has them."""
        kinds = self.model.encoding.kinds
        by = self.plan.columns_to_total(by, self.model.encoding, self.model.form)
        parts = [self._sums(None, by)] if data is None else data.map(self._sums, by)
        parts.append(self._summed(self.new_queries(), by))
        frame = totals_frame(self.model, total(itertools.chain(*parts)), by, level, quantiles)
        frame = frame.assign(
            **{name: pd.to_numeric(frame[name]) * 1.0 for name in by if kinds.get(name, "text") != "text"}
        )
        return frame.sort_values(by, kind="stable", ignore_index=True)

    def totals_by_task(self, level: float) -> pd.DataFrame:
        """With the tasks' ids as the index."""
        sums = total(self._sums_of(query, query[1]) for query in itertools.chain(self.queries(), self.new_queries()))
        return sums.frame(self.model, pd.DataFrame(index=sums.keys), level).set_axis(sums.keys)

    def shown(self, totals: pd.DataFrame) -> pd.DataFrame:
        kinds, frame = self.model.encoding.kinds, totals.copy()
        for name in (name for name in totals if kinds.get(name, "text") != "text"):
            code = self.model.form.time_code if name == self._time else None
            frame[name] = shown_times(Column(kinds[name], totals[name].to_numpy()), code)
        return frame

    def _sums(self, table: Table | None, by: Sequence[str]) -> list[Sums]:
        return self._summed(self.queries(table), by)

    def _summed(self, queries: Iterable[Query], by: Sequence[str]) -> list[Sums]:
        """One, or none if there are no rows."""

        def of_run(query: Query) -> Sums:
            model, tasks, columns = query
            times = columns[self._time].values
            values = {
                name: column.decoded() for name, column in (self._planned(tasks, times) | columns).items() if name in by
            }
            values |= split_ids(tasks.decoded(), model.form.task_names)
            values |= {name: _periods_of(times, _CALENDAR[name]) for name in by if name not in values}
            texts = [pa.array(values[name], from_pandas=True).cast(pa.string()) for name in by]
            return self._sums_of(query, total_keys(texts, len(times)))

        return list(deque(itertools.accumulate(map(of_run, queries)), maxlen=1))


def _periods_of(times: Floats, form: str) -> np.ndarray:
    indices, distinct = pd.factorize(times)
    return np.array([date.strftime(form).format(date.quarter) for date in pd.to_datetime(distinct, unit="s")], object)[
        indices
    ]


def _covariates(model: Model, tasks: Column, times: Floats, future: FutureTable | None) -> dict[str, Column]:
    return covariates_at(model, tasks, times, future.at(tasks, times) if future else {})
