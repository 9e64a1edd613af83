"""The calendars of the `holidays` package, as dates and keys."""

import re
import warnings
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from lifelong_dask.core.computing import ProcessSetting
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.records.panel import HolidayDates

# A prior keeps the holidays of so many years before and after its rows.
_YEARS_BEFORE, _YEARS_AFTER = 10, 30
# A calendar has ended once a year has less than this share of the holidays, as lunar ones are listed only so far.
_LEAST_SHARE = 0.7
_REMARK = re.compile(r"\s*\((observed|estimated)(, (observed|estimated))?\)", re.IGNORECASE)
# The package warns of the years that a calendar lacks. We say so only if a forecast reaches them.
_NO_WARNINGS = ProcessSetting(lambda: warnings.catch_warnings(action="ignore"))


def day_of(year: int) -> int:
    """Its first, since 1970."""
    return int(np.datetime64(year - 1970, "Y").astype("datetime64[D]").astype(np.int64))


def year_of(day: float) -> int:
    return int(np.datetime64(int(day), "D").astype("datetime64[Y]").astype(np.int64)) + 1970


def calendar_of(code: str, years: range, observed: bool = False) -> Any:
    """Names are asked for in one language, or the machine's would decide what a prior calls them."""
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        with _NO_WARNINGS:
            return holidays.country_holidays(country, region or None, years, observed=observed, language="en_US")
    except NotImplementedError as error:
        raise InputError(
            f"--holidays takes a file, or a code such as US or DE-BY, and not {code!r}: {error}."
        ) from None


def _listed(code: str, years: range, observed: bool = False) -> set[tuple[int, str]]:
    found = calendar_of(code, years, observed)
    days = {day: int(np.datetime64(day, "D").astype(np.int64)) for day in found}
    return {(number, _REMARK.sub("", name)) for day, number in days.items() for name in found.get_list(day)}


@lru_cache(maxsize=16)
def holiday_dates(code: str, first_year: int, last_year: int) -> HolidayDates:
    """For rows of those years, and for what may be forecast from them."""
    years = range(max(first_year - _YEARS_BEFORE, 1), min(last_year + _YEARS_AFTER, 9998) + 1)
    days = _listed(code, years)
    counts = Counter(year for year, _ in {(year_of(day), key) for day, key in days})
    usual = max(counts[year] for year in range(first_year, last_year + 1)) or max(counts.values(), default=0)
    recent = min(usual, counts[last_year] or usual)
    end = next((year for year in years if year >= last_year and counts[year] < _LEAST_SHARE * recent), years.stop)
    return HolidayDates(
        days=tuple(sorted(days)),
        observed=tuple(sorted(_listed(code, years, observed=True) - days)),
        span=(day_of(min(counts, default=years.start)), day_of(end) - 1),
    )


def listed_dates(days: tuple[tuple[int, str], ...]) -> HolidayDates:
    """A user's own list speaks for the years that it touches."""
    numbers = [day for day, _ in days] or [0]
    return HolidayDates(days=days, span=(day_of(year_of(min(numbers))), day_of(year_of(max(numbers)) + 1) - 1))


@lru_cache(maxsize=16)
def regional_holidays(code: str, year: int) -> dict[str, list[str]]:
    """Those that the country's own calendar lacks, though two thirds of its regions have them. With those regions."""
    years = range(year, year + 1)
    # Those that are not in capitals are towns.
    subdivisions = () if "-" in code else calendar_of(code, years).subdivisions
    regions = [f"{code}-{region}" for region in subdivisions if region == region.upper()]
    national = {day for day, _ in _listed(code, years)}
    found: dict[str, list[str]] = {}
    for region in regions:
        for key in {key for day, key in _listed(region, years) if day not in national}:
            found.setdefault(key, []).append(region)
    return {key: where for key, where in sorted(found.items()) if 3 * len(where) >= 2 * len(regions)}
