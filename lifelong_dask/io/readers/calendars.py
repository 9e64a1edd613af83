"""The holidays that a user names: by a country's code, or in a table of dates and names."""

from pathlib import Path
from typing import Any

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.holiday_calendars import calendar_of
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.records.schema import Holidays
from lifelong_dask.data.panel.frequency import DAY
from lifelong_dask.io.readers.formats import FilePart, frame_sheet
from lifelong_dask.io.readers.parsing import Reading, infer_kind
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.readers.sheet import Sheet

_UNNAMED = "holiday"


def read_holidays(given: Any, date_order: Any = None) -> Holidays:
    """`given` is a code, a path or a data frame. A file wins over a code of the same name."""
    if isinstance(given, Holidays):
        return given
    options = FormatOptions(date_order=date_order)
    if not isinstance(given, str | Path):
        return _of_sheets([frame_sheet(given, "holidays")], options)
    if path_of(given).is_file():
        return _of_sheets(list(FilePart.whole(path_of(given)).sheets((), options)), options)
    calendar_of(str(given), range(2000, 2001))
    return Holidays(code=str(given).upper())


def _of_sheets(sheets: list[Sheet], options: FormatOptions) -> Holidays:
    days: set[tuple[int, str]] = set()
    for sheet in sheets:
        readings = [Reading(sheet, name, options) for name in sheet.names]
        dated = [reading for reading in readings if infer_kind([reading.tally()]) == "date"]
        if len(dated) != 1 or len(readings) > 2:
            raise InputError(f"{sheet.file} must have a header, one column of dates, and at most one more with names.")
        dates = dated[0].values("date", set(), local=True).values
        names = next((reading.labels().decoded() for reading in readings if reading not in dated), [None] * len(dates))
        days |= {
            (int(date // DAY), name or _UNNAMED) for date, name in zip(dates, names, strict=True) if not np.isnan(date)
        }
    return Holidays(days=tuple(sorted(days)))
