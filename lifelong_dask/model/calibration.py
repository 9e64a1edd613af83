"""Probabilities and intervals for the methods that give a bare score, measured on held-out tasks."""

import numpy as np

from lifelong_dask.families.base import Family, PaperFamily, Prediction
from lifelong_dask.methods.base import Settings
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.records.prior import Calibration
from lifelong_dask.validation.folds import Validation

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
