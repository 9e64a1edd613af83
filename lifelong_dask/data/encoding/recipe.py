"""What is fixed about an encoding before anything is learned: the columns, the target and the options."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.records.encoding import Derived, RecipeRecord
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.derived import derive, derived_name, replaces_source
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.encoding.target import distinct_targets, target_classes, usual_family
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.families.positive import Positive
from lifelong_dask.data.families.registry import family_named
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.panel.panel import Panel
from lifelong_dask.data.summary import ColumnSummary, Summary
from lifelong_dask.data.table import Column, Table, spelled

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index)$|^(row ?(names?|number)?|unnamed.*)$)|[a-z]I[Dd]$")
_UNNAMED = re.compile(r"(?i)unnamed:? \d+(\.\d+)?|\.\.\.\d+")
_FEWEST_ROWS_FOR_ID = 20
# How a spreadsheet counts the days from 1980 to 2050.
_SERIALS = (29_000, 55_000)

# Gives `function(table, *arguments)` for each of the tables that hold the rows.
Mapped = Callable[..., list[Any]]


class Recipe(RecipeRecord):
    panel: Panel | None = None

    @property
    def frequency(self) -> Frequency | None:
        return self.panel.frequency if self.panel else None

    @staticmethod
    def of(
        schema: Schema, summary: Summary, mapped: Mapped, features: Sequence[str] | None = None
    ) -> tuple["Recipe", list[str]]:
        """The recipe for a table, with notes on its columns. `features` picks some of them."""
        roles = schema.roles
        names = tuple(schema.features)
        notes: list[str] = []
        if features is not None:
            wanted = (spelled(name, [*names, *filter(None, [roles.time])], "feature") for name in features)
            names = tuple(name for name in dict.fromkeys(wanted) if name != roles.time)
        elif not schema.listed:
            names, notes = without_row_ids(summary, names, mapped)
        names = tuple(name for name in names if name not in roles.past)
        if not roles.time and (dates := [name for name in names if schema.kinds[name] == "date"]):
            notes.append(
                f"Column {dates[0]!r} holds dates, but rows are taken as unordered. If you predict later rows from "
                f"earlier ones, name it with --time (time= in Python): otherwise the reported errors, intervals and "
                "certificates are too optimistic."
            )
        notes += _time_notes(schema, summary)
        target = summary.columns[schema.target]
        distinct = cache(lambda: np.unique(np.concatenate(mapped(distinct_targets, schema.target))))
        classes = target_classes(schema, target, distinct)
        if classes and roles.censored:
            raise InputError("Only a quantity can be censored, and the target holds classes.")
        if unused := [name for name in (*roles.monotone, *dict(roles.slopes)) if name not in names]:
            raise InputError(
                f"The column {unused[0]!r} was given a monotone constraint or a slope, but is not among the features."
            )
        if roles.monotone and len(classes or ()) > 2 and roles.family != "ordinal":
            raise InputError(
                "Classes without an order take no monotone constraint. If they have an order, use the family ordinal."
            )
        dated = roles.time and schema.kinds[roles.time] == "date"
        recipe = Recipe(
            target=schema.target,
            features=names,
            classes=classes,
            roles=roles,
            derived=(Derived(source=roles.time, transform="days"),) if roles.time and dated else (),
            family_name=usual_family(schema, classes, distinct),
        )
        return recipe, notes

    @cached_property
    def family(self) -> Family:
        if self.family_name == Positive.name and self.least_target:
            return Positive(floor=self.least_target)
        return family_named(self.family_name or ("binary" if self.classes else "gaussian"), len(self.classes or ()))

    def changed(self, **changes: Any) -> "Recipe":
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields} | changes)

    @property
    def raw_columns(self) -> tuple[str, ...]:
        return (*self.features, *self.roles.columns, *self.roles.past, self.target)

    @property
    def is_linear(self) -> bool:
        """Whether the design matrix and the target are linear in the raw columns, as cached statistics need."""
        return not (self.derived or self.roles.columns or self.keeps_columns) and self.family.fits_by_least_squares()

    @cached_property
    def inputs(self) -> dict[str, tuple[str, Derived | None]]:
        """By the name of each column that is encoded: its raw column, and how it is derived from that."""
        replaced = {how.source: how for how in self.derived if replaces_source(how)}
        names = [*self.features, self.roles.time] if self.roles.time and self.time_line else self.features
        pairs = [(name, replaced.get(name)) for name in names]
        pairs += [(how.source, how) for how in self.derived if not replaces_source(how)]
        return {derived_name(how) if how else source: (source, how) for source, how in pairs}

    def prepared(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        return {
            name: self.derive(how, columns[raw]) if how else columns[raw] for name, (raw, how) in self.inputs.items()
        }

    def derive(self, derived: Derived, column: Column) -> Column:
        return derive(derived, column, self.panel if derived.source == self.roles.time else None)


def _time_notes(schema: Schema, summary: Summary) -> list[str]:
    name = schema.roles.time
    if name is None or not (values := summary.columns[name].values):
        return []
    first, last = (time_text(value, schema.kinds[name]) for value in (values[0], values[-1]))
    if (code := schema.time_code) and re.fullmatch(r"[-_/]?", re.sub(r"{.*?}", "", code.template)) and code.parts > 1:
        periods = {2: "half-year", 4: "quarter", 13: "one of 13 periods"}.get(code.parts, "ISO week")
        return [f"The digits of the time {name!r} were read as year and {periods}."]
    if schema.digit_dates:
        return [f"The digits of the time {name!r} were read as year, month and perhaps day: from {first} to {last}."]
    if schema.kinds[name] == "number" and _SERIALS[0] < values[0] <= values[-1] < _SERIALS[1]:
        return [
            f"The time {name!r} runs from {first} to {last}, as a spreadsheet's serial numbers of dates do. It is read "
            "as plain numbers, which have no weekdays, months or holidays. If they are dates, save them as dates."
        ]
    return []


def without_row_ids(summary: Summary, names: Sequence[str], mapped: Mapped) -> tuple[tuple[str, ...], list[str]]:
    """The columns that do not look like a row id, and a note on each that does."""
    ids = [name for name in names if _is_row_id(name, summary.columns[name], mapped)]
    notes = [f"Column {name!r} looks like a row id and is left out. List it as a feature to use it." for name in ids]
    return tuple(name for name in names if name not in ids), notes


def _is_row_id(name: str, column: ColumnSummary, mapped: Mapped) -> bool:
    if _UNNAMED.fullmatch(name) and column.values and not any(value % 1 for value in column.values):
        return True
    if not column.unique_in_tasks or column.present < _FEWEST_ROWS_FOR_ID:
        return False
    if column.kind == "text":
        # A summary stops counting at a few hundred labels, and as many products may each recur in every store.
        share = (
            len(column.counts) / column.present
            if column.counts
            else np.divide(*np.sum(mapped(_distinct_and_all, name), axis=0))
        )
        return bool(share > 0.9)
    span = column.values[-1] - column.values[0] + 1
    consecutive = span == column.present and math.isclose(column.deviation**2, (span**2 - 1) / 12)
    return consecutive or bool(_ID_NAME.search(name))


def _distinct_and_all(table: Table, name: str) -> tuple[int, int]:
    found = table.columns[name].bits()[~table.columns[name].missing]
    return len(np.unique(found)), len(found)
