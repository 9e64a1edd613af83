"""From rows as they were given to one row for each series and period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, count_by_task, indices_within, owners_of
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import censored_rows, time_text
from lifelong_dask.data.panel.covariates import respelled_columns, worked_out
from lifelong_dask.data.panel.lives import Lives
from lifelong_dask.data.panel.panel import Panel
from lifelong_dask.data.table import Column, Table

_MOST_FILLED_ROWS = 200_000_000


@dataclass(frozen=True)
class Tidier:
    """Of tables in order of time that are parts of one whole, whose times run from `first` to `last`."""

    recipe: Recipe
    first: float
    last: float

    @property
    def _panel(self) -> Panel:
        assert self.recipe.panel
        return self.recipe.panel

    @property
    def _time(self) -> str:
        return self.recipe.roles.time or ""

    @property
    def changes_rows(self) -> bool:
        roles = self.recipe.roles
        return bool(roles.aggregate or roles.absent == "zero" or self._panel.spellings)

    @property
    def _whole_periods(self) -> Floats:
        """The first and the last that the rows cover from their start to their end."""
        frequency, (early, late) = self._panel.frequency, self._panel.slack
        if not self.recipe.roles.aggregate:
            return np.rint(frequency.periods(np.array([self.first, self.last])))
        periods = frequency.holding(np.array([self.first, self.last]))
        begin, end = frequency.bounds(periods)
        return periods + np.array([int(self.first - begin[0] > early), -int(end[1] - self.last > late)])

    def notes(self, kind: ColumnKind) -> Iterator[str]:
        frequency = self._panel.frequency
        touched = (
            frequency.holding(np.array([self.first, self.last])) if self.recipe.roles.aggregate else self._whole_periods
        )
        for time in frequency.times(np.unique(touched[touched != self._whole_periods])):
            yield f"Left out the period {time_text(time, kind)}, since the rows cover only a part of it."

    def __call__(self, table: Table, since: Floats | None = None) -> Table:
        """`since` has each series' last time before these rows, or −∞."""
        roles, earlier = self.recipe.roles, pd.Series(-np.inf if since is None else since, table.tasks)
        table = replace(table, columns=respelled_columns(table.columns, self._panel.spellings), known_statistics=None)
        table = table.select_rows(table.columns[self._time].values <= self.last)
        if roles.aggregate and len(table):
            table = self._joined(table)
        # The sum of no rows is zero.
        if (roles.absent == "zero" or (roles.aggregate == "sum" and not (roles.absent or roles.trials))) and len(table):
            table = self._with_zeros(table, earlier[table.tasks].to_numpy())
        return table

    def _joined(self, table: Table) -> Table:
        roles, frequency, (first, last) = self.recipe.roles, self._panel.frequency, self._whole_periods
        periods = frequency.holding(table.columns[self._time].values)
        table, periods = table.select_rows(whole := (periods >= first) & (periods <= last)), periods[whole]
        if not len(table):
            return table
        begins = (np.diff(periods, prepend=np.inf) != 0) | (indices_within(table.sizes) == 0)
        groups, lasts = np.cumsum(begins) - 1, np.append(np.flatnonzero(begins)[1:], table.rows) - 1
        weights = table.columns[roles.weight].values if roles.weight in table.columns else np.ones(table.rows)
        columns = {}
        for name, column in table.columns.items():
            if name == roles.censored:
                columns[name] = column.take(np.lexsort((censored_rows(column), groups))[lasts])
            elif name in (self.recipe.target, roles.size) and roles.aggregate == "sum":
                columns[name] = Column("number", np.bincount(groups, column.values * weights))
            else:
                columns[name] = _typical(column, groups, weights)
        columns[self._time] = Column(columns[self._time].kind, frequency.times(periods[lasts]))
        if roles.weight in columns:
            columns[roles.weight] = Column("number", np.ones(len(lasts)))
        return Table(table.tasks, count_by_task(begins, table.starts), columns, table.sources[lasts])

    def _with_zeros(self, table: Table, since: Floats) -> Table:
        """From each series' first row on. A covariate stays as it was, since an empty cell would give the zero away."""
        roles, frequency, times = self.recipe.roles, self._panel.frequency, table.columns[self._time].values
        periods, lasts = np.rint(frequency.periods(times)), table.starts[1:] - 1
        ends = np.full(len(table), self._whole_periods[1])
        if roles.absent != "zero":
            patience = Lives.blank(len(table)).extended(times, table.sizes, frequency).patience(frequency)
            ends = np.where(ends - periods[lasts] > patience, periods[lasts], ends)
        # Each row stands for its own period and the empty ones after it, and a series' first also for those before.
        begins, following = periods.copy(), np.append(periods[1:], 0.0)
        following[lasts] = ends + 1
        known = np.isfinite(since)
        resumed = np.rint(frequency.periods(since[known])) + 1
        begins[table.starts[:-1][known]] = np.minimum(resumed, periods[table.starts[:-1][known]])
        counts = np.maximum(following - begins, periods - begins + 1).astype(np.int64)
        if counts.sum() > _MOST_FILLED_ROWS:
            raise InputError(
                f"With a zero for each period without a row, there would be {counts.sum():,} rows. Check --freq."
            )
        rows, filled = owners_of(counts), np.repeat(begins, counts) + indices_within(counts)
        given = filled == periods[rows]
        kept = given | frequency.is_open(filled)
        rows, filled, given = rows[kept], filled[kept], given[kept]
        columns = {name: column.take(rows) for name, column in table.columns.items()}
        times = np.where(given, times[rows], frequency.times(filled))
        columns[self._time] = Column(columns[self._time].kind, times)
        for name, value in ((self.recipe.target, 0.0), (roles.weight, 1.0), (roles.censored, np.nan)):
            if name in columns:
                added = -1 if columns[name].kind == "text" else value
                columns[name] = replace(columns[name], values=np.where(given, columns[name].values, added))
        for rule in (rule for rule in self._panel.calendar_columns if rule.name in columns):
            columns[rule.name] = worked_out(rule, columns[rule.name].kind, times, frequency)
        return Table(table.tasks, np.bincount(owners_of(table.sizes)[rows]), columns, table.sources[rows])


def _typical(column: Column, groups: np.ndarray, weights: Floats) -> Column:
    """In each group, the mean of numbers. Of anything else, the last value."""
    rows = np.full(groups[-1] + 1, -1)
    rows[groups[~column.missing]] = np.flatnonzero(~column.missing)
    last = Column.concatenate([column, Column.blank(column.kind, 1)]).take(rows)
    if column.kind != "number":
        return last
    # As differences, so that a constant stays exact.
    weights = weights * ~column.missing
    sums = np.bincount(groups, np.nan_to_num(column.values - last.values[groups]) * weights)
    return Column("number", last.values + sums / np.maximum(np.bincount(groups, weights), 1e-300))
