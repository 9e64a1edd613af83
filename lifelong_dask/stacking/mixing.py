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
    mean = forecasts.means @ np.array(mixing.weights)
    if forecasts.of_classes:
        sharpened = scipy.special.softmax(mixing.sharpness * np.log(np.maximum(mean, 1e-300)), axis=1)
        return sharpened, np.empty((len(mean), 0))
    median, offsets = median_and_offsets(forecasts, np.array(mixing.quantile_weights))
    return mean, median[:, None] + offsets * np.where(offsets < 0, *mixing.spread)


def median_and_offsets(forecasts: Forecasts, weights: Floats) -> tuple[Floats, Floats]:
    """The members' mean quantiles. Where their medians disagree, as they do far ahead, that widens the rest."""
    quantiles = forecasts.quantiles @ weights
    median = quantiles[:, MEDIAN]
    disagreement = np.sqrt(np.square(forecasts.quantiles[:, MEDIAN] - median[:, None]) @ weights)
    return median, np.sign(NORMAL_SCORES) * np.hypot(quantiles - median[:, None], disagreement[:, None] * NORMAL_SCORES)
