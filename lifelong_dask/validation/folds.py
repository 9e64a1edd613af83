"""Scoring settings on tasks, or rows, that neither the encoding nor the prior has seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError, unknown
from lifelong_dask.methods.base import Prior, Settings
from lifelong_dask.methods.registry import Chain
from lifelong_dask.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.validation.metrics import Metric, known_mean, proper_loss
from lifelong_dask.validation.splits import RandomRows, Support, positions, row_folds

# Validation works on a random sample of at most this size, which bounds its cost.
SAMPLE_TASKS = 1_000
SAMPLE_ROWS = 50_000
_HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Scheme:
    kind: Literal["holdout", "kfold", "loo"] = "kfold"
    over: Literal["tasks", "rows"] = "tasks"
    folds: int = 5
    # None if the user did not say.
    support: Support | None = None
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
    batch: Batch
    order: Ints
    # Support and query. With none, each row is scored from the rest of its task.
    trials: list[tuple[Batch, Batch]]

    def scores(self, prior: Prior, metric: Metric) -> Floats:
        unit = self.encoding.unit
        if not self.trials:
            return metric.of(prior.leave_one_out(self.batch), self.batch, unit)
        scores = [metric.of_prior(prior, support, query, unit) for support, query in self.trials]
        return known_mean(np.array(scores), axis=0)


class Validation:
    """Folds of a sample whose tasks are in random order."""

    def __init__(self, sample: Table, recipe: Recipe, scheme: Scheme, metric: Metric | None = None) -> None:
        if len(sample) == 1:
            scheme = replace(scheme, kind="kfold", over="rows")
        self.sample = sample
        self.recipe = recipe
        self.scheme = scheme
        self.splitter = RandomRows(scheme.support or Support())
        self.metric = metric or proper_loss(recipe.family)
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
        batch = encoding.batch(self.sample)
        trial = batch.select_rows(~held), batch.select_rows(held)
        return Fold(encoding, training, np.arange(len(batch)), batch, order, [trial])

    def _task_fold(self, held: Mask) -> Fold:
        encoding, training = self._learn(self.sample.take(np.flatnonzero(~held)))
        table = self.sample.take(np.flatnonzero(held))
        # Several draws of the support steady the scores of a small sample.
        draws = int(np.clip(20_000 // self.sample.rows, 1, 4))
        orders = [self.splitter.order(table, self.scheme.seed, "validation", draw) for draw in range(draws)]
        batch = encoding.batch(table)
        trials = [self.splitter.cut(batch, order) for order in orders if self.scheme.over == "tasks"]
        return Fold(encoding, training, np.flatnonzero(held), batch, orders[0], trials)

    def priors(self, chain: Chain) -> list[list[Prior]]:
        """For each setting, its prior in each fold."""
        if any(settings not in self.fitted for settings in chain):
            by_fold = [chain[0].fit_chain(fold.training, chain) for fold in self.folds]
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


def best_of(means: Floats, metric: Metric) -> int:
    """The best setting's place. If none could be scored, the middle of the grid."""
    return len(means) // 2 if np.isnan(means).all() else int(np.nanargmin(metric.sign * means))
