"""The calendar of a table: which periods exist, and how they are numbered."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.records.panel import FrequencyRecord

HOUR = 3_600.0
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
MONTH = YEAR / 12
# A time within this share of a period from one is that period's.
_ROUNDING = 1 / 20
# The calendar repeats after 400 years. NumPy's is slow, so one such cycle is looked up.
_CYCLE_MONTHS, _CYCLE_DAYS = 4_800, 146_097
_FIRST_DAYS = np.arange(_CYCLE_MONTHS + 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
_MONTHS_BY_DAY = np.repeat(np.arange(_CYCLE_MONTHS), np.diff(_FIRST_DAYS))


class Frequency(FrequencyRecord):
    def changed(self, **changes: Any) -> "Frequency":
        return self.model_copy(update=changes)

    def with_seasons(self, lengths: Iterable[float]) -> "Frequency":
        return self.changed(seasonal_periods=tuple(map(float, lengths)))

    @property
    def seconds(self) -> float:
        """A period's mean length. NaN if the times are no dates."""
        return {"second": self.step, "month": self.step * MONTH / (len(self.days) or 1)}.get(self.unit, np.nan)

    def periods(self, time: Floats) -> Floats:
        """Since the origin. A month is a month whichever day of it is written, and a day whichever hour."""
        if self.unit == "month":
            return (self._month_parts(time) - self._month_parts(np.array([self.origin]))) / self.step
        if self.pattern:
            edges = np.cumsum([0, *self.pattern])
            turns, rest = np.divmod(time - self.origin, edges[-1])
            return turns * len(self.pattern) + np.rint(np.interp(rest, edges, np.arange(len(edges))))
        steps = (time - self.origin) / self.step
        whole = np.rint(steps)
        return np.where(np.abs(steps - whole) <= _ROUNDING, whole, steps)

    def _month_parts(self, time: Floats) -> Floats:
        months = months_of(time)
        if not self.days:
            return months
        # A day that a short month lacks is its last.
        starts = np.minimum(self.days, (_first_days(months + 1) - _first_days(months))[..., None])
        days = (time + HOUR) // DAY - _first_days(months) + 1
        return months * len(self.days) + np.abs(days[..., None] - starts).argmin(axis=-1)

    def times(self, periods: Floats) -> Floats:
        """The reverse of `periods`."""
        if self.pattern:
            edges = np.cumsum([0, *self.pattern])
            turns, rest = np.divmod(np.rint(periods).astype(np.int64), len(self.pattern))
            return (self.origin + turns * edges[-1] + edges[rest]).round(9)
        if self.unit != "month":
            return self.origin + periods * self.step
        parts = (self._month_parts(np.array([self.origin])) + np.rint(periods * self.step)).astype(np.int64)
        months, part = np.divmod(parts, len(self.days) or 1)
        origin = pd.Timestamp(self.origin, unit="s")
        day = np.array(self.days or [31 if origin.is_month_end else origin.day])[part]
        days = np.minimum(_first_days(months) + day - 1, _first_days(months + 1) - 1)
        if self.anchor:
            distinct, indices = np.unique(_first_days(months), return_inverse=True)
            roll = pd.tseries.frequencies.to_offset(self.anchor).rollforward
            days = np.array([roll(pd.Timestamp(first, unit="D")).timestamp() // DAY for first in distinct])[indices]
        return days * DAY + self.origin % DAY

    def on_grid(self, time: Floats) -> Floats:
        """Each time as the training rows would have written it."""
        periods = self.periods(np.nan_to_num(time, nan=self.origin))
        return np.where(np.isnan(time), np.nan, self.times(periods))

    def bounds(self, periods: Floats) -> tuple[Floats, Floats]:
        """The time at which each period begins, and that at which it has ended."""
        if self.unit == "month" and not self.days:
            first = months_of(self.times(periods)) - (self.step - 1 if self.dated_by_end else 0)
            return _first_days(first) * DAY, _first_days(first + self.step) * DAY
        if self.dated_by_end:
            return self.times(periods - 1) + DAY, self.times(periods) + DAY
        return self.times(periods), self.times(periods + 1)

    def holding(self, time: Floats) -> Floats:
        """The period that each moment lies in."""
        nearest = np.rint(self.periods(time))
        begin, end = self.bounds(nearest)
        return nearest + (time >= end) - (time < begin)

    def is_open(self, periods: Floats) -> Mask:
        closed = np.zeros(periods.shape, dtype=bool)
        for length, positions in self.closed:
            closed |= np.isin(np.rint(periods) % length, positions)
        if self.closed_days:
            closed |= np.isin(days_of_year(self.times(periods)), self.closed_days)
        return ~closed

    def following(self, periods: Floats, count: int) -> Floats:
        """Of shape (periods, count): the next ones that exist."""
        distinct, indices = np.unique(periods, return_inverse=True)
        reach = count
        while (is_open := self.is_open(later := distinct[:, None] + np.arange(1, reach + 1))).sum(axis=1).min() < count:
            reach *= 2
        return np.take_along_axis(later, np.argsort(~is_open, axis=1, kind="stable")[:, :count], axis=1)[indices]


@np.errstate(invalid="ignore")
def months_of(seconds: Floats) -> Any:
    """Since January 1970. An hour's grace keeps a midnight that a change of the clocks has moved in its month."""
    days = np.floor((seconds + HOUR) / DAY).astype(np.int64)
    cycles = days // _CYCLE_DAYS
    return cycles * _CYCLE_MONTHS + _MONTHS_BY_DAY.take(days - cycles * _CYCLE_DAYS)


def _first_days(months: Any) -> Floats:
    months = months.astype(np.int64)
    cycles = months // _CYCLE_MONTHS
    return (cycles * _CYCLE_DAYS + _FIRST_DAYS.take(months - cycles * _CYCLE_MONTHS)).astype(np.float64)


def days_of_year(time: Floats) -> Ints:
    """As 31 × month + day, both from 0, which is the same in a leap year."""
    months = months_of(time - HOUR)
    return (months % 12 * 31 + time // DAY - _first_days(months)).astype(np.int64)
