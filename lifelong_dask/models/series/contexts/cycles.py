"""The two seasons that a description looks at, and how long a context is."""

import math
from typing import NamedTuple

import numpy as np

from lifelong_dask.data.panel.frequency import DAY, WEEK, YEAR, Frequency

_SHORTEST_CONTEXT, _LONGEST_CONTEXT = 96, 6_048


class Cycles(NamedTuple):
    # Lengths in periods, or 0. The second is a multiple of the first, as a week is of a day.
    first: int
    second: int
    # A period's length in days, or 0 if the times are no dates.
    days: float

    @staticmethod
    def of(frequency: Frequency, given_season: bool = False) -> "Cycles":
        """The calendar's seasons count whether or not training spans them, since later rows may."""
        lengths = frequency.seasonal_periods
        if frequency.unit == "second" and not (frequency.pattern or given_season):
            lengths = tuple(season / frequency.seconds for season in (DAY, WEEK, YEAR))
        first, second, *_ = *(length for length in lengths if 2 <= length <= _LONGEST_CONTEXT / 3), 0, 0
        first = round(first)
        second = first * round(second / first) if first else 0
        return Cycles(first, second if second > first else 0, float(np.nan_to_num(frequency.seconds / DAY)))

    @property
    def is_fast(self) -> bool:
        """Whether the first season is a day or a week, so that a context holds many of them."""
        return bool(self.first) and 0 < self.first * self.days <= 8

    def context(self, horizon: int) -> int:
        """Eight weeks or three years, or else many of the only season. And twice the horizon."""
        if self.second:
            wanted = (8 if self.days < 1 else 3) * self.second + 4 * self.first * (self.days >= 1)
        else:
            wanted = min(14 * self.first, max(5 * self.first, 168))
        return min(max(wanted, 2 * horizon, _SHORTEST_CONTEXT), _LONGEST_CONTEXT)

    def traits(self) -> list[float]:
        pace = math.log(min(max(self.days, 1e-3), 400)) / 4 if self.days else 0.0
        return [
            math.log1p(self.first) / 3,
            math.log1p(self.second) / 4,
            float(self.is_fast),
            pace,
            float(not self.days),
        ]
