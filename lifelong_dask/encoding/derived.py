"""Columns that are computed from raw ones: logarithms, seasons, and the levels of a number with few values."""

import numpy as np
import pandas as pd

from lifelong_dask.data.table import Column
from lifelong_dask.records.encoding import Derived

SECONDS_A_DAY = 86_400.0
_DAYS_A_YEAR = 365.2425
_WEEKDAYS = np.array(["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"], dtype=object)


def replaces_source(derived: Derived) -> bool:
    return derived.transform in ("log", "days")


def derived_name(derived: Derived) -> str:
    source = derived.source
    wave = f"{source}: {derived.transform} of the time of year" + f" × {derived.cycles}" * (derived.cycles > 1)
    names = {
        "log": f"log({source} + {derived.shift:g})" if derived.shift else f"log({source})",
        "days": source,
        "levels": f"{source}: level",
        "weekday": f"{source}: weekday",
    }
    return names.get(derived.transform, wave)


def derive(derived: Derived, column: Column) -> Column:
    values = column.values
    if derived.transform == "log":
        return Column("number", np.log(np.maximum(values, derived.floor) + derived.shift))
    if derived.transform == "days":
        return Column("number", values / SECONDS_A_DAY)
    if derived.transform == "levels":
        codes, levels = pd.factorize(values, sort=True)
        return Column("text", codes.astype(np.int32), np.array([f"{level:.10g}" for level in levels], dtype=object))
    if derived.transform == "weekday":
        codes = np.where(column.missing, -1, np.nan_to_num(values) // SECONDS_A_DAY % 7)
        return Column("text", codes.astype(np.int32), _WEEKDAYS)
    angle = 2 * np.pi * derived.cycles * values / (SECONDS_A_DAY * _DAYS_A_YEAR)
    return Column("number", np.sin(angle) if derived.transform == "sin" else np.cos(angle))
