"""Probabilities and intervals for the methods that give a bare score, measured on held-out tasks."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from lifelong_dask.families.base import Family, PaperFamily, Prediction
from lifelong_dask.methods.base import Prior, Settings
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.records.prior import Calibration
from lifelong_dask.validation.folds import Fold, Validation
from lifelong_dask.validation.metrics import LOG_LOSS

_SUPPORT_SIZES = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_FEWEST_ROWS = 20


def calibrate(validation: Validation, settings: Settings, family: PaperFamily, unit: float) -> Calibration:
    """`unit` is that of the encoding which the calibration will serve."""
    (priors,) = validation.priors((settings,))
    values: dict[int, float] = {}
    for size in _SUPPORT_SIZES:
        scores: list[Floats] = [np.empty(0)]
        labels: list[Floats] = [np.empty(0)]
        for fold, prior in zip(validation.folds, priors, strict=True):
            query = fold.batch.select_rows(fold.order >= size)
            scale = fold.encoding.unit / unit
            scores.append(scale * prior.scores(prior.adapt(fold.batch.select_rows(fold.order < size)), query))
            labels.append(scale * query.y)
        y = np.concatenate(labels)
        if len(y) < _FEWEST_ROWS and values:
            break
        values[size] = family.calibrate(np.concatenate(scores), y)
    return Calibration(sizes=tuple(values), values=tuple(values.values()))


def calibrated(calibration: Calibration, family: Family, scores: Floats, support_sizes: Floats) -> Prediction:
    assert isinstance(family, PaperFamily)
    return family.calibrated(
        scores, np.interp(np.log1p(support_sizes), np.log1p(calibration.sizes), calibration.values)
    )


def sharpened(prediction: Prediction, power: float) -> Prediction:
    assert prediction.probabilities is not None
    return prediction._replace(
        probabilities=scipy.special.softmax(power * np.log(np.maximum(prediction.probabilities, 1e-300)), axis=1)
    )


def learn_sharpness(fitted: Sequence[tuple[Fold, Prior]]) -> float:
    """Classes that are fitted one against the rest do not hear each other's evidence, and so are too cautious."""
    trials = [
        (prior.predict(prior.adapt(shown), query), query) for fold, prior in fitted for shown, query in fold.trials[:2]
    ]

    def loss(log_power: float) -> float:
        losses = [LOG_LOSS.of(sharpened(prediction, math.exp(log_power)), query, 1.0) for prediction, query in trials]
        return sum(float(np.nansum(own)) for own in losses) + log_power**2 / 2

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-1, 1), method="bounded", options={"xatol": 0.01}).x)
