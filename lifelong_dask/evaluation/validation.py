"""Scoring settings on tasks, or rows, that neither the encoding nor the prior has seen."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from lifelong_dask.core.arrays import Floats, Ints, Mask
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import MemoryTasks
from lifelong_dask.core.summary import Summary
from lifelong_dask.core.table import Table
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.evaluation.metrics import Metric, known_mean, proper_loss
from lifelong_dask.evaluation.splits import Support, positions, row_folds, split
from lifelong_dask.methods.base import Prediction, Prior, Settings
from lifelong_dask.methods.registry import Chain, fit_chain
from lifelong_dask.methods.ridge import MeanPrior

# Validation works on a random sample of at most this size, which bounds its cost.
SAMPLE_TASKS = 1_000
SAMPLE_ROWS = 50_000
_HELD_OUT_SHARE = 0.3
_MOST_REFITTED_ROWS = 50_000_000


@dataclass(frozen=True)
class Scheme:
    kind: Literal["holdout", "kfold", "loo"] = "kfold"
    over: Literal["tasks", "rows"] = "tasks"
    folds: int = 5
    support: Support = field(default_factory=Support)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in ("holdout", "kfold", "loo"):
            raise unknown("kind of validation", str(self.kind), ["holdout", "kfold", "loo"])
        if self.over not in ("tasks", "rows"):
            raise unknown("unit of validation", str(self.over), ["tasks", "rows"])
        if self.folds < 2:
            raise InputError(f"Validation needs at least 2 folds, not {self.folds}.")

    def __str__(self) -> str:
        kinds = {"holdout": "hold-out", "kfold": f"{self.folds}-fold", "loo": "leave-one-out"}
        return f"{kinds[self.kind]} validation over {self.over}"


@dataclass(frozen=True)
class Fold:
    encoding: Encoding
    training: MemoryTasks
    # The tasks that are scored: their places in the sample, all their rows, and a shuffle of those.
    scored: Ints
    block: Block
    order: Ints
    # Support and query. With none, each row is scored from the rest of its task.
    trials: list[tuple[Block, Block]]

    def scores(self, prior: Prior, metric: Metric) -> Floats:
        unit = self.encoding.unit
        if not self.trials:
            return metric.of(leave_one_out(prior, self.block), self.block, unit)
        scores = [metric.of_models(prior.adapt(support), query, unit) for support, query in self.trials]
        return known_mean(np.array(scores), axis=0)


class Validation:
    """Folds of a sample whose tasks are in random order."""

    def __init__(self, sample: Table, recipe: Recipe, scheme: Scheme, metric: Metric | None = None) -> None:
        if len(sample) == 1:
            scheme = replace(scheme, kind="kfold", over="rows")
        self.sample, self.recipe, self.scheme = sample, recipe, scheme
        self.metric = metric or proper_loss(recipe.classes is not None)
        self.fitted: dict[Settings, list[Prior]] = {}

    @cached_property
    def folds(self) -> list[Fold]:
        scheme, sizes = self.scheme, self.sample.sizes
        if scheme.over == "rows" and scheme.kind != "loo":
            order = positions(self.sample, scheme.seed, "validation")
            if scheme.kind == "holdout":
                masks = [order >= np.repeat(np.ceil((1 - _HELD_OUT_SHARE) * sizes - 1e-9), sizes)]
            else:
                masks = [row_folds(order, sizes, scheme.folds) == fold for fold in range(scheme.folds)]
            return [self._row_fold(mask, order) for mask in masks if mask.any() and not mask.all()]
        tasks = np.arange(len(sizes))
        if scheme.kind == "holdout":
            return [self._task_fold(tasks < max(1, round(_HELD_OUT_SHARE * len(tasks))))]
        # Rows are left out of the adapting only, so there too the prior comes from other tasks.
        count = len(tasks) if (scheme.kind, scheme.over) == ("loo", "tasks") else min(scheme.folds, len(tasks))
        return [self._task_fold(tasks % count == fold) for fold in range(count)]

    def _learn(self, training: Table) -> tuple[Encoding, MemoryTasks]:
        encoding = Encoding.learn(self.recipe, Summary.of(training, self.recipe.target))
        return encoding, encoding.tasks(training)

    def _row_fold(self, held: Mask, order: Ints) -> Fold:
        encoding, training = self._learn(self.sample.select_rows(~held))
        block = encoding.block(self.sample)
        trial = block.select_rows(~held), block.select_rows(held)
        return Fold(encoding, training, np.arange(len(block)), block, order, [trial])

    def _task_fold(self, held: Mask) -> Fold:
        encoding, training = self._learn(self.sample.take(np.flatnonzero(~held)))
        table = self.sample.take(np.flatnonzero(held))
        # Several draws of the support steady the scores of a small sample.
        draws = int(np.clip(20_000 // self.sample.rows, 1, 4))
        orders = [positions(table, self.scheme.seed, "validation", draw) for draw in range(draws)]
        block = encoding.block(table)
        trials = [split(block, order, self.scheme.support) for order in orders if self.scheme.over == "tasks"]
        return Fold(encoding, training, np.flatnonzero(held), block, orders[0], trials)

    def priors(self, chain: Chain) -> list[list[Prior]]:
        """For each setting, its prior in each fold."""
        if any(settings not in self.fitted for settings in chain):
            by_fold = [fit_chain(fold.training, chain) for fold in self.folds]
            self.fitted |= {settings: [priors[step] for priors in by_fold] for step, settings in enumerate(chain)}
        return [self.fitted[settings] for settings in chain]

    def scores(self, chain: Chain, metric: Metric | None = None) -> Floats:
        """For each setting, each task's score; NaN for a task that no fold scores."""
        scores = np.full((len(chain), len(self.sample), 2), 0.0)
        for step, priors in enumerate(self.priors(chain)):
            for fold, prior in zip(self.folds, priors, strict=True):
                own = fold.scores(prior, metric or self.metric)
                scores[step, fold.scored] += np.column_stack([np.nan_to_num(own), ~np.isnan(own)])
        return scores[..., 0] / np.where(scores[..., 1], scores[..., 1], np.nan)


def leave_one_out(prior: Prior, block: Block) -> Prediction:
    if isinstance(prior, MeanPrior):
        return Prediction(prior.leave_one_out(block))
    if np.square(block.sizes).sum() > _MOST_REFITTED_ROWS:
        raise InputError(
            "These tasks are too long to refit once for every row. Leaving one row out has a closed form "
            "for ridge, pooled, arr and pl-g only; for other methods use k-fold validation."
        )
    parts = []
    for first, size in zip(block.starts, block.sizes, strict=False):
        for left_out in np.array_split(np.arange(size), -(-size // 64)):
            others = first + np.nonzero(left_out[:, None] != np.arange(size))[1]
            support = Block.of(block.X[others], block.y[others], np.full(len(left_out), size - 1))
            query = Block.of(block.X[first + left_out], block.y[first + left_out], np.ones_like(left_out))
            parts.append(prior.adapt(support).predict(query))
    return Prediction.concatenate(parts)


def best_of(means: Floats, metric: Metric) -> int:
    """The best setting's place. If none could be scored, the middle of the grid."""
    return len(means) // 2 if np.isnan(means).all() else int(np.nanargmin(metric.sign * means))
