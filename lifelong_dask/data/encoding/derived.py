"""Columns that are computed from raw ones: logarithms, seasons, and the levels of a number with few values."""

import numpy as np
import pandas as pd

from lifelong_dask.core.records.encoding import Derived
from lifelong_dask.data.panel.frequency import DAY, HOUR, YEAR
from lifelong_dask.data.panel.holidays import holiday_column
from lifelong_dask.data.panel.panel import Panel
from lifelong_dask.data.table import Column

# From the first day of 1970.
WEEKDAYS = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday".split()  # noqa: SIM905
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905


def replaces_source(derived: Derived) -> bool:
    return derived.transform in ("log", "days")


def derived_name(derived: Derived) -> str:
    source, season = derived.source, f"position in a season of {derived.season:g}" if derived.season else "time of year"
    harmonic = f" × {derived.harmonic}" if derived.harmonic > 1 else ""
    names = {
        "log": f"log({source} + {derived.shift:g})" if derived.shift else f"log({source})",
        "days": source,
        "levels": f"{source}: level",
        **{name: f"{source}: {name}" for name in ("weekday", "month", "hour", "holiday")},
        "position": f"{source}: {season}",
    }
    return names.get(derived.transform, f"{source}: {derived.transform} of the {season}{harmonic}")


def derive(derived: Derived, column: Column, panel: Panel | None) -> Column:
    """The panel is that of the column, if it is the time."""
    values, frequency = column.values, panel.frequency if panel else None
    if derived.transform == "log":
        return Column("number", np.log(np.maximum(values, derived.floor) + derived.shift))
    if derived.transform == "days":
        return Column("number", values / DAY)
    if derived.transform == "levels":
        codes, levels = pd.factorize(values, sort=True)
        return Column("text", codes.astype(np.int32), np.array([f"{level:.10g}" for level in levels], dtype=object))
    values = frequency.on_grid(values) if frequency else values
    if derived.transform in ("sin", "cos"):
        turns = frequency.periods(values) / derived.season if frequency and derived.season else values / YEAR
        return Column("number", getattr(np, derived.transform)(2 * np.pi * derived.harmonic * turns))
    known = np.nan_to_num(values)
    if derived.transform == "holiday":
        assert panel and panel.holidays
        return holiday_column(panel.holidays, known, panel.frequency)
    if derived.transform == "position":
        assert frequency and derived.season
        codes, labels = np.rint(frequency.periods(known) - 1), [str(index + 1) for index in range(int(derived.season))]
    elif derived.transform == "month":
        codes, labels = known.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64), MONTHS
    elif derived.transform == "hour":
        codes, labels = known // HOUR, [f"{hour:02}" for hour in range(24)]
    else:
        codes, labels = known // DAY, WEEKDAYS
    return Column(
        "text", np.where(column.missing, -1, codes % len(labels)).astype(np.int32), np.array(labels, dtype=object)
    )
