"""Counts, names and numbers as they appear in messages."""

import math
import re
from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else several(noun)}"


def several(noun: str) -> str:
    if re.search(r"[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def listing(names: Iterable[object], most: int = 12) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def printable(text: str) -> str:
    """With control characters spelled out, so that text from a file cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def with_error(value: float | None, error: float | None) -> str:
    """To the precision that the error supports."""
    if value is None or error is None or not error > 0 or not 1e-6 < error < 1e9:
        return number(value)
    places = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:,.{places}f} ± {error:,.{places}f}"


def amount(value: float, digits: int = 3) -> str:
    """For a sentence: a few digits, and no exponent unless it is tiny or huge."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e12 else f"{rounded + 0.0:.{max(digits, 3)}g}"


def percent(share: float) -> str:
    """A chance that is near none or all keeps a digit that says how near."""
    distance = max(min(abs(share), abs(1 - share)), 1e-6)
    return f"{share:.{max(0, -2 - math.floor(math.log10(distance)))}%}"


def noun_of(column: str) -> str:
    """What to call a task, from the name of its column: `city`, or for `store_id` store."""
    words = re.sub(r"(?i)[ _](id|name|code|no|number|nr)$", "", column).replace("_", " ").strip()
    return words if re.fullmatch(r"[A-Za-z]{3,20}( [A-Za-z]{2,20})?", words) and not words.endswith("s") else "task"
