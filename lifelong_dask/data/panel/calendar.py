"""Finding a table's calendar: its frequency, or the pattern that its periods repeat, and the periods that it lacks."""

import re

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.data.panel.frequency import DAY, HOUR, MONTH, WEEK, YEAR, Frequency, days_of_year

# A rule must explain this share of the gaps, and a gap needs the rest to be the step.
_MOST = 0.9
# A position is closed if rows that are missing at random would leave any empty with a smaller chance.
CLOSED_CHANCE = 0.01
_LONGEST_PATTERN = 53
_MOST_PARTS_OF_A_MONTH = 4
# Bounds the search for closed positions.
_MOST_PERIODS = 2_000_000
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_ANCHORS = (
    "BME",
    "BMS",
    *(f"{week}{day}" for week in ("WOM-1", "WOM-2", "WOM-3", "WOM-4", "LWOM-") for day in _WEEKDAYS),
)
_FEWEST_FOR_ANCHOR = 5


def find_frequency(times: Floats, gaps: Floats, dated: bool, sparse: bool = False) -> Frequency:
    """`times` are distinct and sorted, and `gaps` lie between neighbouring rows of one series.

    With `sparse`, a series is expected to lack most periods.
    """
    gaps = gaps[gaps > 0] if (gaps > 0).any() else np.diff(times)
    if not len(gaps):
        return Frequency(unit="second" if dated else "number", step=DAY if dated else 1.0, origin=times[-1])
    if not dated:
        return _of_numbers(times, gaps)
    # A change of the clocks makes a day an hour shorter or longer.
    days = np.rint(gaps / DAY) * DAY
    gaps = np.where((days > 0) & (np.abs(gaps - days) <= HOUR), days, gaps)
    return with_closures(_with_seasons(_of_months(times, gaps) or _of_seconds(times, gaps, sparse), times), times)


def _explains(step: float, gaps: Floats) -> bool:
    steps = gaps / step
    return bool(np.mean((np.abs(steps - np.rint(steps)) < 0.01) & (steps > 0.5)) >= _MOST)


def _common_step(gaps: Floats) -> float:
    """The median. But where many periods have no row, a shorter gap that the others are multiples of."""
    short, median = np.quantile(gaps, [1 - _MOST, 0.5], method="lower").tolist()
    return short if _explains(short, gaps) else median


def _of_numbers(times: Floats, gaps: Floats) -> Frequency:
    step = _common_step(gaps)
    # The mean evens out the rounding of times such as 2015.083.
    step = float(f"{gaps[np.abs(gaps - step) < step / 10].mean():.9g}")
    return _of_pattern(times, gaps, "number") or Frequency(unit="number", step=step, origin=times[-1])


def _of_pattern(times: Floats, gaps: Floats, unit: str) -> Frequency | None:
    """Unequal gaps that repeat. A few may differ, as a 53rd week makes them."""
    found = np.diff(times).round(9)
    for length in range(2, min(_LONGEST_PATTERN, len(found) // 2) + 1):
        turns = found[len(found) % length :].reshape(-1, length)
        pattern = np.quantile(turns, 0.5, axis=0, method="lower")
        longest = pattern == pattern.max()
        repeats = np.mean(turns == pattern) >= _MOST and (turns == pattern)[:, longest].mean() > 2 / 3
        # Rounded times differ a little, and series that take turns have other gaps than the table.
        own = np.isin(gaps.round(9), pattern).mean() >= 2 / 3 and np.isin(pattern, gaps.round(9)).all()
        if repeats and pattern.max() > 1.1 * pattern.min() and own:
            fields = {"unit": unit, "step": pattern.mean(), "origin": times[-1], "pattern": pattern.tolist()}
            return Frequency.model_validate(fields) if len(found) >= 2 * length + 2 else None
    return None


def _of_months(times: Floats, gaps: Floats) -> Frequency | None:
    if np.quantile(gaps, 1 - _MOST) < WEEK:
        return None
    dates = pd.to_datetime(times + HOUR, unit="s").normalize()
    days, months = np.where(dates.is_month_end, 31, dates.day), np.rint(gaps / MONTH)
    values, counts = np.unique(days, return_counts=True)
    common = values[counts >= counts.max() / 2]
    on_days = np.isin(days, common).mean() >= _MOST and len(times) >= 2 * len(common)
    if on_days and 1 < len(common) <= _MOST_PARTS_OF_A_MONTH and np.median(gaps) < 3 * WEEK:
        regular = np.mean(gaps == gaps[0]) >= _MOST
        return None if regular else Frequency(unit="month", step=1, origin=times[-1], days=tuple(common.tolist()))
    # Such as every four weeks.
    fixed = len(values) > 2 and np.mean(gaps == np.median(gaps)) >= _MOST
    anchor = None if len(values) == 1 or fixed or len(times) < _FEWEST_FOR_ANCHOR else _anchor(dates)
    if fixed or not (anchor or np.mean((np.abs(gaps - months * MONTH) < 4 * DAY) & (months > 0)) > 1 / 2):
        return None
    if not anchor and len(values) > 2 and _explains(WEEK, gaps):
        return None
    by_end = bool(days[-1] == 31 or anchor == "BME")
    step = _common_step(months[months > 0])
    return Frequency(unit="month", step=step, origin=times[-1], anchor=anchor, dated_by_end=by_end)


def _anchor(dates: pd.DatetimeIndex) -> str | None:
    """Such as the last working day, which a holiday may move now and then."""
    recent = dates[-2 * _LONGEST_PATTERN :]
    shares = {
        name: np.mean(list(map(pd.tseries.frequencies.to_offset(name).is_on_offset, recent))) for name in _ANCHORS
    }
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= _MOST else None


def _of_seconds(times: Floats, gaps: Floats, sparse: bool) -> Frequency:
    plain = Frequency(unit="second", step=_common_step(gaps), origin=times[-1])
    if _explains(plain.step, gaps):
        return plain
    pattern = _of_pattern(times, gaps, "second")
    if pattern and sum(pattern.pattern) > WEEK:
        return pattern
    # Mondays and Thursdays, or three times of the day, are a finer frequency with closed positions.
    finest = plain.changed(step=float(np.gcd.reduce(np.rint(gaps).astype(np.int64))) or plain.step)
    grid = np.arange(-min(float(np.ptp(times)) // finest.step, _MOST_PERIODS), 1.0, dtype=np.float64)
    periods = with_closures(finest, times).is_open(grid).sum()
    spacing = len(grid) * finest.step / periods
    if (len(times) > periods / 2 and gaps.mean() < 2 * spacing) or (sparse and finest.step == DAY):
        return finest
    return pattern or plain


def _with_seasons(frequency: Frequency, times: Floats) -> Frequency:
    """Those of the calendar, as far as the rows span them."""
    length, parts = frequency.seconds, len(frequency.days or frequency.pattern)
    if frequency.unit == "month":
        yearly = [12 * (parts or 1) / frequency.step] if frequency.step <= 6 else []
        return frequency.with_seasons([parts, *yearly] if parts else yearly)
    spanned = [season / length for season in (DAY, WEEK, YEAR) if 2 * length <= season <= np.ptp(times) + length]
    return frequency.with_seasons(sorted({parts, *map(round, spanned)}) if parts else spanned)


def with_closures(frequency: Frequency, times: Floats) -> Frequency:
    """The hours of the day, the times of the week and the parts of the year at which no series has ever had a row."""
    present = frequency.periods(times)
    if frequency.pattern or np.mean(present % 1 == 0) < _MOST:
        return frequency
    grid = np.arange(max(present[0] // 1, -_MOST_PERIODS), present[-1] + 1)
    for length in (season / frequency.seconds for season in (DAY, WEEK, YEAR)):
        if length >= 2 and abs(length - round(length)) < 1e-6:
            grid, whole = grid[frequency.is_open(grid)], round(length)
            around = frequency.following(grid[-1:], 1)[0, 0], grid[0] - 1
            found = _closed((np.append(grid, around) % whole).astype(np.int64), np.isin(grid, present), whole)
            frequency = frequency.changed(closed=(*frequency.closed, (whole, found))) if found else frequency
    if frequency.unit == "second" and np.ptp(times) > YEAR and frequency.step < MONTH:
        grid = grid[frequency.is_open(grid)]
        positions = days_of_year(
            frequency.times(np.append(grid, [frequency.following(grid[-1:], 1)[0, 0], grid[0] - 1]))
        )
        frequency = frequency.changed(closed_days=_closed(positions, np.isin(grid, present), 12 * 31))
    return frequency


def _closed(positions: Ints, present: Mask, length: int) -> tuple[int, ...]:
    """Of periods in their order, and last of the one after them and the one before.

    A stretch of empty positions must have come round twice, or once and lie at both ends of the table.
    """
    positions, ends = positions[:-2], positions[-2:]
    if present.all() or not present.any():
        return ()
    # From a position that has rows, so that no stretch wraps around.
    start = positions[present][0]
    positions, ends = (positions - start) % length, (ends - start) % length
    seen = np.bincount(positions[present], minlength=length) > 0
    stretches = np.where(seen, -1, np.cumsum(seen))
    lacking = 1 - present.sum() / (seen[positions].sum() + 1)
    found: list[int] = []
    met = stretches[positions]
    for stretch in np.unique(met[met >= 0]):
        inside = met == stretch
        visits = np.count_nonzero(np.diff(inside.astype(np.int8), prepend=0) > 0)
        if (visits > 1 or (stretches[ends] == stretch).all()) and length * lacking ** inside.sum() < CLOSED_CHANCE:
            found += range(positions[inside].min(), positions[inside].max() + 1)
    return tuple(sorted(int((position + start) % length) for position in found))


def given_frequency(alias: str, times: Floats, dated: bool, joined: bool) -> Frequency:
    """Rows that are `joined` get the dates that pandas' `resample` gives them. Others keep their own."""
    if not dated:
        if not re.fullmatch(r"\d*\.?\d+", alias) or not float(alias):
            raise InputError(f"The time holds plain numbers, so --freq must be their step, and not {alias!r}.")
        return Frequency(unit="number", step=float(alias), origin=0.0 if joined else times[-1])
    offset, offsets = _offset(alias), pd.tseries.offsets
    last = pd.Timestamp(times[-1], unit="s")
    origin = offset.rollforward(pd.Timestamp("2000-01-03")) if joined else last
    fields: dict = {"origin": origin.timestamp()}
    if isinstance(offset, offsets.Week | offsets.BusinessDay | offsets.Day):
        weekly = isinstance(offset, offsets.Week)
        fields |= {"unit": "second", "step": offset.n * (WEEK if weekly else DAY), "dated_by_end": joined and weekly}
        if isinstance(offset, offsets.BusinessDay):
            fields["closed"] = ((7, tuple(sorted((day - origin.weekday()) % 7 for day in (5, 6)))),)
    elif isinstance(offset, offsets.Tick):
        fields |= {"unit": "second", "step": offset.nanos / 1e9}
    elif isinstance(offset, offsets.SemiMonthBegin | offsets.SemiMonthEnd):
        by_end = isinstance(offset, offsets.SemiMonthEnd)
        days = (offset.day_of_month, 31) if by_end else (1, offset.day_of_month)
        fields |= {"unit": "month", "step": 1, "days": days, "dated_by_end": by_end}
    elif found := re.match(r"(B?)(M|Q|Y)(E|S)", offset.name):
        by_end = found[3] == "E" if joined else last.is_month_end
        fields |= {"unit": "month", "step": offset.n * {"M": 1, "Q": 3, "Y": 12}[found[2]], "dated_by_end": by_end}
        fields["anchor"] = f"BM{found[3]}" if found[1] else None
    else:
        raise InputError(f"--freq cannot be {alias!r}. Leave it out, and such a calendar is found from the times.")
    frequency = _with_seasons(Frequency(**fields), times)
    return with_closures(frequency, np.unique(frequency.times(frequency.holding(times))) if joined else times)


def _offset(alias: str) -> pd.DateOffset:
    """With the aliases of periods and of earlier pandas, such as M and H."""
    renamed = {"M": "ME", "Q": "QE", "Y": "YE", "A": "YE", "AS": "YS", "H": "h", "T": "min", "S": "s", "SM": "SME"}
    modern = re.sub(
        r"(?<![A-Za-z-])[A-Za-z]+",
        lambda word: renamed.get(word[0], word[0].upper() if word[0] in "dwb" else word[0]),
        alias,
    )
    try:
        if (offset := pd.tseries.frequencies.to_offset(modern)).n > 0:
            return offset
    except ValueError:
        pass
    raise InputError(f"--freq takes a pandas alias such as h, D, W, MS or QS, and not {alias!r}.")
