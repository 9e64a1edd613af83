"""Probabilities and intervals for the methods that give a bare score, measured on held-out tasks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import Calibration
from lifelong_dask.data.families.base import PaperFamily
from lifelong_dask.models.base import Prior, Settings
from lifelong_dask.models.prediction.predictor import Predictor, sharpened
from lifelong_dask.models.prediction.scores import LOG_LOSS
from lifelong_dask.train.validation.folds import Fold, Validation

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


def learn_sharpness(fitted: Sequence[tuple[Fold, Prior]]) -> float:
    """Classes that are fitted one against the rest do not hear each other's evidence, and so are too cautious."""
    trials = [
        pair
        for fold, prior in fitted
        for pair in itertools.islice(fold.predictions(Predictor(fold.encoding, prior)), 2)
    ]

    def loss(log_power: float) -> float:
        losses = [
            LOG_LOSS.of(replace(predictive, encoded=sharpened(predictive.encoded, math.exp(log_power))), query)
            for predictive, query in trials
        ]
        return sum(float(np.nansum(by_task)) for by_task in losses) + log_power**2 / 2

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-1, 1), method="bounded", options={"xatol": 0.01}).x)
