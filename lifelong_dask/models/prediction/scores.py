"""Scores of a predictive distribution, one value for each task.

A task that has none (no rows, or for AUC one class) gets NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of, sum_by_task
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family
from lifelong_dask.models.prediction.predictive import Predictive


@dataclass(frozen=True)
class Score:
    name: str
    title: str
    # With {target} for the target's unit. Empty for a pure number.
    unit: str
    of: Callable[[Predictive, Batch], Floats]
    # Times this, lower is better.
    sign: float = 1.0
    # The largest value that it can take, if there is one.
    most: float | None = None


def mean_by_task(values: Floats, query: Batch) -> Floats:
    weighted = values if query.rows.weight is None else values * query.rows.weight
    return sum_by_task(weighted, query.starts) / np.where(query.mass, query.mass, np.nan)


def _squared_error(predictive: Predictive, query: Batch) -> Floats:
    return mean_by_task(np.square(predictive.errors(query.y)), query)


def _absolute_error(predictive: Predictive, query: Batch) -> Floats:
    return mean_by_task(np.abs(predictive.errors(query.y)), query)


def _squared_log_error(predictive: Predictive, query: Batch) -> Floats:
    return mean_by_task(np.square(predictive.eta - np.log(query.y)), query)


def _poisson_deviance(predictive: Predictive, query: Batch) -> Floats:
    y = np.maximum(predictive.encoding.decode(query.y), 0.0)
    return mean_by_task(2 * scipy.special.kl_div(y, np.maximum(predictive.mean, 1e-12)), query)


def _area_under_roc(predictive: Predictive, query: Batch) -> Floats:
    order = np.lexsort((predictive.eta, owners_of(query.sizes)))
    return _auc(predictive.eta, query.y, query.rows.targets().weight, order, query.starts)


def _codes(query: Batch) -> Ints:
    """Each row's index among the classes. Two classes are coded −1 and +1, and more from 0 up."""
    return np.maximum(query.y, 0).astype(np.int64)


def _probabilities(predictive: Predictive) -> Floats:
    if predictive.probabilities is not None:
        return predictive.probabilities
    # The expected value of a ±1 label is 2p − 1.
    chance = np.clip((predictive.encoded.mean + 1) / 2, 0, 1)
    return np.column_stack([1 - chance, chance])


def _error_rate(predictive: Predictive, query: Batch) -> Floats:
    return mean_by_task((predictive.likeliest() != _codes(query)).astype(np.float64), query)


def _brier_score(predictive: Predictive, query: Batch) -> Floats:
    """Half the squared distance from the true class's corner, which keeps it in [0, 1]."""
    probabilities = _probabilities(predictive)
    truth = _codes(query)[:, None] == np.arange(probabilities.shape[1])
    return mean_by_task(np.square(probabilities - truth).sum(axis=1) / 2, query)


def _log_loss(predictive: Predictive, query: Batch) -> Floats:
    chances = _probabilities(predictive)[np.arange(len(query.y)), _codes(query)]
    return mean_by_task(-np.log(np.maximum(chances, 1e-6)), query)


MSE = Score("mse", "MSE", "{target} squared", _squared_error)
AUC = Score("auc", "AUC", "", _area_under_roc, sign=-1.0)
ERROR = Score("error", "error rate", "", _error_rate, most=1.0)
BRIER = Score("brier", "Brier score", "", _brier_score, most=1.0)
MAE = Score("mae", "absolute error", "{target}", _absolute_error)
LOG_MSE = Score("log-mse", "MSE of logarithms", "", _squared_log_error)
DEVIANCE = Score("deviance", "Poisson deviance", "{target}", _poisson_deviance)
LOG_LOSS = Score("log-loss", "log loss", "nats", _log_loss)
SCORES = {score.name: score for score in (MSE, AUC, ERROR, BRIER, MAE, LOG_MSE, DEVIANCE, LOG_LOSS)}


def find_score(name: str, family: Family) -> Score:
    if name.lower() not in SCORES:
        raise unknown("metric", name, SCORES)
    if name.lower() not in family.metrics:
        raise InputError(f"The metric {name!r} does not fit this kind of target. Use {', '.join(family.metrics)}.")
    return SCORES[name.lower()]


def proper_loss(family: Family) -> Score:
    """Defined on every task, however small, and best for the true mean or probability."""
    return SCORES[family.loss]


@kernel
def _auc(scores: Floats, y: Floats, weights: Floats, order: Ints, starts: Ints) -> Floats:
    areas = np.empty(len(starts) - 1)
    for task in range(len(areas)):
        wins, positives, negatives, row = 0.0, 0.0, 0.0, starts[task]
        while row < starts[task + 1]:
            tied_positives, tied_negatives, first = 0.0, 0.0, row
            while row == first or (row < starts[task + 1] and scores[order[row]] == scores[order[first]]):
                tied_positives += weights[order[row]] * (y[order[row]] > 0)
                tied_negatives += weights[order[row]] * (y[order[row]] <= 0)
                row += 1
            wins += tied_positives * (negatives + tied_negatives / 2)
            positives, negatives = positives + tied_positives, negatives + tied_negatives
        areas[task] = wins / (positives * negatives) if positives and negatives else np.nan
    return areas
