"""Temperature calibration. Classes that are fitted one against the rest do not hear each other's evidence, and so
are too cautious. Raising their probabilities to a power mends that.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.models.base import Prior
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.train.validation.folds import Fold

_TRIALS_A_FOLD = 2


def best_inverse_temperature(probabilities: Floats, classes: Floats, weights: Floats, penalty: float) -> float:
    """The power with the least weighted log loss, plus a penalty on its squared logarithm."""
    logarithms = np.log(np.maximum(probabilities, 1e-300))
    met = logarithms[np.arange(len(classes)), classes.astype(np.int64)]

    def loss(log_power: float) -> float:
        power = math.exp(log_power)
        return weights @ (np.logaddexp.reduce(power * logarithms, axis=1) - power * met) + penalty * log_power**2

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-1, 1), method="bounded", options={"xatol": 0.01}).x)


def calibrate_temperature(fitted: Sequence[tuple[Fold, Prior]]) -> float:
    """Of one model, on its held-out tasks, which each count once."""
    parts = [
        (predictive.probabilities, query.y, query.rows.targets().weight / np.repeat(query.mass, query.sizes))
        for fold, prior in fitted
        for predictive, query in itertools.islice(fold.predictions(Predictor(fold.encoding, prior)), _TRIALS_A_FOLD)
    ]
    probabilities, classes, weights = map(np.concatenate, zip(*parts, strict=True))
    return best_inverse_temperature(probabilities, classes, weights, penalty=0.5)
