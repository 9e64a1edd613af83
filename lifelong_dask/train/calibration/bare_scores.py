"""Probabilities and intervals for the methods that give a bare score, measured on held-out tasks."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import ScoreCalibration
from lifelong_dask.data.families.base import PaperFamily
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.train.validation.cross_validation import CrossValidation

_SUPPORT_SIZES = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_FEWEST_ROWS = 20


def calibrate_scores(cv: CrossValidation, chosen: Candidate, family: PaperFamily, unit: float) -> ScoreCalibration:
    """`unit` is that of the encoding which the calibration will serve."""
    fitted = cv.fitted(*cv.tune((chosen.settings,), chosen.recipe))
    values: dict[int, float] = {}
    for size in _SUPPORT_SIZES:
        scores: list[Floats] = [np.empty(0)]
        labels: list[Floats] = [np.empty(0)]
        for fold, prior in fitted:
            query = fold.batch.select_rows(fold.order >= size)
            scale = fold.encoding.unit / unit
            scores.append(scale * prior.scores(prior.adapt(fold.batch.select_rows(fold.order < size)), query))
            labels.append(scale * query.y)
        y = np.concatenate(labels)
        if len(y) < _FEWEST_ROWS and values:
            break
        values[size] = family.calibrate(np.concatenate(scores), y)
    return ScoreCalibration(sizes=tuple(values), values=tuple(values.values()))
