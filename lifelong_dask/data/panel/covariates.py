"""The roles of a panel's columns: static, a function of the time, or varying. One that varies is known or past."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.panel import CalendarColumn
from lifelong_dask.data.encoding.spelling import lookalikes, plain_value
from lifelong_dask.data.panel.frequency import DAY, WEEK, YEAR, Frequency
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Table

# What series share is measured for so many static columns.
_MOST_CATEGORIES = 8
# Keys that come round again, each with the time that it takes.
_CYCLIC = {
    "hour": DAY,
    "minute": DAY,
    "weekday": WEEK,
    "quarter": YEAR,
    "month": YEAR,
    "day": YEAR / 12,
    "week": YEAR,
    "day_of_year": YEAR,
}
# "year+9" is a fiscal year that begins nine months before January.
_RISING = ("year", "iso_year", *(f"year+{months}" for months in range(1, 12)), "periods", "time")
_NAMES = ("%B", "%b", "%A", "%a", "%m", "%H", "Q{quarter}", "{quarter}", "{month}")
# A table of values is trusted once each of its keys has come round so often.
_FEWEST_TURNS = {DAY: 4, WEEK: 4, YEAR / 12: 4, YEAR: 2}


def varying_columns(table: Table, names: Iterable[str]) -> set[str]:
    """Those that have two values in some series. An empty cell is none."""
    return {name for name in names if _varies(table.columns[name], owners_of(table.sizes))}


def static_categories(table: Table, names: Sequence[str]) -> list[str]:
    """Those that put the series into a few sets, by text or by a numeric code."""
    static = [name for name in names if name not in varying_columns(table, [name])]
    levels = {name: len(np.unique(table.columns[name].bits()[table.starts[:-1]])) for name in static}
    return [name for name in static if 1 < levels[name] <= len(table) / 2][:_MOST_CATEGORIES]


def _varies(column: Column, owners: np.ndarray) -> bool:
    values, owners = column.values[~column.missing], owners[~column.missing]
    return bool(((values[1:] != values[:-1]) & (owners[1:] == owners[:-1])).any())


def static_spellings(sample: Table, summary: Summary, names: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Of the columns that would be static but for labels that look alike. The commonest of those was meant."""
    for name in names:
        counts = summary.columns[name].counts or {}
        alike = sorted(lookalikes(counts), key=lambda label: (counts[label], label))
        meant = {plain_value(label): label for label in alike}
        slips = [(name, label, meant[plain_value(label)]) for label in alike if meant[plain_value(label)] != label]
        if slips and not _varies(respelled_columns(sample.columns, slips)[name], owners_of(sample.sizes)):
            yield from slips


def respelled_columns(columns: Mapping[str, Column], spellings: Iterable[tuple[str, str, str]]) -> dict[str, Column]:
    found = dict(columns)
    for name, slip, meant in (each for each in spellings if each[0] in columns):
        labels = [meant if label == slip else label for label in found[name].labels]
        found[name] = found[name].relabelled(pa.array(labels, pa.large_string()))
    return found


def _key(key: str, times: Floats, frequency: Frequency) -> np.ndarray:
    if key in ("periods", "time"):
        return frequency.periods(times) if key == "periods" else times
    dates = pd.to_datetime(times, unit="s")
    if key in _NAMES:
        return np.array([date.strftime(key).format(quarter=date.quarter, month=date.month) for date in dates], object)
    if key in ("week", "iso_year"):
        return dates.isocalendar()[key.removeprefix("iso_")].to_numpy(np.float64)
    name, _, months = key.partition("+")
    return np.asarray(
        dates.year + (dates.month + int(months) > 12)
        if months
        else getattr(dates, name.replace("weekday", "day_of_week")),
        np.float64,
    )


def calendar_columns(sample: Table, names: Iterable[str], time: str, frequency: Frequency) -> Iterator[CalendarColumn]:
    times, indices = np.unique(sample.columns[time].values, return_inverse=True)
    dated = sample.columns[time].kind == "date"
    for name in sorted(varying_columns(sample, names)):
        column, rows = sample.columns[name], np.empty(len(times), dtype=np.int64)
        rows[indices] = np.arange(len(indices))
        if not column.missing.any() and (column.values[rows][indices] == column.values).all():
            yield from itertools.islice(_rules(name, column.take(rows), times, frequency, dated), 1)


def _rules(name: str, column: Column, times: Floats, frequency: Frequency, dated: bool) -> Iterator[CalendarColumn]:
    """Those that give the column's value at each of the times."""
    values = column.decoded()
    for key in _NAMES if dated and column.kind == "text" else ():
        if all(_key(key, times[part], frequency).tolist() == values[part].tolist() for part in (slice(3), slice(None))):
            yield CalendarColumn(name=name, key=key)
    for key in () if column.kind == "text" else (*_CYCLIC, *_RISING) if dated else ("periods",):
        keys = _key(key, times, frequency)
        low, high = keys.argmin(), keys.argmax()
        slope = (values[high] - values[low]) / ((keys[high] - keys[low]) or np.inf)
        intercept = values[low] - slope * keys[low]
        # Any two values lie on a line, so with no more the column must be the key itself.
        shown = len(np.unique(keys)) > 2 or (slope == 1 and abs(intercept) <= 1)
        if shown and np.allclose(slope * keys + intercept, values, rtol=1e-9, atol=1e-9):
            yield CalendarColumn(name=name, key=key, slope=slope, intercept=intercept)
    for key, length in _CYCLIC.items() if dated and column.kind != "date" else ():
        frame = pd.DataFrame({"value": values, "turn": times // length}).groupby(_key(key, times, frequency))
        distinct = frame.nunique()
        if (
            (distinct["value"] == 1).all()
            and (distinct["turn"] >= _FEWEST_TURNS[length]).all()
            and np.ptp(times) > 1.5 * length
        ):
            yield CalendarColumn(name=name, key=key, table=tuple(frame["value"].first().items()))


def worked_out(rule: CalendarColumn, kind: ColumnKind, times: Floats, frequency: Frequency) -> Column:
    distinct, indices = np.unique(times, return_inverse=True)
    values = _key(rule.key, distinct, frequency)
    if rule.table:
        values = np.array(list(map(dict(rule.table).get, values)), dtype=object if kind == "text" else np.float64)
    elif kind != "text":
        values = rule.slope * values + rule.intercept
    return (Column.of_text(pa.array(values, pa.large_string())) if kind == "text" else Column(kind, values)).take(
        indices
    )
