"""A boosted trend that all tasks share, beneath their random effects and local trends.

The trees follow the gradient of the marginal likelihood, Ψ⁻¹(y − η), so they spend nothing on what a task's own rows
would explain (Sigrist 2022). There is a booster for each fold of the tasks. The rest of the model is fitted with each
task's out-of-fold trend as one more column, and predictions use the boosters' mean.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Keys, Mask
from lifelong_dask.core.numerics.boosting import REPEATABLE, lightgbm, loaded_booster, split_columns
from lifelong_dask.core.numerics.hashing import distinct_rows
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.boosters import BoosterText
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.parameters import Parameters, modes_at
from lifelong_dask.models.mixed.posterior import find_modes
from lifelong_dask.models.mixed.terms.base import ColumnTerm, FitSoFar

_FEWEST_TASKS = 4
_FOLDS = 4
# Trees between renewals of the tasks' modes.
_STAGE = 10
_MOST_STAGES = 50
_PATIENCE = 2
# Boosting goes on while a stage gains this much log likelihood a row out of fold, and must gain some nats in all.
_LEAST_PROGRESS = 3e-4
_LEAST_GAIN = 3.0
_SETTINGS = {
    "objective": "none",
    "num_leaves": 20,
    "min_data_in_leaf": 10,
    "min_sum_hessian_in_leaf": 1e-3,
    "lambda_l2": 1.0,
    "feature_fraction": 0.8,
    "feature_pre_filter": False,
    "max_bin": 255,
    **REPEATABLE,
}


class TreesRecord(Record):
    boosters: tuple[BoosterText, ...]
    weight: float
    size: float


@dataclass(frozen=True)
class Trees(ColumnTerm):
    # In LightGBM's text format. They give η in units of its scale.
    boosters: tuple[str, ...]
    weight: float = 0.0
    # The standard deviation of their output over the training rows.
    size: float = 1.0
    # Only while it is fitted: the hashes at which the folds part.
    edges: tuple[int, ...] = ()

    form = "trees"
    initial_weight = 1.0

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return settings.trees

    @classmethod
    def proposed(cls, fit: FitSoFar) -> "Trees | None":
        return boost(fit.tasks.sample.batch, fit.parameters, fit.unit, fit.effort.rough)

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)

    @lazy
    def _loaded(self) -> list[Any]:
        return [loaded_booster(text) for text in self.boosters]

    @property
    def penalty_groups(self) -> tuple[tuple[int, float], ...]:
        return ((1, 1.0),)

    def shared_columns(self, batch: Batch) -> Floats:
        return batch.per_row(_out_of_fold, self)[:, None]

    def _mean(self, batch: Batch, **options: bool) -> Floats:
        # In a panel many rows are alike, and trees are slow to ask.
        distinct, indices = distinct_rows(batch.X)
        predictions = (booster.predict(distinct, num_threads=1, **options) for booster in self._loaded)
        return total(predictions)[indices] * self.weight / len(self.boosters)

    def offset(self, batch: Batch) -> Floats:
        return self._mean(batch) if len(batch.y) else np.empty(0)

    def explain(self, batch: Batch) -> Parts:
        """By the trees' Shapley values."""
        parts = self._mean(batch, pred_contrib=True) if len(batch.y) else np.empty((0, batch.dim + 1))
        return Parts(parts[:, :-1], {"intercept": parts[:, -1]})

    def finished(self, weights: Floats) -> Self:
        return replace(self, weight=float(weights[0]), edges=())

    def to_record(self) -> TreesRecord:
        return TreesRecord(boosters=self.boosters, weight=self.weight, size=self.size)

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**dict(TreesRecord.model_validate(stored)))

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        split_on = {column for text in self.boosters for column in split_columns(text)}
        return summary.with_trend(split_on, abs(self.weight) * self.size)


def _out_of_fold(batch: Batch, trees: Trees) -> Floats:
    assert batch.rows.task is not None
    folds = np.searchsorted(np.array(trees.edges, dtype=np.uint64), batch.rows.task)
    trend = np.empty(len(folds))
    for fold in np.unique(folds):
        distinct, indices = distinct_rows(batch.X[folds == fold])
        trend[folds == fold] = trees._loaded[fold].predict(distinct, num_threads=1)[indices]
    return trend


def boost(batch: Batch, at: Parameters, scale: float, rough: bool) -> Trees | None:
    """Trees on top of a fit, as many as raise the likelihood of the tasks that they have not seen. None may."""
    keys = batch.rows.task
    if keys is None or len(batch) < _FEWEST_TASKS or not np.ptp(batch.X, axis=0).any():
        return None
    edges = _fold_edges(keys, len(batch), _FOLDS - 1 if rough else _FOLDS)
    folds = np.searchsorted(edges, keys)
    shared = _Fit(batch, at, scale)
    learners = [_FoldLearner(shared, folds == fold, 0.25 if rough else 0.1) for fold in range(len(edges) + 1)]
    gains = [0.0]
    trends = [np.zeros(len(keys))]
    best, patience = 0, _PATIENCE - 1 if rough else _PATIENCE
    while len(gains) <= _MOST_STAGES and len(gains) - best <= patience:
        with step(f"{len(gains) * _STAGE} trees"):
            gains.append(sum(learner.advance() for learner in learners))
        trends.append(np.choose(folds, [learner.trend for learner in learners]))
        if gains[-1] > gains[best] + _LEAST_PROGRESS * batch.mass.sum():
            best = len(gains) - 1
    best = int(np.argmax(gains))
    if gains[best] < _LEAST_GAIN:
        return None
    texts = tuple(learner.booster.model_to_string(num_iteration=best * _STAGE) for learner in learners)
    return Trees(texts, size=float(trends[best].std()), edges=tuple(edges.tolist()))


def _fold_edges(keys: Keys, tasks: int, folds: int) -> Keys:
    """Hashes that part the tasks into folds with about as many rows, none of them empty."""
    distinct, counts = np.unique(keys, return_counts=True)
    indices = np.searchsorted(np.cumsum(counts), len(keys) * np.arange(1, folds) / folds)
    return distinct[np.unique(np.minimum(indices, tasks - 2))]


class _Fit:
    """What the folds share: the fit without trees, and the binned columns."""

    def __init__(self, batch: Batch, at: Parameters, scale: float) -> None:
        self.batch = batch
        self.family = at.family
        self.scale = scale
        self.offset = at.offset(batch)
        self.mode = modes_at(batch, at)
        self.diagonal = self.mode.covariance.inverse_diagonal()
        self.distinct, self.indices = distinct_rows(batch.X)
        self.data = lightgbm().Dataset(batch.X, params=_SETTINGS, free_raw_data=False).construct()


class _FoldLearner:
    """One fold's booster, with its trend on all rows."""

    def __init__(self, fit: _Fit, held: Mask, rate: float) -> None:
        self._fit = fit
        self._held = held
        # Not the whole mode: its covariance holds a matrix for each task.
        self._point, self._diagonal = fit.mode.point, fit.diagonal
        self.trend = np.zeros(len(held))
        self.booster = lightgbm().Booster(
            _SETTINGS | {"learning_rate": rate}, fit.data.subset(np.flatnonzero(~held).tolist(), _SETTINGS)
        )

    def advance(self) -> float:
        """Add a stage of trees, and give the held-out tasks' gain in log joint density over the fit without trees."""
        fit, training = self._fit, ~self._held
        # Within a stage, each row observes the trend with the precision that the task's other rows leave it.
        precisions = np.maximum(self._diagonal[training] * fit.scale**2, 1e-4)
        slopes = self._point.dual[training] * fit.scale
        start = self.trend[training]
        done = self.booster.current_iteration()
        for _ in range(_STAGE):
            self.booster.update(fobj=lambda trend, _: (precisions * (trend - start) - slopes, precisions))
        if self.booster.current_iteration() > done:
            self.trend += self.booster.predict(fit.distinct, start_iteration=done, num_threads=1)[fit.indices]
        covariance = fit.mode.covariance
        mode = find_modes(
            fit.family, fit.batch, covariance.Z, fit.offset + fit.scale * self.trend, covariance.space, self._point
        )
        self._point = mode.point
        if not fit.family.is_quadratic():
            self._diagonal = mode.covariance.inverse_diagonal()
        held_tasks = self._held[fit.batch.starts[:-1]]
        return float((mode.log_joint - fit.mode.log_joint)[held_tasks].sum())
