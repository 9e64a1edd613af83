"""Summaries of raw columns. They add over blocks, and an encoding is learned from them alone."""

import math
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from lifelong_dask.core.limits import MAX_CATEGORIES
from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of
from lifelong_dask.core.records.base import ColumnKind, Record
from lifelong_dask.data.table import Column, Table

# The first rows answer some questions for nearly every column, which saves a pass or a sort.
_SETTLING_ROWS = 256
_STEADY_BITS = 38


class ColumnSummary(Record):
    kind: ColumnKind
    # Counts are sums of weights, where rows have those.
    present: int | float
    # Whole numbers or text that no task holds twice, as a row id would be.
    unique_in_tasks: bool = True
    mean: float = 0.0
    squares: float = 0.0  # around the mean
    # All distinct numbers if there are at most three; otherwise the extremes and one more.
    values: tuple[float, ...] = ()
    # None beyond MAX_CATEGORIES.
    counts: dict[str, int | float] | None = Field(default_factory=dict)

    @staticmethod
    def of(column: Column, owners: Ints) -> "ColumnSummary":
        missing = column.missing
        values = column.values
        if missing.any():
            values, owners = values[~missing], owners[~missing]
        if not len(values):
            return ColumnSummary(kind=column.kind, present=0)
        unique = column.kind != "date" and _unique_in_tasks(values, owners)
        if column.kind == "text":
            tally = np.bincount(values, minlength=len(column.labels))
            used = np.flatnonzero(tally)
            counts: Any = None if len(used) > MAX_CATEGORIES else {column.labels[i]: int(tally[i]) for i in used}
            return ColumnSummary(kind="text", present=len(values), unique_in_tasks=unique, counts=counts)
        low, high = values.min(), values.max()
        deviations = values - low
        mean = low + deviations.mean()
        np.subtract(values, mean, out=deviations)
        return ColumnSummary(
            kind=column.kind,
            present=len(values),
            unique_in_tasks=unique,
            mean=mean,
            squares=np.square(deviations, out=deviations).sum(),
            values=tuple(sorted({low, _first_between(values, low, high), high})),
        )

    def weighted(self, column: Column, weights: Floats) -> "ColumnSummary":
        """The summary of the same column, with each row counted as often as its weight says."""
        if not self.present:
            return self
        values, weights = column.values[~column.missing], weights[~column.missing]
        changes: dict[str, Any] = {"present": float(weights.sum())}
        if column.kind != "text":
            mean = self.mean + np.average(values - self.mean, weights=weights)
            changes |= {"mean": float(mean), "squares": float(weights @ np.square(values - mean))}
        elif self.counts is not None:
            tally = np.bincount(values, weights, len(column.labels))
            changes["counts"] = {column.labels[code]: float(tally[code]) for code in np.flatnonzero(tally)}
        return self.model_copy(update=changes)

    def __add__(self, other: "ColumnSummary") -> "ColumnSummary":
        if not (self.present and other.present):
            return self if self.present else other
        present, gap = self.present + other.present, other.mean - self.mean
        values = sorted({*self.values, *other.values})
        counts = None
        if self.counts is not None and other.counts is not None:
            counts = dict(
                sorted(
                    (name, self.counts.get(name, 0) + other.counts.get(name, 0))
                    for name in {*self.counts, *other.counts}
                )
            )
        return ColumnSummary(
            kind=self.kind,
            present=present,
            unique_in_tasks=self.unique_in_tasks and other.unique_in_tasks,
            mean=self.mean + gap * other.present / present,
            squares=self.squares + other.squares + gap**2 * self.present * other.present / present,
            values=(*values[:2], values[-1]) if len(values) > 3 else tuple(values),
            counts=None if counts is None or len(counts) > MAX_CATEGORIES else counts,
        )

    def rounded(self) -> "ColumnSummary":
        """Without the last bits, which depend on how the rows were cut into blocks."""
        deviation = math.sqrt(self.squares / self.present) if self.present else 0.0
        changes = {"mean": _rounded(self.mean, deviation), "squares": _rounded(self.squares, self.squares)}
        return self.model_copy(update=changes)

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.present) if len(self.values) > 1 else 0.0

    @property
    def extremes(self) -> tuple[float, float]:
        return (self.values[0], self.values[-1]) if self.values else (0.0, 0.0)


def _rounded(value: float, size: float) -> float:
    step = math.ldexp(1.0, math.frexp(size)[1] - _STEADY_BITS)
    return value - math.remainder(value, step) if size and step and math.isfinite(value) else value


def _first_between(values: Floats, low: float, high: float) -> float:
    """The very first value if there is none."""
    for head in (values[:_SETTLING_ROWS], values):
        if (inside := (head > low) & (head < high)).any():
            return head[inside.argmax()]
    return values[0]


def _unique_in_tasks(values: np.ndarray, owners: Ints) -> bool:
    for stop in (_SETTLING_ROWS, len(values)):
        head, tasks = values[:stop], owners[:stop]
        if (head != np.rint(head)).any():
            return False
        same_task = tasks[1:] == tasks[:-1]
        if (same_task & (head[1:] < head[:-1])).any():
            head = np.sort(tasks * len(head) + pd.factorize(head)[0])
        if ((head[1:] == head[:-1]) & same_task).any():
            return False
    return True


class Summary(Record):
    """Of the rows that have a target."""

    tasks: int
    rows: int
    inverse_rows: float
    one_row_tasks: int
    one_value_tasks: int  # whose target never varies
    unlabelled_rows: int
    columns: dict[str, ColumnSummary]

    @staticmethod
    def of(table: Table, target: str) -> "Summary":
        labelled = table.labelled(target)
        owners, first = owners_of(labelled.sizes), labelled.starts[:-1]
        y = labelled.columns[target].values
        varies = np.bincount(owners, y != y[first][owners], len(labelled)) > 0
        return Summary(
            tasks=len(labelled),
            rows=labelled.rows,
            inverse_rows=(1.0 / labelled.sizes).sum(),
            one_row_tasks=int((labelled.sizes == 1).sum()),
            one_value_tasks=int((~varies).sum()),
            unlabelled_rows=table.rows - labelled.rows,
            columns={name: ColumnSummary.of(column, owners) for name, column in labelled.columns.items()},
        )

    def __add__(self, other: "Summary") -> "Summary":
        counts = {name: value + getattr(other, name) for name, value in self if name != "columns"}
        return Summary(**counts, columns={name: c + other.columns[name] for name, c in self.columns.items()})
