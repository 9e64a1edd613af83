"""What the calendar does that no season of fixed length holds: pay days, and months of unequal length."""

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.panel.frequency import DAY, Frequency
from lifelong_dask.models.series.contexts.gaps import mean, older, ranked

_DAYS = 31
# A day has an effect if that is so many standard errors, over at least so many months.
_CLEAR, _FEWEST_MONTHS = 4.5, 3


def day_effect(effects: Floats, times: Floats) -> Floats:
    """`effects` has one for each day of the month, and a further one for the last."""
    indices, distinct = pd.factorize(times)
    dates = pd.to_datetime(distinct, unit="s")
    return (effects[dates.day - 1] + effects[_DAYS] * dates.is_month_end)[indices]


def find_day_effects(values: Floats, periods: Floats, frequency: Frequency) -> Floats:
    """From a grid of values and its periods, of shape (series, ages). Empty if there is no effect."""
    if frequency.seconds != DAY:
        return np.empty(0)
    # Against the same weekday in the weeks around it. All series of one day are one piece of evidence.
    lifts = ranked(np.array([(values - older(values, lag)).ravel() for lag in (-14, -7, 7, 14)]), [0.5])[0]
    by_day = pd.Series(lifts).groupby(periods.ravel()).mean().dropna()
    dates, effects = pd.to_datetime(frequency.times(by_day.index.to_numpy()), unit="s"), np.zeros(_DAYS + 1)
    deviation, left = 1.48 * by_day.abs().median(), by_day.to_numpy().copy()
    for index in (_DAYS, *range(_DAYS)):
        days = dates.is_month_end if index == _DAYS else dates.day == index + 1
        if days.sum() >= _FEWEST_MONTHS and abs(lift := np.median(left[days])) > _CLEAR * 1.25 * deviation / np.sqrt(
            days.sum()
        ):
            effects[index] = lift
            left[days] -= lift
    return effects if effects.any() else np.empty(0)


def log_lengths(periods: Floats, frequency: Frequency) -> Floats:
    """Of periods, against their mean length."""
    distinct, indices = np.unique(np.rint(periods), return_inverse=True)
    begin, end = frequency.bounds(distinct)
    return np.log((end - begin) / frequency.seconds)[indices].reshape(periods.shape)


def find_length_power(logarithms: Floats, periods: Floats, frequency: Frequency) -> float:
    """1 if the values are sums over their periods, as they are if dividing by the lengths makes them smoother."""
    if frequency.unit != "month" and not (frequency.pattern and frequency.unit == "second"):
        return 0.0
    roughness = [
        mean(np.abs(values - (older(values, 1) + older(values, -1)) / 2).ravel())
        for values in (logarithms, logarithms - log_lengths(periods, frequency))
    ]
    return float(roughness[1] < roughness[0])
