"""Dates and times as people write them. A time zone is converted to UTC, unless the local time is asked for."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.computing import ProcessSetting
from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.io.readers.numbers import matches

ORDERS = ("dmy", "mdy")
_NO_WARNINGS = ProcessSetting(lambda: warnings.catch_warnings(action="ignore"))
_TIME = r"((?:[T ]|, )\s*\d{1,2}:\d\d.*)?$"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})" + _TIME
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})" + _TIME
_SHORT_YEAR = r"^(\d{1,2}[-/.]\d{1,2}[-/.])(%s)" + _TIME
_SHORT_YEAR_IN_WORDS = (
    rf"(?i)^((?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]?{_MONTH},?[- /]?|{_MONTH}[- /]{_DAY},?[- /]))(%s)" + _TIME
)
_ISO_WEEK = r"(?i)^(\d{4})[- ]?W(\d\d?)(?:-([1-7]))?$"
_ZONE = r"(\d:\d\d[\d:.]*(?: ?[AaPp][Mm])?) ?(?:Z|(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?|UTC|GMT)(?: \(.*\))?$"
DIGIT_DATES = (r"^((?:19|20)\d\d)(0[1-9]|1[0-2])$", r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)$")
_IN_WORDS = rf"(?i)^(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]?{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /]?(?:\d{{4}}|\d\d)" + _TIME


def read_dates(text: pa.Array, periods: bool = False, local: bool = False) -> dict[str, Floats]:
    """Seconds since 1970 under each order of day and month; NaN where a cell is no date under it.

    With `periods`, the column is known to be a time, so spellings count that could elsewhere be numbers or codes.
    """
    text = _periods_as_days(text) if periods else text
    text = pc.replace_substring_regex(text, _ZONE, r"\1") if local else text
    text = pc.replace_substring_regex(text, r"^((?:1[6-9]|2[01])\d\d)[-/M](0[1-9]|1[0-2])$", r"\1-\2-01")
    for quarter in range(4) if matches(text, "[Qq][1-4]").any() else ():
        pattern = rf"^(?:(\d{{4}})[- ]?[Qq]{quarter + 1}|[Qq]{quarter + 1}[- /]?(\d{{4}}))$"
        text = pc.replace_substring_regex(text, pattern, rf"\1\2-{3 * quarter + 1:02}-01")
    for digits, century in ((r"[0-6]\d", "20"), (r"[7-9]\d", "19")):
        for pattern in (_SHORT_YEAR, _SHORT_YEAR_IN_WORDS):
            text = pc.replace_substring_regex(text, pattern % digits, rf"\1{century}\2\3")
    # dateutil reads GMT+0200 as POSIX does, which is the reverse of what everyone else means by it.
    text = pc.replace_substring_regex(text, r"(?:GMT|UTC) ?([+-]\d[\d:]*)(?: \(.*\))?$", r"\1")
    certain = _parse(text, matches(text, _YEAR_FIRST) | matches(text, _IN_WORDS))
    ambiguous = matches(text, _YEAR_LAST)
    layouts = dict(zip(ORDERS, (r"\3-\2-\1\4", r"\3-\1-\2\4"), strict=True))
    readings = {}
    for order, layout in layouts.items():
        rewritten = pc.replace_substring_regex(text, _YEAR_LAST, layout)
        # A lenient parser would swap a month above 12 with the day.
        valid = ambiguous & matches(rewritten, r"^\d{4}-(?:0?\d|1[0-2])-")
        readings[order] = np.where(ambiguous, _parse(rewritten, valid), certain)
    return readings


def _periods_as_days(text: pa.Array) -> pa.Array:
    """A month as its first day, and an ISO week as its Monday."""
    rewritings = [
        *zip(DIGIT_DATES, (r"\1-\2-01", r"\1-\2-\3"), strict=True),
        (r"^(0?[1-9]|1[0-2])[-/.](\d{4})$", r"\2-\1-01"),
        (r"^(\d{4}) ?[-/M]([1-9])$", r"\1-\2-01"),
        (r"^(\d{4}) M(\d\d)$", r"\1-\2-01"),
        (rf"(?i)^(\d{{4}})[- /]?({_MONTH})$", r"1 \2 \1"),
        (rf"(?i)^({_MONTH}),?[- /']{{0,2}}(\d{{4}}|\d\d)$", r"1 \1 \2"),
    ]
    for pattern, rewritten in rewritings:
        text = pc.replace_substring_regex(text, pattern, rewritten)
    if not (weekly := matches(text, _ISO_WEEK)).any():
        return text
    weeks = (
        pc.replace_substring_regex(text, _ISO_WEEK, r"\1 \2 \3")
        .to_pandas()
        .where(weekly)
        .str.replace(r" $", " 1", regex=True)
    )
    days = pd.to_datetime(weeks, format="%G %V %u", errors="coerce")
    # Week 53 of a year that has 52 is no week.
    real = days.dt.isocalendar()["year"].astype("str") == weeks.str[:4]
    return pc.if_else(pa.array(real.to_numpy(bool)), pa.array(days.dt.strftime("%Y-%m-%d"), text.type), text)


def _parse(text: pa.Array, chosen: Mask) -> Floats:
    seconds = np.full(len(text), np.nan)
    for layout in ("ISO8601", "mixed"):
        if (left := chosen & np.isnan(seconds)).any():
            with _NO_WARNINGS:
                parsed = pd.to_datetime(
                    text.filter(pa.array(left)).to_pandas(), format=layout, errors="coerce", utc=True
                )
            seconds[left] = seconds_of(pa.array(parsed))
    return seconds


def seconds_of(array: pa.Array, local: bool = False) -> Floats:
    if local and getattr(array.type, "tz", None):
        # Arrow's own conversion needs the machine's zone files, and knows no summer time after 2037.
        array = pa.array(array.to_pandas().dt.tz_localize(None))
    microseconds = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / 1e6
