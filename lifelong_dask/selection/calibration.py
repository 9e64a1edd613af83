"""Probabilities and intervals for the methods that give a bare score, measured on held-out tasks."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, ndtri

from lifelong_dask.core.arrays import Floats, Ints
from lifelong_dask.core.summary import Record
from lifelong_dask.evaluation.validation import Validation
from lifelong_dask.methods.base import Prediction, Settings

_SUPPORT_SIZES = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_FEWEST_ROWS = 20
_NORMAL = 1e6  # degrees of freedom


class Calibration(Record):
    """By support size: the slope from score to logit, or the deviation of the errors."""

    sizes: tuple[int, ...]
    values: tuple[float, ...]

    def apply(self, scores: Floats, support_sizes: Ints, classification: bool) -> Prediction:
        values = np.interp(np.log1p(support_sizes), np.log1p(self.sizes), self.values)
        if classification:
            return Prediction(scores, probability=expit(values * scores))
        return Prediction(scores, scale=values, freedom=np.full(len(scores), _NORMAL))


def calibrate(validation: Validation, settings: Settings, unit: float) -> Calibration:
    """`unit` is that of the encoding which the calibration will serve."""
    classification = validation.recipe.classes is not None
    (priors,) = validation.priors((settings,))
    values: dict[int, float] = {}
    for size in _SUPPORT_SIZES:
        scores: list[Floats] = [np.empty(0)]
        labels: list[Floats] = [np.empty(0)]
        for fold, prior in zip(validation.folds, priors, strict=True):
            query = fold.block.select_rows(fold.order >= size)
            scale = fold.encoding.unit / unit
            scores.append(scale * prior.adapt(fold.block.select_rows(fold.order < size)).scores(query))
            labels.append(scale * query.y)
        score, y = np.concatenate(scores), np.concatenate(labels)
        if len(y) < _FEWEST_ROWS and values:
            break
        values[size] = _slope(score * y) if classification else _deviation(score - y)
    return Calibration(sizes=tuple(values), values=tuple(values.values()))


def _slope(margins: Floats) -> float:
    """Platt scaling without an offset, so that score, label and probability always agree."""

    def loss(log_slope: float) -> float:
        return np.logaddexp(0.0, -np.exp(log_slope) * margins).sum() + (log_slope - 1) ** 2 / 8

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 12), method="bounded").x))


def _deviation(errors: Floats) -> float:
    """Matched at the 90% quantile, which outliers move less than they move a mean square."""
    return float(np.quantile(np.abs(errors), 0.9) / ndtri(0.95)) if len(errors) else 1.0
