"""Where a target falls in its own predictive distribution. Rows of any size and family compare on that scale."""

from collections.abc import Iterator

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, indices_within
from lifelong_dask.core.numerics.hashing import draw
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.states import States

_KNOWN = scipy.special.ndtri(LEVELS)
# The ranks at which one level's share of the probability ends and the next one's begins.
_EDGES = np.array([0.0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1.0])
_FARTHEST = 10.0


def normal_scores(predictive: Predictive, query: Batch) -> Floats:
    """Standard normal if the model is right, and positive for a target above its median.

    A value that has a probability of its own, such as a class or a zero, gets a random one of the ranks that it spans.
    For a method that gives a bare score, this is the encoded error.
    """
    time = np.zeros(len(query.y)) if query.rows.time is None else query.rows.time + 0.0
    rows = (
        np.repeat(query.task_keys, query.sizes) + indices_within(query.sizes).astype(np.uint64) + time.view(np.uint64)
    )
    chance, indices = draw(rows, "ranks") / 2.0**64, np.arange(len(rows))
    if (probabilities := predictive.probabilities) is not None:
        met = indices, np.maximum(query.y, 0).astype(np.int64)
        return _score_of(probabilities.cumsum(axis=1)[met] - chance * probabilities[met])
    if (quantiles := predictive.quantiles(LEVELS)) is None:
        return -predictive.errors(query.y) / predictive.encoding.unit
    y = predictive.encoding.decode(query.y)
    rounding = 1e-9 * predictive.encoding.unit
    below, at_most = ((quantiles < y[:, None] + side * rounding).sum(axis=1) for side in (-1, 1))
    # Beyond the outer quantiles, the line from the median goes on.
    left = np.where(below == len(LEVELS), MEDIAN, np.maximum(below - 1, 0))
    right = np.where(below == 0, MEDIAN, np.minimum(below, len(LEVELS) - 1))
    share = (y - quantiles[indices, left]) / np.maximum(quantiles[indices, right] - quantiles[indices, left], rounding)
    between = np.clip(_KNOWN[left] + share * (_KNOWN[right] - _KNOWN[left]), -_FARTHEST, _FARTHEST)
    return np.where(at_most > below, _score_of(_EDGES[below] + chance * (_EDGES[at_most] - _EDGES[below])), between)


def _score_of(ranks: Floats) -> Floats:
    return np.clip(scipy.special.ndtri(np.clip(ranks, 0.0, 1.0)), -_FARTHEST, _FARTHEST)


def one_step_forecasts(
    predictor: Predictor, states: States, batch: Batch, ahead: Ints, most: int
) -> Iterator[tuple[Ints, Predictive, Batch]]:
    """Each row from the rows before it, which makes a task's scores independent. `ahead` numbers the rows."""

    def steps(states: States) -> Iterator[tuple[States, Batch]]:
        for step in range(min(int(ahead.max(initial=-1)) + 1, most)):
            yield states, (query := batch.select_rows(ahead == step))
            states = predictor.prior.update(states, query)

    rows = np.argsort(ahead, kind="stable")[np.count_nonzero(ahead < 0) :]
    for predictive, query in predictor.predict_together(steps(states)):
        done, rows = np.split(rows, [len(query.y)])
        yield done, predictive, query
