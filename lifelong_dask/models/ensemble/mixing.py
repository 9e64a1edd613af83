"""Combining the members' forecasts, which are in the user's units because members differ in their links."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN
from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.models.prediction.predictive import Predictive

NORMAL_SCORES = scipy.special.ndtri(LEVELS)
SPREAD_LEVELS: tuple[float, ...] = (0.05, 0.1, 0.9, 0.95)
TAIL_LEVELS = (0.005, 0.025, 0.975, 0.995)


class Forecasts(NamedTuple):
    """Arrays by row, with the members along the last axis. In memory they come first, which is quicker to mix."""

    # (rows, members), or for classes their probabilities, (rows, classes, members).
    means: Floats
    # (rows, levels, members). Classes have no levels.
    quantiles: Floats

    @staticmethod
    def of(predictive: Predictive) -> "Forecasts":
        if predictive.probabilities is not None:
            return Forecasts(predictive.probabilities[..., None], np.empty((len(predictive.probabilities), 0, 1)))
        return Forecasts(predictive.mean[:, None], np.asarray(predictive.quantiles(LEVELS))[..., None])

    @staticmethod
    def join(parts: Sequence["Forecasts"], axis: int) -> "Forecasts":
        """Of further rows along axis 0, or further members along −1."""
        by_array = ([_members_first(array) for array in arrays] for arrays in zip(*parts, strict=True))
        return Forecasts._make(_members_last(np.concatenate(arrays, axis=axis + 1)) for arrays in by_array)

    def take(self, rows: Ints | Mask) -> "Forecasts":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Forecasts._make(_members_last(_members_first(array).take(rows, axis=1)) for array in self)

    def only(self, members: Ints | Mask | list[int]) -> "Forecasts":
        return Forecasts._make(_members_last(_members_first(array)[members]) for array in self)

    @property
    def of_classes(self) -> bool:
        return self.means.ndim == 3


def departures(forecasts: Forecasts, reference: int) -> Floats:
    """Of shape (rows, members): how far each one's median or mean lies from the reference's.

    That is in the reference's deviations, or in the member's if it is surer, down to a quarter of those.
    """
    means, quantiles = forecasts
    spreads = (quantiles[:, -2] - quantiles[:, 1]) / np.ptp(NORMAL_SCORES[1:-1])
    deviations = np.maximum(spreads, np.abs(means - quantiles[:, MEDIAN]))
    # The reference may be all but sure of a zero. There it counts as no surer than the middle member.
    own = deviations[:, [reference]]
    widest = (
        np.where(
            np.abs(quantiles[:, [MEDIAN], reference]) <= own / 10,
            np.maximum(own, np.median(deviations, axis=1)[:, None]),
            own,
        )
        + 1e-300
    )
    apart = np.maximum(*(np.abs(values - values[:, [reference]]) for values in (means, quantiles[:, MEDIAN])))
    return apart / np.clip(deviations, widest / 4, widest)


def checked(forecasts: Forecasts, mixing: Mixing, doubted: Mask | bool = False) -> Forecasts:
    """A member that leaves the reference by far more than it did in the backtests loses its say to that.

    So do all in the rows that are `doubted`.
    """
    if (reference := mixing.reference) is None:
        return forecasts
    with np.errstate(all="ignore"):
        lost = ~(departures(forecasts, reference) <= mixing.leeways) | np.reshape(doubted, (-1, 1))
    means, quantiles = forecasts
    return Forecasts(
        np.where(lost, means[:, [reference]], means), np.where(lost[:, None], quantiles[..., [reference]], quantiles)
    )


def mixed(forecasts: Forecasts, mixing: Mixing) -> tuple[Floats, Floats]:
    """The mean or the probabilities, and the quantiles."""
    weights = np.array(mixing.weights)
    if forecasts.of_classes:
        logarithms = np.log(np.maximum(forecasts.means @ weights, 1e-300))
        return scipy.special.softmax(mixing.inverse_temperature * logarithms, axis=1), np.empty((len(logarithms), 0))
    mean_weights = np.array(mixing.mean_weights or weights)
    mean, quantiles = _guarded_mean(forecasts, mean_weights), _quantiles(forecasts, weights, mixing)
    # Where events are rare, a member that always says zero can decide all quantiles, and leave the mean outside them.
    if (outside := (mean < quantiles[:, 0]) | (mean > quantiles[:, -1])).any():
        quantiles[outside] = _quantiles(forecasts.take(outside), mean_weights, mixing)
    # The guards of the mean and of the quantiles can still side with different members.
    quantiles[:, 0], quantiles[:, -1] = np.minimum(quantiles[:, 0], mean), np.maximum(quantiles[:, -1], mean)
    return mean, quantiles


def as_whole(quantiles: Floats, mean: Floats) -> Floats:
    """The outer ones still hold the mean, but for what the chance beyond them can add to it."""
    whole = np.rint(quantiles)
    whole[:, 0] = np.minimum(whole[:, 0], np.floor(mean + LEVELS[0]))
    whole[:, -1] = np.maximum(whole[:, -1], np.ceil(mean - LEVELS[0]) + 0.0)
    return whole


def _quantiles(forecasts: Forecasts, weights: Floats, mixing: Mixing) -> Floats:
    median, offsets = median_and_offsets(forecasts, weights)
    factors = np.interp(LEVELS, SPREAD_LEVELS, mixing.spread)
    factors[np.searchsorted(LEVELS, TAIL_LEVELS)] *= mixing.tails
    return np.sort(median[:, None] + offsets * factors, axis=1)


def median_and_offsets(forecasts: Forecasts, weights: Floats) -> tuple[Floats, Floats]:
    """The members' mean quantiles. Where their medians disagree, as they do far ahead, that widens the rest."""
    means, by_member = map(_members_first, forecasts.only(weights > 0))
    weights = weights[weights > 0]
    reach = _deviations(means, by_member, weights)[:, None] * np.maximum(np.abs(NORMAL_SCORES), 1)
    by_member = _guarded(by_member, weights, reach)
    quantiles = np.tensordot(weights, by_member, 1)
    median = quantiles[:, MEDIAN]
    disagreement = np.sqrt(weights @ np.square(by_member[..., MEDIAN] - median))
    return median, np.sign(NORMAL_SCORES) * np.hypot(quantiles - median[:, None], disagreement[:, None] * NORMAL_SCORES)


def _guarded_mean(forecasts: Forecasts, weights: Floats) -> Floats:
    means, quantiles = map(_members_first, forecasts.only(weights > 0))
    weights = weights[weights > 0]
    return weights @ _guarded(means, weights, _deviations(means, quantiles, weights))


def _members_first(values: Floats) -> Floats:
    return values.transpose(-1, *range(values.ndim - 1))


def _members_last(values: Floats) -> Floats:
    return values.transpose(*range(1, values.ndim), 0)


def _guarded(by_member: Floats, weights: Floats, reach: Floats) -> Floats:
    """Each member's values, kept within reach of their weighted median.

    A member that did well on the rows held out can still extrapolate wildly on a new one. It then moves little.
    """
    middle = _weighted_median(by_member, weights)
    return np.clip(by_member, middle - reach, middle + reach)


def _deviations(means: Floats, quantiles: Floats, weights: Floats) -> Floats:
    """The standard deviation that the members expect of each row."""
    deviations = _weighted_median((quantiles[..., -2] - quantiles[..., 1]) / np.ptp(NORMAL_SCORES[1:-1]), weights)
    # A count that is nearly always zero has no spread between those quantiles, but a mean.
    return np.maximum(deviations, _weighted_median(np.abs(means - quantiles[..., MEDIAN]), weights))


def _weighted_median(by_member: Floats, weights: Floats) -> Floats:
    """The least value that has half of the weight at or below it."""
    if len(by_member) == 1:
        return by_member[0]
    median = by_member.max(axis=0)
    # With so few members, comparing all pairs is quicker than sorting each row.
    for member in by_member:
        below = np.einsum("m,m...->...", weights.astype(np.float32), by_member <= member)
        median = np.where((below >= 0.5) & (member < median), member, median)
    return median
