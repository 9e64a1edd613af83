"""Forecasts for the tasks of a data set. Each block's states are made where it lies, used, and dropped."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.numerics.arrays import Floats, Texts
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Table
from lifelong_dask.models.states import States
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.forecast.series import Future, check_future, forecast, forecast_sums, totals_of_sums
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.totals import Sums

# Bound the states that a worker holds, and the rows that are put in order here.
_TASKS_AT_ONCE = 2_000
_ROWS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Forecaster:
    """The model knows no tasks. All that it knows of one is its rows in the data."""

    model: Model
    horizon: int
    future: Future | None

    def check_future(self, data: TaskData) -> list[str]:
        if self.future is None:
            return []
        ids, latest = map(np.concatenate, zip(*data.map(self._last_times), strict=True))
        roster = KnownTasks(pd.Index(ids, dtype=object), States(np.empty((len(ids), 0)), np.ones(len(ids)), latest))
        return list(check_future(replace(self.model, known=roster), self.horizon, self.future))

    def totals(self, data: TaskData, by: Sequence[str], level: float, quantiles: Sequence[float]) -> pd.DataFrame:
        return totals_of_sums(self.model, total(data.map(self._sums, by)), by, level, quantiles)

    def rows(self, data: TaskData, folder: str, level: float, quantiles: Sequence[float]) -> Iterator[pd.DataFrame]:
        """In the order of the tasks' ids. Until then they wait in a folder that the workers can see."""
        parts = [part for parts in data.map(self._save_rows, folder, level, quantiles) for part in parts]
        ordered = np.sort(np.concatenate([part.ids for part in parts]))
        step = max(_ROWS_AT_ONCE // self.horizon, 1)
        for ids in (ordered[first : first + step] for first in range(0, len(ordered), step)):
            found, tables = zip(*(part.between(ids[0], ids[-1], self.horizon) for part in parts), strict=True)
            order = np.argsort(np.concatenate(found), kind="stable")[:, None] * self.horizon + np.arange(self.horizon)
            yield pa.concat_tables(tables, promote_options="permissive").take(order.ravel()).to_pandas()

    def _last_times(self, table: Table) -> tuple[Texts, Floats]:
        return table.tasks, table.columns[self.model.encoding.recipe.roles.time or ""].values[table.starts[1:] - 1]

    def _knowing(self, table: Table) -> Iterator[Model]:
        """Some of the tasks at a time, in the order of their ids."""
        table = checked_table(table, self.model)
        order = np.argsort(table.tasks)
        for tasks in np.array_split(order, -(-len(order) // _TASKS_AT_ONCE)):
            yield self.model.observe(table.take(tasks))

    def _sums(self, table: Table, by: Sequence[str]) -> Sums:
        return total(forecast_sums(model, self.horizon, self.future, by) for model in self._knowing(table))

    def _save_rows(self, table: Table, folder: str, level: float, quantiles: Sequence[float]) -> list["_Part"]:
        parts = []
        for model in self._knowing(table):
            frame = pd.concat(forecast(model, self.horizon, self.future, level, quantiles), ignore_index=True)
            rows = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            parts.append(_Part(model.known.ids.to_numpy(), f"{folder}/{uuid.uuid4().hex}.arrow"))
            with pa.ipc.new_file(parts[-1].path, rows.schema) as file:
                file.write(rows)
        return parts


@dataclass(frozen=True)
class _Part:
    """A file of forecasts, and its tasks' ids in rising order."""

    ids: Texts
    path: str

    def between(self, lowest: str, highest: str, horizon: int) -> tuple[Texts, pa.Table]:
        first, last = np.searchsorted(self.ids, lowest), np.searchsorted(self.ids, highest, side="right")
        with pa.memory_map(self.path) as file:
            rows = pa.ipc.open_file(file).read_all()
        return self.ids[first:last], rows.slice(first * horizon, (last - first) * horizon)
