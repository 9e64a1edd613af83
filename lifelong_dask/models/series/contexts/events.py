"""Rare events that have ended, such as a lockdown or a closed day. They say little of the periods to come."""

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.numerics.quantiles import LEVELS
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.gaps import Lookup, mean, older, ranked, zeroed
from lifelong_dask.models.series.contexts.question import Question

# A spell lies so many of the smaller changes over a season beyond its neighbours, for a quarter of a season.
_FAR_SPELL = 10.0
# Zeros are closures up to this share of a context, if its level is so many of its changes over a season.
RARE_ZEROS, _FAR_ZERO = 0.03, 4.0
# Closed in the only year that was seen gives a chance of 18%, in both of two 78%, and in one of two under 5%.
_DOUBT = 4.5


def without_events(y: Floats, x: Floats, cycles: Cycles) -> Floats:
    return np.where(closures(y, cycles), np.nan, y - spells(y, x, cycles))


@np.errstate(all="ignore")
def spells(y: Floats, x: Floats, cycles: Cycles) -> Floats:
    """How far each value lies from those a year before and after, within a spell that lies far beyond both.

    A trend or a lasting shift lies between the two. A spell in which a covariate `x` stands out is that one's effect.
    """
    if not (season := cycles.first) or cycles.is_fast:
        return np.zeros(y.shape)
    before, after = older(y, season), older(y, -season)
    beyond = zeroed(y - np.clip(y, np.minimum(before, after), np.maximum(before, after)))
    # A quantile so low that a spell and its echo a season later do not reach it.
    usual = ranked(np.abs(y - before).T, [1 / 3])[0][:, None]
    runs = np.cumsum(np.diff(np.sign(beyond), prepend=np.nan) != 0).reshape(y.shape)
    far = np.bincount(runs.ravel(), ((np.abs(beyond) > _FAR_SPELL * usual) & (usual > 0)).ravel())
    is_spell, lengths = far >= max(season // 4, 2), np.bincount(runs.ravel())
    for values in x.transpose(2, 0, 1) if is_spell.any() else ():
        apart = zeroed(values - (older(values, season) + older(values, -season)) / 2)
        is_spell &= np.abs(np.bincount(runs.ravel(), apart.ravel())) < lengths
    return np.where(is_spell[runs], y - (before + after) / 2, 0.0)


@np.errstate(all="ignore")
def closures(y: Floats, cycles: Cycles) -> Mask:
    """Rare zeros far below a series' level, after which it has opened again."""
    if not (zeros := (y == 0) & cycles.is_fast).any():
        return zeros
    has_reopened = np.logical_or.accumulate(y > 0, axis=1)
    is_rare = zeros.sum(axis=1) <= RARE_ZEROS * (~np.isnan(y)).sum(axis=1)
    is_far = mean(y, axis=1) > _FAR_ZERO * mean(np.abs(y - older(y, cycles.first)), axis=1)
    return zeros & has_reopened & (is_rare & is_far)[:, None]


def closing_chances(question: Question, cycles: Cycles, times: Floats) -> Floats:
    """By how often a row's series was closed whole years before it, by weekday or by date. For hours, whole weeks."""
    if not (cycles.second and (closed := closures(question.y, cycles)).any()):
        return np.zeros(len(times))
    turns = range(1, (question.y.shape[1] + question.ahead.max()) // cycles.second + 1)
    calendars = [[np.full(len(times), turn * cycles.second) for turn in turns]]
    if cycles.days == 1:
        dates = pd.to_datetime(times, unit="s")
        calendars.append([(dates - (dates - pd.DateOffset(years=turn))).days for turn in turns])
    ages = np.array(calendars, dtype=np.int64).reshape(len(calendars), -1, len(times)) - question.ahead
    met = np.where(ages < 0, np.nan, Lookup(closed + 0 * question.y, question.owners).at(np.maximum(ages, 0)))
    counts = np.nansum(met, axis=1)
    # One closure alone is taken to keep its date.
    counts[0] *= counts[0] > 1
    return (counts**4 / ((~np.isnan(met)).sum(axis=1) ** 4 + _DOUBT)).max(axis=0)


def with_zeros(quantiles: Floats, chances: Floats) -> Floats:
    """Of a value that is zero with that chance."""
    mixed = quantiles.copy()
    for row in np.flatnonzero(chances):
        levels = (LEVELS - chances[row]) / (1 - chances[row])
        mixed[row] = np.interp(levels, LEVELS, quantiles[row]) * (levels > 0)
    return mixed
