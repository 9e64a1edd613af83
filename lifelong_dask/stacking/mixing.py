"""Combining the members' forecasts, which are in the user's units because members differ in their links."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.numerics.quantiles import LEVELS, MEDIAN
from lifelong_dask.prediction.predictive import Predictive
from lifelong_dask.records.prior import Mixing

NORMAL_SCORES = scipy.special.ndtri(LEVELS)
SPREAD_LEVELS = (0.05, 0.1, 0.9, 0.95)
TAIL_LEVELS = (0.005, 0.025, 0.975, 0.995)


class Forecasts(NamedTuple):
    """Arrays by row, with the members along the last axis."""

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
        return Forecasts._make(np.concatenate(arrays, axis=axis) for arrays in zip(*parts, strict=True))

    def take(self, rows: Ints | Mask) -> "Forecasts":
        return Forecasts(self.means[rows], self.quantiles[rows])

    @property
    def of_classes(self) -> bool:
        return self.means.ndim == 3


def mixed(forecasts: Forecasts, mixing: Mixing) -> tuple[Floats, Floats]:
    """The mean or the probabilities, and the quantiles."""
    weights = np.array(mixing.weights)
    if forecasts.of_classes:
        logarithms = np.log(np.maximum(forecasts.means @ weights, 1e-300))
        return scipy.special.softmax(mixing.sharpness * logarithms, axis=1), np.empty((len(logarithms), 0))
    forecasts = guarded(forecasts, weights)
    median, offsets = median_and_offsets(forecasts, weights)
    factors = np.interp(LEVELS, SPREAD_LEVELS, mixing.spread)
    factors[np.searchsorted(LEVELS, TAIL_LEVELS)] *= mixing.tails
    quantiles = median[:, None] + offsets * factors
    return forecasts.means @ weights, np.sort(quantiles, axis=1)


def guarded(forecasts: Forecasts, weights: Floats) -> Forecasts:
    """With each member kept within a standard deviation of the members' weighted median.

    A member that did well on the rows held out can still extrapolate wildly on a new one. It then moves little.
    """
    if np.count_nonzero(weights) < 2:
        return forecasts
    means, quantiles = forecasts
    deviations = _weighted_median((quantiles[:, -2] - quantiles[:, 1]) / np.ptp(NORMAL_SCORES[1:-1]), weights)
    middle = _weighted_median(means, weights)
    # A count that is nearly always zero has no spread between those quantiles, but a mean.
    deviations = np.maximum(deviations, _weighted_median(np.abs(means - quantiles[:, MEDIAN]), weights))
    middles, reach = (
        _weighted_median(quantiles, weights),
        deviations[:, None] * np.maximum(np.abs(NORMAL_SCORES), 1)[:, None],
    )
    return Forecasts(
        np.clip(means, middle - deviations, middle + deviations), np.clip(quantiles, middles - reach, middles + reach)
    )


def _weighted_median(values: Floats, weights: Floats) -> Floats:
    """Along the last axis, which is kept."""
    values, weights = values[..., weights > 0], weights[weights > 0]
    order = np.argsort(values, axis=-1)
    place = (np.cumsum(weights[order], axis=-1) >= 0.5).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, place, axis=-1), axis=-1)


def median_and_offsets(forecasts: Forecasts, weights: Floats) -> tuple[Floats, Floats]:
    """The members' mean quantiles. Where their medians disagree, as they do far ahead, that widens the rest."""
    quantiles = forecasts.quantiles @ weights
    median = quantiles[:, MEDIAN]
    disagreement = np.sqrt(np.square(forecasts.quantiles[:, MEDIAN] - median[:, None]) @ weights)
    return median, np.sign(NORMAL_SCORES) * np.hypot(quantiles - median[:, None], disagreement[:, None] * NORMAL_SCORES)
