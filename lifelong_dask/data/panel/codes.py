"""Codes for weeks, quarters and fiscal years, such as 202349, 2023Q4 and 2020-21. They go out as they came in."""

import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.data.panel.frequency import YEAR, months_of

WEEKS = 52
_PARTS = {"w": WEEKS, "kw": WEEKS, "cw": WEEKS, "wk": WEEKS, "week": WEEKS, "q": 4, "h": 2, "s": 2, "p": 13}
_YEAR = r"(?P<year>(?:19|2[01])\d\d)"
_ANY_YEAR = rf"(?:(?:FY ?)?{_YEAR}|FY ?(?P<short>\d\d))"
_PART = rf"(?P<letter>{'|'.join(_PARTS)}) ?(?P<part>\d\d?)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_ANY_YEAR}[-_/ .]?{_PART}",
        rf"{_PART}[-_/ .]?{_ANY_YEAR}",
        rf"{_ANY_YEAR} ?[-/–] ?(?:(?P<next>\d{{4}})|(?P<short_next>\d\d))",
        r"(?P<short>\d\d)/(?P<short_next>\d\d)",
        rf"{_YEAR}[-_/]?(?P<part>\d\d?)",
        rf"(?=FY){_ANY_YEAR}",
    )
]
_DIGITS = {"year": r"\d{4}", "next": r"\d{4}", "short": r"\d\d", "short_next": r"\d\d", "part": r"\d\d?"}


def find_code(cells: Sequence[str], freq: str | None) -> TimeCode | None:
    """From a time's distinct cells. Digits that can be months are months, unless `freq` says weeks or quarters."""
    for form in _FORMS if cells else ():
        if not all(map(form.fullmatch, cells)):
            continue
        found: list[Any] = list(map(form.fullmatch, cells))
        # Only a part below 10 shows whether it is padded.
        padded = not any(len(each.groupdict().get("part") or "00") < 2 for each in found)
        templates = {_template(each, padded) for each in found}
        if len(templates) == 1 and (parts := _parts_a_year([each.groupdict() for each in found], freq)):
            return TimeCode(template=templates.pop(), parts=parts)
    return None


def _template(found: re.Match[str], padded: bool) -> str:
    text = found.string
    for name in sorted((name for name in _DIGITS if found.groupdict().get(name)), key=found.start, reverse=True):
        width = "" if name == "part" and not padded else ":02"
        text = f"{text[: found.start(name)]}{{{name}{width}}}{text[found.end(name) :]}"
    return text


def _year(fields: dict[str, Any]) -> int:
    return int(fields["year"]) if fields.get("year") else 1970 + (int(fields["short"]) - 70) % 100


def _parts_a_year(cells: Sequence[dict[str, Any]], freq: str | None) -> int | None:
    years = set(map(_year, cells))
    if "short_next" in cells[0]:
        spanning = all(int(each.get("next") or each["short_next"]) % 100 == (_year(each) + 1) % 100 for each in cells)
        return 1 if spanning and len(years) > 1 else None
    if "part" not in cells[0]:
        return 1
    lowest, highest = (pick(int(each["part"]) for each in cells) for pick in (min, max))
    if "letter" in cells[0]:
        parts = _PARTS[cells[0]["letter"].lower()]
        return 12 if parts == 13 and highest <= 12 and len(years) > 1 else parts
    if lowest < 1 or highest > WEEKS + 1:
        return None
    if said := {"W": WEEKS, "Q": 4}.get((freq or " ")[0].upper()):
        # With months, these are what the rows are joined to.
        months = highest <= 12 and (len(years) > 1 if said == WEEKS else highest > 4)
        return None if months else said
    if all(len(each["part"]) == 1 for each in cells) and highest <= 4 and len(cells) > 2:
        return 4 if highest > 2 else 2
    return None if highest <= 12 else 13 if highest == 13 and len(years) > 1 else WEEKS


def code_times(code: TimeCode, cells: Sequence[str]) -> Floats:
    """The start of each cell's period, in seconds since 1970. NaN for a cell that is no such code."""
    pieces = string.Formatter().parse(code.template)
    form = "".join(re.escape(text) + (f"(?P<{name}>{_DIGITS[name]})" if name else "") for text, name, *_ in pieces)
    found = [match.groupdict() if (match := re.fullmatch(form, cell, re.IGNORECASE)) else None for cell in cells]
    years = np.array([_year(each) if each else 1970 for each in found], dtype=np.int64)
    parts = np.array([int(each.get("part", 1)) if each else 0 for each in found], dtype=np.int64)
    if code.parts == WEEKS:
        fourths = (years - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64) + 3
        times = (fourths - (fourths + 3) % 7 + 7 * (parts - 1)) * 86_400.0
    elif code.parts == 13:
        times = np.rint((years - 1970 + (parts - 1) / 13) * YEAR)
    else:
        months = 12 * (years - 1970) + (parts - 1) * (12 // code.parts)
        times = months.astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)
    # Such as week 53 of a year that has 52.
    return np.where(np.equal(_years_and_parts(code, times), [years, parts]).all(axis=0), times, np.nan)


def _years_and_parts(code: TimeCode, times: Floats) -> Any:
    if code.parts == WEEKS:
        return pd.to_datetime(times, unit="s").isocalendar()[["year", "week"]].to_numpy(np.int64).T
    counted = (
        np.rint(times / YEAR * 13).astype(np.int64) if code.parts == 13 else months_of(times) // (12 // code.parts)
    )
    return np.array([1970 + counted // code.parts, 1 + counted % code.parts])


def written(code: TimeCode, times: Floats) -> Any:
    """As whole numbers, if the code is digits alone."""
    distinct, indices = np.unique(times, return_inverse=True)
    texts = [
        code.template.format(year=year, next=year + 1, short=year % 100, short_next=(year + 1) % 100, part=part)
        for year, part in _years_and_parts(code, distinct).T.tolist()
    ]
    return np.array(texts, dtype=np.int64 if all(map(str.isdigit, texts)) else object)[indices]
