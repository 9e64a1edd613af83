"""One score for each task. A task that has none (no rows, or for AUC one class) gets NaN."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.data.batch import Batch
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.families.base import Family, Prediction
from lifelong_dask.methods.base import Prior
from lifelong_dask.numerics.arrays import Floats, Ints, owners_of, sum_by_task
from lifelong_dask.numerics.compiling import kernel


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    # From a prediction, its query, and one encoded unit of the target in the user's units.
    of: Callable[[Prediction, Batch, float], Floats]
    # Times this, lower is better.
    sign: float = 1.0
    # The largest value that it can take, if there is one.
    most: float | None = None
    # Whether it needs no more of a prediction than the score.
    from_scores: bool = False

    def of_prior(self, prior: Prior, support: Batch, query: Batch, unit: float) -> Floats:
        states = prior.adapt(support)
        bare = self.from_scores and prior.family is None
        prediction = Prediction.bare(prior.scores(states, query)) if bare else prior.predict(states, query)
        return self.of(prediction, query, unit)


def mean_by_task(values: Floats, query: Batch) -> Floats:
    weighted = values if query.rows.weight is None else values * query.rows.weight
    return sum_by_task(weighted, query.starts) / np.where(query.mass, query.mass, np.nan)


def _squared_error(prediction: Prediction, query: Batch, unit: float) -> Floats:
    return mean_by_task(np.square((prediction.mean - query.y) * unit), query)


def _absolute_error(prediction: Prediction, query: Batch, unit: float) -> Floats:
    return mean_by_task(np.abs(prediction.mean - query.y) * unit, query)


def _squared_log_error(prediction: Prediction, query: Batch, unit: float) -> Floats:
    return mean_by_task(np.square(prediction.score - np.log(query.y)), query)


def _poisson_deviance(prediction: Prediction, query: Batch, unit: float) -> Floats:
    return mean_by_task(2 * scipy.special.kl_div(query.y, np.maximum(prediction.mean, 1e-12)), query)


def _area_under_roc(prediction: Prediction, query: Batch, unit: float) -> Floats:
    order = np.lexsort((prediction.score, owners_of(query.sizes)))
    return _auc(prediction.score, query.y, query.rows.targets().weight, order, query.starts)


def _codes(query: Batch) -> Ints:
    """Each row's place among the classes. Two classes are coded −1 and +1, and more from 0 up."""
    return np.maximum(query.y, 0).astype(np.int64)


def _probabilities(prediction: Prediction) -> Floats:
    if prediction.probabilities is not None:
        return prediction.probabilities
    # The expected value of a ±1 label is 2p − 1.
    chance = np.clip((prediction.mean + 1) / 2, 0, 1)
    return np.column_stack([1 - chance, chance])


def _error_rate(prediction: Prediction, query: Batch, unit: float) -> Floats:
    return mean_by_task((prediction.likeliest() != _codes(query)).astype(np.float64), query)


def _brier_score(prediction: Prediction, query: Batch, unit: float) -> Floats:
    """Half the squared distance from the true class's corner, which keeps it in [0, 1]."""
    probabilities = _probabilities(prediction)
    truth = _codes(query)[:, None] == np.arange(probabilities.shape[1])
    return mean_by_task(np.square(probabilities - truth).sum(axis=1) / 2, query)


def _log_loss(prediction: Prediction, query: Batch, unit: float) -> Floats:
    chances = _probabilities(prediction)[np.arange(len(query.y)), _codes(query)]
    return mean_by_task(-np.log(np.maximum(chances, 1e-6)), query)


MSE = Metric("mse", "MSE", _squared_error)
AUC = Metric("auc", "AUC", _area_under_roc, sign=-1.0, from_scores=True)
ERROR = Metric("error", "error rate", _error_rate, most=1.0, from_scores=True)
BRIER = Metric("brier", "Brier score", _brier_score, most=1.0)
MAE = Metric("mae", "absolute error", _absolute_error)
LOG_MSE = Metric("log-mse", "MSE of logarithms", _squared_log_error)
DEVIANCE = Metric("deviance", "Poisson deviance", _poisson_deviance)
LOG_LOSS = Metric("log-loss", "log loss", _log_loss)
METRICS = {metric.name: metric for metric in (MSE, AUC, ERROR, BRIER, MAE, LOG_MSE, DEVIANCE, LOG_LOSS)}


def find_metric(name: str, family: Family) -> Metric:
    if name.lower() not in METRICS:
        raise unknown("metric", name, METRICS)
    if name.lower() not in family.metrics:
        raise InputError(f"The metric {name!r} does not fit this kind of target. Use {', '.join(family.metrics)}.")
    return METRICS[name.lower()]


def proper_loss(family: Family) -> Metric:
    """Defined on every task, however small, and best for the true mean or probability."""
    return METRICS[family.loss]


def known_mean(values: Floats, axis: int | None = None) -> Floats:
    """The mean of what is not NaN; NaN, and no warning, where nothing is."""
    known = ~np.isnan(values)
    counts = known.sum(axis=axis)
    return np.where(known, values, 0.0).sum(axis=axis) / np.where(counts, counts, np.nan)


def mean_and_error(values: Floats) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(known_mean(values)), float(error)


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
