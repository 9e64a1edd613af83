"""A time column's frequency and seasonal periods, and the periods that follow a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.encoding import FrequencyRecord

HOUR = 3_600.0
DAY = 24 * HOUR
YEAR = 365.2425 * DAY


class Frequency(FrequencyRecord):
    @staticmethod
    def of(time: Floats, gaps: Floats, dated: bool) -> "Frequency":
        """`gaps` are the times between neighbouring rows of one task. The seasons are those of the calendar."""
        gaps = gaps[gaps > 0] if (gaps > 0).any() else np.diff(np.unique(time))
        step, latest = float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 1.0, float(time.max())
        if not dated:
            # The mean evens out the rounding of times such as 2015.083.
            usual = gaps[np.abs(gaps - step) < step / 10]
            return Frequency(unit="number", step=float(f"{usual.mean():.9g}") if len(usual) else step, origin=latest)
        months = round(12 * step / YEAR)
        if months and step != 28 * DAY and abs(step - months * YEAR / 12) < 4 * DAY:
            return Frequency(
                unit="month", step=months, origin=latest, seasonal_periods=(12 / months,) if months <= 6 else ()
            )
        # A change of the clocks makes a day an hour shorter or longer.
        step = round(step / DAY) * DAY if step >= DAY - HOUR else step
        weekdays = np.unique(np.floor((time - latest) / DAY + 0.5) % 7)
        closed = tuple(sorted(set(range(7)) - set(weekdays))) if step == DAY and np.ptp(time) >= 21 * DAY else ()
        spanned = [
            seasonal_period
            for seasonal_period in (DAY, 7 * DAY, YEAR)
            if 2 * step <= seasonal_period <= np.ptp(time) + step
        ]
        seasonal_periods = tuple(seasonal_period / step for seasonal_period in spanned)
        return Frequency(unit="second", step=step, origin=latest, seasonal_periods=seasonal_periods, days_off=closed)

    def with_seasons(self, lengths: Iterable[float]) -> "Frequency":
        return self.model_copy(update={"seasonal_periods": tuple(map(float, lengths))})

    def periods(self, time: Floats) -> Floats:
        """Steps since the origin. A month is a month whichever day of it is written, and a day whichever hour."""
        if self.unit == "month":
            return (_months(time) - _months(np.array([self.origin]))) / self.step
        steps = (time - self.origin) / self.step
        whole = np.rint(steps)
        return np.where(np.abs(steps - whole) <= 1 / 20, whole, steps)

    def on_grid(self, time: Floats) -> Floats:
        """Each time as the training rows would have written it."""
        periods = self.periods(np.nan_to_num(time, nan=self.origin))
        return np.where(np.isnan(time), np.nan, self.times(periods))

    def following(self, latest: Floats, count: int) -> Floats:
        """Of shape (times, count). Days of the week that training never had are passed over."""
        candidates = self.periods(latest)[:, None] + np.arange(1, (7 if self.days_off else 1) * count + 1)
        if self.days_off:
            order = np.argsort(np.isin(np.rint(candidates) % 7, self.days_off), axis=1, kind="stable")
            candidates = np.take_along_axis(candidates, order[:, :count], axis=1)
        return self.times(candidates)

    def times(self, periods: Floats) -> Floats:
        """The reverse of `periods`."""
        if self.unit != "month":
            return self.origin + periods * self.step
        origin = pd.Timestamp(self.origin, unit="s")
        months = (_months(np.array([self.origin])) + np.rint(periods * self.step)).astype("datetime64[M]")
        first, following = (days.astype("datetime64[D]").astype(np.float64) for days in (months, months + 1))
        day = following - 1 if origin.is_month_end else np.minimum(first + origin.day - 1, following - 1)
        return day * DAY + self.origin % DAY


def _months(seconds: Floats) -> Any:
    """Since January 1970. An hour's grace keeps a midnight that a change of the clocks has moved in its month."""
    # The calendar is slow, and few of the times are distinct.
    indices, distinct = pd.factorize(seconds.ravel() + HOUR, use_na_sentinel=False)
    return distinct.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)[indices].reshape(seconds.shape)
