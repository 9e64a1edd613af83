"""What the columns with a role must hold, and which rows count."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.schema import Holidays, Roles, Schema
from lifelong_dask.data.families.count import Count
from lifelong_dask.data.families.registry import FAMILIES, family_named
from lifelong_dask.data.panel.target_range import clipped
from lifelong_dask.data.table import Column, Table, plain_name, spelled

_FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "0": 0.0}


def check_values(columns: Mapping[str, Column], target: str, roles: Roles, where: Callable[[str, int], str]) -> None:
    """`where` words the place of a column's row. Columns that are absent, as a query's target is, are passed over."""

    def refuse(name: str, faults: Mask, cause: str) -> None:
        if faults.any():
            row = int(faults.argmax())
            raise InputError(f"{where(name, row)}: {cause.format(value=columns[name].values[row])}")

    # A row without a target is left out, so it needs nothing else.
    used = ~columns[target].missing if target in columns else True
    for role, name in (
        ("time", roles.time),
        ("exposure", roles.exposure),
        ("number of trials", roles.trials),
        ("weight", roles.weight),
    ):
        if name and name in columns:
            refuse(name, columns[name].missing & used, f"the {role} is empty. Fill it in, or remove the row.")
    if roles.exposure and roles.exposure in columns:
        refuse(roles.exposure, columns[roles.exposure].values <= 0, "an exposure must be above zero, not {value:g}.")
    if roles.trials and roles.trials in columns:
        trials = columns[roles.trials].values
        refuse(roles.trials, (trials < 1) | (trials % 1 > 0), "trials are a whole number from 1 up, not {value:g}.")
        if target in columns and columns[target].kind == "number":
            y = columns[target].values
            cause = "successes are a whole number from 0 to the row's trials, not {value:g}."
            refuse(target, (y < 0) | (y > trials) | (y % 1 > 0), cause)
    if roles.weight and roles.weight in columns:
        refuse(roles.weight, columns[roles.weight].values < 0, "a weight cannot be negative, as {value:g} is.")
    if roles.censored and roles.censored in columns:
        refuse(
            roles.censored,
            ~np.isin(_flags(columns[roles.censored]), (0, 1)),
            "it must be true or false, yes or no, 1 or 0.",
        )
    if roles.exposure and not roles.family and target in columns and columns[target].kind == "number":
        refuse(
            target,
            columns[target].values < 0,
            f"with an exposure the family is count, in which the target must be {Count.requirement}, not {{value:g}}.",
        )
    if roles.range and target in columns:
        y = columns[target].values
        refuse(target, used & (y != clipped(y, roles.range)), "{value:g} lies outside the range that was given.")
    if roles.family and target in columns and columns[target].kind == "number":
        family = family_named(roles.family, 2)
        cause = f"in the family {family.name} the target must be {family.requirement}, not {{value:g}}."
        refuse(target, used & ~family.allows(columns[target].values), cause)


def censored_rows(column: Column) -> Mask:
    """An empty cell is no limit."""
    return _flags(column) == 1


def _flags(column: Column) -> Floats:
    """1 for true and 0 for false. Anything else is neither."""
    if column.kind != "text":
        return np.nan_to_num(column.values)
    return np.array([*(_FLAGS.get(label.lower(), np.nan) for label in column.labels), 0.0])[column.values]


def usable_rows(table: Table, target: str, roles: Roles) -> Table:
    """The rows that have a target and a weight above zero, in order of time."""
    table = table.labelled(target)
    check_values(table.columns, target, roles, lambda name, row: f"Column {name!r}, {row_of_task(table, row)}")
    if roles.weight in table.columns:
        table = table.select_rows(table.columns[roles.weight].values > 0)
    return table.in_order_of(roles.time) if roles.time else table


def row_of_task(table: Table, row: int) -> str:
    return f"a row of task {table.tasks[np.searchsorted(table.starts, row, side='right') - 1]!r}"


def time_text(value: float, kind: ColumnKind) -> str:
    return str(pd.Timestamp(value, unit="s")).removesuffix(" 00:00:00") if kind == "date" else f"{value:.10g}"


def assigned_roles(schema: Schema, options: ColumnOptions, holidays: Holidays | None) -> Schema:
    """The schema with the roles that the options name. The others stay as they were."""
    given: dict[str, Any] = {name: getattr(options, name) for name in Roles.model_fields if getattr(options, name)}
    given |= {"holidays": holidays} if holidays else {}
    known = list(schema.kinds)
    for role in given.keys() & {"time", "exposure", "trials", "weight", "censored"}:
        given[role] = spelled(given[role], known)
    if options.slopes:
        if bare := [pair for pair in options.slopes if ":" not in pair]:
            raise InputError(f"A slope names a column and a grouping, as in price:brand, and not {bare[0]!r}.")
        given["slopes"] = tuple(tuple(spelled(name, known) for name in pair.rsplit(":", 1)) for pair in options.slopes)
        given["groups"] = (*(options.groups or schema.roles.groups), *options.groupings)
    for role in given.keys() & {"groups", "increasing", "decreasing", "past"}:
        given[role] = tuple(spelled(name, known) for name in given[role])
    if options.slopes:
        given["groups"] = tuple(dict.fromkeys(given["groups"]))
    roles = schema.roles.model_copy(update=given)
    if both := set(roles.increasing) & set(roles.decreasing):
        raise InputError(f"The column {min(both)!r} cannot be both increasing and decreasing.")
    for name in (*roles.monotone, *dict(roles.slopes)):
        if schema.kinds[name] != "number" or name in (schema.target, *roles.columns):
            raise InputError(
                f"A monotone constraint or a slope is for a feature that holds numbers, and {name!r} is none."
            )
    named = [schema.target, *roles.columns, *roles.past]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"The column {twice[0]!r} was given two roles. It can have one.")
    for role in ("time", "exposure", "trials", "weight"):
        kinds = ("number", "date") if role == "time" else ("number",)
        if (name := getattr(roles, role)) and schema.kinds[name] not in kinds:
            raise InputError(f"The {role} {name!r} must hold {' or '.join(f'{kind}s' for kind in kinds)}.")
    for role in ("horizon", "season", "freq", "aggregate", "absent", "past"):
        if getattr(roles, role) and not roles.time:
            raise InputError(f"--{role} is about periods of time, so it needs --time (time= in Python).")
    quantity = next((role for role in ("aggregate", "absent", "range", "trials") if getattr(roles, role)), None)
    if quantity and (schema.kinds[schema.target] != "number" or options.kind == "classification"):
        raise InputError(f"--{quantity} is for a quantity, and the target {schema.target!r} holds classes.")
    if roles.trials and (roles.aggregate == "mean" or roles.absent == "zero"):
        raise InputError("With --trials, rows can only be summed, and a period without one is unknown.")
    low, high = roles.range or (None, None)
    if low is not None and high is not None and low >= high:
        raise InputError("--range gives the lowest value and then the highest.")
    if roles.holidays and schema.kinds.get(roles.time or "") != "date":
        raise InputError("Holidays need a --time (time= in Python) that holds dates.")
    if roles.family and options.kind not in (None, FAMILIES[roles.family].kind):
        raise InputError(f"The family {roles.family} is not for {options.kind}.")
    key = tuple(
        spelled(name, known)
        for name in options.key
        if plain_name(name) not in map(plain_name, (schema.task or "", *schema.task_parts))
    )
    if schema.target in key:
        raise InputError(f"The target {schema.target!r} cannot be part of the key.")
    kind = (
        FAMILIES[options.family].kind if options.family else "regression" if quantity else options.kind or schema.kind
    )
    return schema.model_copy(update={"roles": roles, "key": key or schema.key, "kind": kind})
