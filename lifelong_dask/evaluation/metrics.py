"""One score for each task. A task that has none (no rows, or for AUC one class) gets NaN."""

from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.arrays import Floats, Ints, kernel, owners_of, sum_by_task
from lifelong_dask.core.block import Block
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.methods.base import Adapted, Prediction


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    classification: bool
    # Times this, lower is better.
    sign: float = 1.0

    def of_models(self, models: Adapted, query: Block, unit: float) -> Floats:
        return self.of(models.predict(query) if self.name == "brier" else Prediction(models.scores(query)), query, unit)

    def of(self, prediction: Prediction, query: Block, unit: float) -> Floats:
        """`unit` is one encoded unit of the target in the user's units."""
        scores, y = prediction.score, query.y
        if self.name == "auc":
            return _auc(scores, y, np.lexsort((scores, owners_of(query.sizes))), query.starts)
        if self.name == "mse":
            losses = np.square((scores - y) * unit)
        elif self.name == "error":
            losses = ((scores > 0) != (y > 0)).astype(np.float64)
        else:
            # Least squares on ±1 estimates 2p − 1.
            chance = np.clip((scores + 1) / 2, 0, 1) if prediction.probability is None else prediction.probability
            losses = np.square(chance - (y > 0))
        return sum_by_task(losses, query.starts) / np.where(query.sizes, query.sizes, np.nan)


MSE = Metric("mse", "MSE", False)
AUC = Metric("auc", "AUC", True, sign=-1.0)
ERROR = Metric("error", "error rate", True)
BRIER = Metric("brier", "Brier score", True)
METRICS = {metric.name: metric for metric in (MSE, AUC, ERROR, BRIER)}


def find_metric(name: str, classification: bool) -> Metric:
    if name.lower() not in METRICS:
        raise unknown("metric", name, METRICS)
    metric = METRICS[name.lower()]
    if metric.classification != classification:
        fitting = ", ".join(m.name for m in METRICS.values() if m.classification == classification)
        raise InputError(f"The metric {name!r} does not fit this kind of target. Use {fitting}.")
    return metric


def proper_loss(classification: bool) -> Metric:
    """Defined on every task, however small, and best for the true mean or probability."""
    return BRIER if classification else MSE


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
def _auc(scores: Floats, y: Floats, order: Ints, starts: Ints) -> Floats:
    areas = np.empty(len(starts) - 1)
    for task in range(len(areas)):
        wins, positives, negatives, row = 0.0, 0, 0, starts[task]
        while row < starts[task + 1]:
            tied_positives, tied_negatives, first = 0, 0, row
            while row == first or (row < starts[task + 1] and scores[order[row]] == scores[order[first]]):
                tied_positives += y[order[row]] > 0
                tied_negatives += y[order[row]] <= 0
                row += 1
            wins += tied_positives * (negatives + tied_negatives / 2)
            positives, negatives = positives + tied_positives, negatives + tied_negatives
        areas[task] = wins / (positives * negatives) if positives and negatives else np.nan
    return areas
