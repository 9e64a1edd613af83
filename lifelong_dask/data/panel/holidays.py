"""Holidays and the periods around them, as a category of each row's time. A period has all of its holidays."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lifelong_dask.core.holiday_calendars import holiday_dates, listed_dates, regional_holidays, year_of
from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.panel import HolidayDates
from lifelong_dask.core.records.schema import Holidays
from lifelong_dask.data.panel.frequency import DAY, Frequency
from lifelong_dask.data.table import Column

ORDINARY = "none"
# Between the holidays in one label. Their effects add up.
AND = "\x1f"
_OBSERVED = "a day off in place of a holiday"


def dates_of(given: Holidays, times: Floats) -> HolidayDates:
    return (
        holiday_dates(given.code, year_of(times[0] // DAY), year_of(times[-1] // DAY))
        if given.code
        else listed_dates(given.days)
    )


def holiday_notes(given: Holidays, dates: HolidayDates, times: Floats) -> Iterator[str]:
    if given.code and (lacking := regional_holidays(given.code, year_of(times[-1] // DAY))):
        yield (
            f"The calendar {given.code} has only the holidays that all regions share, so it lacks "
            f"{listing(lacking, 4)}. "
            f"To have them, name your region, as in --holidays {next(iter(lacking.values()))[0]}."
        )
    if unlisted(dates, times).any():
        yield unlisted_note(dates, "Some of the rows")


def unlisted(dates: HolidayDates, times: Floats) -> Mask:
    return (times // DAY < dates.span[0]) | (times // DAY > dates.span[1])


def unlisted_note(dates: HolidayDates, rows: str) -> str:
    return (
        f"The holidays are listed from {year_of(dates.span[0])} to {year_of(dates.span[1])}. {rows} lie outside those "
        "years, where holidays are missing. Fit with --holidays FILE and a table of dates that covers them."
    )


def holiday_column(dates: HolidayDates, time: Floats, frequency: Frequency) -> Column:
    """A period without a holiday of its own is marked as before the next period's, or else after the last one's."""
    daily = frequency.seconds <= DAY
    distinct, indices = np.unique(time // DAY if daily else frequency.periods(time), return_inverse=True)

    def within(listed: tuple[tuple[int, str], ...], shift: int) -> list[list[str]]:
        begin, end = (
            (distinct + shift, distinct + shift + 1) if daily else np.array(frequency.bounds(distinct + shift)) // DAY
        )
        firsts, lasts = np.searchsorted([day for day, _ in listed], [begin, end])
        return [[key for _, key in listed[first:last]] for first, last in zip(firsts, lasts, strict=True)]

    # A longer period has the holiday itself, whichever day is off.
    observed = within(dates.observed if daily else (), 0)
    labels = []
    for own, coming, gone, off in zip(*(within(dates.days, shift) for shift in (0, 1, -1)), observed, strict=True):
        keys = own or [f"before {key}" for key in coming] or [f"after {key}" for key in gone]
        labels.append(AND.join(sorted({*keys, *([*off, _OBSERVED] if off else [])})) or ORDINARY)
    codes, levels = pd.factorize(np.array(labels, dtype=object), sort=True)
    return Column("text", codes[indices].astype(np.int32), np.asarray(levels, dtype=object))


def shares_of(label: str) -> dict[str, float]:
    """A label as a sum of single ones: each holiday's difference from an ordinary period adds to that."""
    keys = label.split(AND)
    return dict.fromkeys(keys, 1.0) | {ORDINARY: 1.0 - len(keys)} if len(keys) > 1 else {label: 1.0}
