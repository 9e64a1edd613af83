"""Scoring settings on tasks, or rows, that neither the encoding nor the prior has seen."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask, count_by_task
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.data.table import Table
from lifelong_dask.models.base import Prior
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import Score, proper_loss
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.train.validation.origins import backtest_origins
from lifelong_dask.train.validation.splits import Support, row_folds, splitter_for

# Validation works on a random sample of this size, which bounds its cost. It has at least ten tasks.
SAMPLE_TASKS = 1_000
SAMPLE_ROWS = 50_000
_HELD_OUT_SHARE = 0.3
_MOST_ORIGINS = 3
# Without a horizon, a backtest scores a share of a typical task's rows, up to so many. The second pair is for weighing.
_SCORED_ROWS = (1 / 6, 6), (1 / 4, DEFAULT_HORIZON)
# Series are long from this many rows on. They are fitted once, and then forecast from origin after origin: enough for
# so many forecasts in all, within these limits, and within a quarter of their rows.
_LONG_ROWS, _ROLLED_FORECASTS, _MOST_ROLLED = 250, 80, 20
# A history is short up to this multiple of the support. Without a support, up to a share of a typical task's rows.
_SHORT_SUPPORTS, _SHORT_SHARE, _MOST_SHORT_ROWS = 1.5, 1 / 3, 8
# The support of a small sample is drawn several times, until so many rows are scored, which steadies the scores.
_MOST_DRAWS, _ENOUGH_DRAWN_ROWS = 4, 20_000


@dataclass(frozen=True)
class Scheme:
    kind: Literal["holdout", "kfold", "loo"] = "kfold"
    over: Literal["tasks", "rows"] = "tasks"
    folds: int = 5
    # None if the user did not say.
    support: Support | None = None
    seed: int = 0
    # Whether backtests weigh members, and so must reach as far as a forecast does. Those that calibrate need not.
    weighs: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in ("holdout", "kfold", "loo"):
            raise unknown("kind of validation", str(self.kind), ["holdout", "kfold", "loo"])
        if self.over not in ("tasks", "rows"):
            raise unknown("unit of validation", str(self.over), ["tasks", "rows"])
        if self.folds < 2:
            raise InputError(f"Validation needs at least 2 folds, not {self.folds}.")

    def describe(self, fitted: int) -> str:
        """`fitted` is the number of folds that were scored."""
        folds = (
            f"{self.folds}-fold validation" if fitted >= self.folds else f"{fitted} of {self.folds} validation folds"
        )
        kinds = {"holdout": "hold-out validation", "kfold": folds, "loo": "leave-one-out validation"}
        return f"{kinds[self.kind]} over {self.over}"


@dataclass(frozen=True)
class Fold:
    encoding: Encoding
    training: MemoryTasks
    # The tasks that are scored: their indices in the sample, all their rows, and a shuffle of those.
    scored: Ints
    batch: Batch
    order: Ints
    # Support and query. With none, each row is scored from the rest of its task.
    trials: list[tuple[Batch, Batch]]
    # In a backtest: the same query after few rows if the trial shows all, and the reverse. An ensemble weighs both.
    other_trials: tuple[tuple[Batch, Batch], ...] = ()

    @property
    def all_trials(self) -> list[tuple[Batch, Batch]]:
        return [*self.trials, *self.other_trials]

    def predictions(self, predictor: Predictor) -> Iterator[tuple[Predictive, Batch]]:
        prior = predictor.prior
        if not self.trials:
            yield Predictive(self.encoding, predictor.family, prior.leave_one_out(self.batch)), self.batch
        for support, query in self.trials:
            yield predictor.predict(prior.adapt(support), query), query

    def scores(self, predictor: Predictor, trials: Iterable[tuple[Batch, Batch]], score: Score) -> Floats:
        """Of shape (trials, scored tasks)."""
        cases = ((predictor.prior.adapt(shown), query) for shown, query in trials)
        return np.concatenate([score.of(*pair) for pair in predictor.predict_together(cases)]).reshape(
            -1, len(self.batch)
        )

    def losses(self, prior: Prior, score: Score) -> Floats:
        """Each scored task's mean over the trials."""
        predictor = Predictor(self.encoding, prior)
        if not self.trials:
            return score.of(*next(self.predictions(predictor)))
        return known_mean(self.scores(predictor, self.trials, score), axis=0)


class Validation:
    """Folds of a sample whose tasks are in random order. With a time, backtests follow them.

    A backtest learns from all rows up to an origin, and is scored on each task's next rows.
    """

    def __init__(self, sample: Table, recipe: Recipe, scheme: Scheme, metric: Score | None = None) -> None:
        if recipe.roles.time and scheme.over == "rows" and len(sample) > 1:
            raise InputError("Validation over rows would let later rows predict earlier ones. With a time, use tasks.")
        if len(sample) == 1:
            scheme = replace(scheme, kind="kfold", over="rows")
        self.sample = sample
        self.recipe = recipe
        self.scheme = scheme
        self.splitter = splitter_for(recipe.roles, scheme.support or Support())
        self.metric = metric or proper_loss(recipe.family)

        self._folds: dict[int, Fold] = {}
        self._relatives: dict[Recipe, Validation] = {recipe: self}

    def __reduce__(self) -> tuple[Any, ...]:
        # What was derived is cheaper to derive again than to send.
        return Validation, (self.sample, self.recipe, self.scheme, self.metric)

    def under(self, recipe: Recipe) -> "Validation":
        """The same splits with another encoding."""
        if recipe not in self._relatives:
            self._relatives[recipe] = Validation(self.sample, recipe, self.scheme, self.metric)
        return self._relatives[recipe]

    @cached_property
    def _row_order(self) -> Ints:
        return self.splitter.order(self.sample, self.scheme.seed, "validation")

    @cached_property
    def _held(self) -> list[Mask]:
        """What each fold holds out: rows if the scheme cuts those, and otherwise tasks."""
        scheme, sizes = self.scheme, self.sample.sizes
        if self._cuts_rows:
            if scheme.kind == "holdout" or self.recipe.roles.time:
                masks = [self._row_order >= np.repeat(np.ceil((1 - _HELD_OUT_SHARE) * sizes - 1e-9), sizes)]
            else:
                count = min(scheme.folds, int(sizes.max()))
                masks = [row_folds(self._row_order, sizes, count) == fold for fold in range(count)]
            return [mask for mask in masks if mask.any() and not mask.all()]
        tasks = np.arange(len(sizes))
        if scheme.kind == "holdout":
            return [tasks < max(1, round(_HELD_OUT_SHARE * len(tasks)))]
        # Rows are left out of the adapting only, so there too the prior comes from other tasks.
        count = len(tasks) if (scheme.kind, scheme.over) == ("loo", "tasks") else min(scheme.folds, len(tasks))
        return [tasks % count == fold for fold in range(count)]

    @property
    def _cuts_rows(self) -> bool:
        return self.scheme.over == "rows" and self.scheme.kind != "loo"

    @cached_property
    def steps(self) -> int:
        """How many rows a task a backtest scores."""
        if horizon := self.recipe.roles.horizon:
            # A horizon that leaves too little history is tried as far as it can be, unless it is that of new tasks.
            rows = self.sample.rows // len(self.sample)
            return horizon if 2 * horizon <= rows or self.splitter.support.amount >= 1 else max(rows // 3, 1)
        return self._share_of_a_task(*_SCORED_ROWS[self.scheme.weighs])

    @cached_property
    def few_rows(self) -> int:
        """Up to this many rows, a task's history counts as short."""
        amount = self.splitter.support.amount
        return int(_SHORT_SUPPORTS * amount) if amount >= 1 else self._share_of_a_task(_SHORT_SHARE, _MOST_SHORT_ROWS)

    def _share_of_a_task(self, share: float, most_rows: int) -> int:
        return int(np.clip(np.median(self.sample.sizes) * share, 1, most_rows))

    @cached_property
    def is_long(self) -> bool:
        return bool(self.recipe.roles.time and np.median(self.sample.sizes) >= _LONG_ROWS)

    @cached_property
    def origins(self) -> list[list[float]]:
        """Those of each backtest, whose prior has learned up to the first. The latest backtest comes first.

        At least half of the rows lie before the earliest.
        """
        rows, time = self.sample.rows // len(self.sample), self.recipe.roles.time
        count = min(_MOST_ORIGINS, rows // (2 * self.steps))
        if self.is_long:
            count = max(count, min(_ROLLED_FORECASTS // len(self.sample), _MOST_ROLLED, rows // (4 * self.steps)))
        found = []
        if time:
            times, counts = np.unique(self.sample.columns[time].values, return_counts=True)
            found = backtest_origins(times, counts, len(self.sample), self.steps, count)
        return [found[::-1]] if self.is_long and found else [[origin] for origin in found]

    @property
    def count(self) -> int:
        """Of the folds, without the backtests."""
        return len(self._held)

    @property
    def folds(self) -> list[Fold]:
        return [self.fold(index) for index in range(self.count)]

    def fold(self, index: int) -> Fold:
        if index not in self._folds:
            if index >= self.count:
                self._folds[index] = self._backtest(self.origins[index - self.count])
            else:
                self._folds[index] = (self._row_fold if self._cuts_rows else self._task_fold)(self._held[index])
        return self._folds[index]

    def _learn(self, training: Table) -> tuple[Encoding, MemoryTasks]:
        encoding = Encoding.of_table(self.recipe, training)
        return encoding, encoding.tasks(training)

    def _row_fold(self, held: Mask) -> Fold:
        encoding, training = self._learn(self.sample.select_rows(~held))
        batch = encoding.batch(self.sample)
        trial = batch.select_rows(~held), batch.select_rows(held)
        return Fold(encoding, training, np.arange(len(batch)), batch, self._row_order, [trial])

    def _task_fold(self, held: Mask) -> Fold:
        encoding, training = self._learn(self.sample.take(np.flatnonzero(~held)))
        table = self.sample.take(np.flatnonzero(held))

        fixed = self.recipe.roles.time and not self.splitter.support.varied
        draws = 1 if fixed else int(np.clip(_ENOUGH_DRAWN_ROWS // self.sample.rows, 1, _MOST_DRAWS))
        orders = [self.splitter.order(table, self.scheme.seed, "validation", draw) for draw in range(draws)]
        batch = encoding.batch(table)
        trials = [
            self.splitter.cut(batch, order, turn) for turn, order in enumerate(orders) if self.scheme.over == "tasks"
        ]
        return Fold(encoding, training, np.flatnonzero(held), batch, orders[0], trials)

    def _backtest(self, origins: list[float]) -> Fold:
        """A task shows its last rows before an origin, as many as a support in rows says, or else all."""
        sizes, amount = self.sample.sizes, self.splitter.support.amount
        time = self.sample.columns[self.recipe.roles.time or ""].values
        encoding, training = self._learn(self.sample.select_rows(time <= origins[0]))
        batch, usual, other = encoding.batch(self.sample), [], []
        few = amount if amount >= 1 else np.repeat(1 + np.arange(len(sizes)) % self.few_rows, sizes)
        for past in (time <= origin for origin in origins):
            shown = np.repeat(count_by_task(past, self.sample.starts), sizes)
            ahead = self._row_order - shown
            query = batch.select_rows(~past & (ahead < self.steps) & (shown > 0))
            trials = [(batch.select_rows(past & (ahead >= -rows)), query) for rows in (few, self.shown_rows)]
            usual.append(trials[amount < 1])
            other.append(trials[amount >= 1])
        return Fold(
            encoding, training, np.arange(len(batch)), batch, self._row_order, usual, tuple(other[-_MOST_ORIGINS:])
        )

    @property
    def shown_rows(self) -> int:
        """A backtest shows no older rows than the longest context holds."""
        assert self.recipe.frequency
        return max(Cycles.of(self.recipe.frequency).context(self.steps), 2 * _LONG_ROWS)


def best_of(means: Floats, metric: Score) -> int:
    """The best setting's index. If none could be scored, the middle of the grid."""
    return len(means) // 2 if np.isnan(means).all() else int(np.nanargmin(metric.sign * means))
