"""Holidays and the days around them, as a category of each row's time."""

from functools import lru_cache

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.schema import Holidays
from lifelong_dask.data.panel.frequency import DAY, Frequency
from lifelong_dask.data.table import Column

ORDINARY = "none"


@lru_cache(maxsize=64)
def days_of(code: str, first_year: int, last_year: int) -> tuple[tuple[int, str], ...]:
    """Days since 1970. Names are asked for in one language, or the machine's would decide what a prior calls them."""
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        found = holidays.country_holidays(country, region or None, range(first_year, last_year + 1), language="en_US")
    except NotImplementedError as error:
        raise InputError(
            f"--holidays takes a file, or a code such as US or DE-BY, and not {code!r}: {error}."
        ) from None
    return tuple((int(np.datetime64(day, "D").astype(np.int64)), found.get_list(day)[0]) for day in sorted(found))


def holiday_column(holidays: Holidays, time: Floats, frequency: Frequency) -> Column:
    """A row that covers several days, from its time on, gets a holiday among them. So do the rows before and after."""
    distinct, indices = np.unique(time // DAY, return_inverse=True)
    listed = holidays.days
    if holidays.code and len(distinct):
        years = pd.to_datetime(distinct[[0, -1]].clip(-80_000, 80_000), unit="D").year
        listed = days_of(holidays.code, years[0] - 1, years[1] + 1)
    days, names = np.array([day for day, _ in listed] + [np.inf]), [name for _, name in listed]
    length = 30.0 * frequency.step if frequency.unit == "month" else max(frequency.step / DAY, 1.0)
    labels = np.full(len(distinct), ORDINARY, dtype=object)
    for shift, words in ((-length, "after {}"), (length, "before {}"), (0.0, "{}")):
        following = np.searchsorted(days, distinct + shift)
        within = days[following] < distinct + shift + length
        labels[within] = [words.format(names[index]) for index in following[within]]
    codes, levels = pd.factorize(labels, sort=True)
    return Column("text", codes[indices].astype(np.int32), np.asarray(levels, dtype=object))
