"""Trees on episodes: tasks are cut as a new task will be, and trees learn the error of a simple first guess.

They catch what a model's form misses, such as intermittent demand, promotions, or a dose's rise and fall. Without
trees, the first guess is a naive rule. Quantiles come from the errors on tasks that the trees have not seen.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Mask, owners_of
from lifelong_dask.core.numerics.boosting import REPEATABLE, lightgbm, loaded_booster
from lifelong_dask.core.numerics.quantiles import LEVELS, mean_of
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.records.prior import EpisodesRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction, bounded_exp
from lifelong_dask.data.sources import Design, MemoryTasks, TaskSource
from lifelong_dask.models.base import COLD, Settings, Starts
from lifelong_dask.models.series.episodes.cutting import cut_at_random, cut_in_time
from lifelong_dask.models.series.episodes.lag_features import Form, LagFeatures, LagFeaturizer, Start, Tallies
from lifelong_dask.models.series.quantile_prior import QuantilePrior
from lifelong_dask.models.series.response import WIDEST_LOG

# Query rows in all episodes, for a final fit and for one that only weighs the member.
_MOST_ROWS = 40_000
_MOST_ROUGH_ROWS = 10_000
_MOST_NAIVE_ROWS = 2_500
_PSEUDO_COUNTS = np.geomspace(0.01, 100, 17)
_FOLDS = 5
_BINNED_ROWS = 3_000
# An error counts as at most this many times the errors' 80% quantile.
_FARTHEST = 12.0
_LEARNING_RATES = {"identity": 0.12, "log": 0.12, "rate": 0.08, "classes": 0.08}
# The rows that an episode of classes shows, since classes have no window.
_CLASS_HISTORY = 40
# The penalty on the slopes of the errors' size.
_SPREAD_PENALTY = 5.0
_ROWS_A_BIN = 300
_MOST_BINS = 12
_SETTINGS = {
    "min_data_in_leaf": 20,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "feature_pre_filter": False,
    "lambda_l2": 1.0,
    **REPEATABLE,
}
_Boosted = tuple[list[str], Floats, Mask]
_OBJECTIVES: dict[str, dict[str, Any]] = {
    "identity": {"objective": "huber", "alpha": 1.0, "metric": "l1", "extra_trees": True},
    "log": {"objective": "huber", "alpha": 1.0, "metric": "l1"},
    # Where a first guess is far too low, Newton's step overshoots without bound.
    "rate": {"objective": "poisson", "max_delta_step": 1.0},
}


class _Growth(NamedTuple):
    """How much is spent on trees. `step` multiplies the learning rate."""

    boosters: int
    most_trees: int
    patience: int
    leaves: int
    step: float
    # The bins are placed by a sample of so many rows, or else by all.
    binned_rows: int | None = None


_ROUGH_GROWTH = _Growth(boosters=1, most_trees=83, patience=8, leaves=20, step=2.0)
_FULL_GROWTH = _Growth(boosters=3, most_trees=250, patience=15, leaves=20, step=1.0)


@dataclass(frozen=True)
class EpisodesPrior(QuantilePrior[Tallies]):
    learned: EpisodesRecord
    featurizer: LagFeaturizer

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodesPrior, (self.learned, self.featurizer)

    @lazy
    def _boosters(self) -> list[Any]:
        return [loaded_booster(text) for text in self.learned.boosters]

    def start(self, tasks: int) -> Tallies:
        return self.featurizer.begin(tasks)

    def update(self, states: Tallies, rows: Batch) -> Tallies:
        return self.featurizer.update(states, rows)

    def predict(self, states: Tallies, query: Batch) -> Prediction:
        learned, featurizer = self.learned, self.featurizer
        outputs = featurizer.pooled.shape[1]
        if learned.pseudo_counts is not None:
            chances = _shares(featurizer.classes_shown(states), learned.pseudo_counts)[owners_of(query.sizes)]
            log_odds = np.log(chances) if outputs > 2 else scipy.special.logit(chances[:, 1])
            return Prediction(log_odds, chances @ np.linspace(-1, 1, outputs), chances)
        features = featurizer.featurize(states, query)
        found = np.zeros((len(query.y), outputs) if outputs > 2 else len(query.y))
        if self._boosters and len(query.y):
            by_booster = (booster.predict(features.matrix, raw_score=True, num_threads=1) for booster in self._boosters)
            found = total(by_booster) / len(self._boosters)
        if featurizer.form == "classes":
            chances = scipy.special.softmax(found if outputs > 2 else np.column_stack([0 * found, found]), axis=1)
            return Prediction(found, chances @ np.linspace(-1, 1, outputs), chances)
        response, offset = featurizer.response, query.rows.targets().offset
        if featurizer.form == "rate":
            mean = bounded_exp(features.start + found) * features.unit
            return response.prediction(mean, mean[:, None] * self._errors(features.start + found))
        log_spread = _with_constant(features.reach) @ learned.spread
        middle = (features.start + features.unit * found)[:, None]
        errors = (features.unit * np.exp(log_spread))[:, None] * self._errors(log_spread)
        if featurizer.form == "identity":
            quantiles = middle + errors
        else:
            quantiles = response.from_logarithm(middle + errors.clip(-WIDEST_LOG, WIDEST_LOG) + offset[:, None])
        return response.prediction(mean_of(quantiles), quantiles)

    def _errors(self, keys: Floats) -> Floats:
        return np.column_stack([np.interp(keys, self.learned.keys, column) for column in self.learned.errors.T])

    def to_record(self) -> EpisodesRecord:
        return self.learned

    @staticmethod
    def from_record(record: EpisodesRecord) -> "EpisodesPrior":
        return EpisodesPrior(record, LagFeaturizer.model_validate(record.featurizer.model_dump()))


@dataclass(frozen=True)
class Episodes(Settings):
    scale: str = "identity"
    # How many rows a new task will bring, if that is known.
    support: int | None = None

    method = "episodes"
    options: ClassVar = {"scale": ("identity", "log", "rate")}
    iterative = True
    reads_coefficients = False

    @classmethod
    def check(cls, design: Design) -> None:
        if design.classes:
            raise InputError("episodes can be named for a numeric target only. For classes, auto tries it.")

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> EpisodesPrior:
        form = cast(Form, "classes" if tasks.design.classes else self.scale)
        return _fit(tasks.sample, form, "level", self.support, _MOST_ROUGH_ROWS if starts.effort.rough else _MOST_ROWS)


@dataclass(frozen=True)
class Naive(Settings):
    """A task's mean, its last value, its value a season ago, or the median of those in four seasons.

    For classes, its last one or their shares.
    """

    rule: str = "mean"

    method = "naive"
    options: ClassVar = {"rule": ("mean", "last", "season", "seasons")}
    reads_coefficients = False

    @classmethod
    def check(cls, design: Design) -> None:
        if design.classes:
            raise InputError("naive can be named for a numeric target only. For classes, auto tries it.")

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> EpisodesPrior:
        if self.rule != "mean" and tasks.design.frequency is None:
            raise InputError(f"naive:rule={self.rule} needs --time.")
        if tasks.design.classes:
            return _fit_shares(tasks.sample, cast(Start, self.rule))
        return _fit(tasks.sample, "identity", cast(Start, self.rule), None, _MOST_NAIVE_ROWS)


def _episodes(
    sample: MemoryTasks, featurizer: LagFeaturizer, support: int | None, most_rows: int
) -> tuple[Tallies, Batch]:
    """What each episode has shown, and the rows that it asks about."""
    if sample.design.frequency:
        length = featurizer.reader.length if featurizer.reader else _CLASS_HISTORY
        shown, query = cut_in_time(sample.batch, support, sample.design.horizon, length, most_rows)
    else:
        shown, query = cut_at_random(sample.batch, support, most_rows)
    return featurizer.update(featurizer.begin(len(shown)), shown), query


def _fit_shares(sample: MemoryTasks, start: Start) -> EpisodesPrior:
    """The pseudo-counts have the classes' shares in all tasks, and their number is the best on episodes."""
    featurizer = LagFeaturizer.of(sample, "classes", start)
    states, query = _episodes(sample, featurizer, None, _MOST_NAIVE_ROWS)
    shown, met = featurizer.classes_shown(states)[owners_of(query.sizes)], featurizer.responses(query)
    usual = _shares(featurizer.responses(sample.batch).sum(axis=0), np.ones(met.shape[1]))

    def log_loss(pseudo_counts: Floats) -> float:
        return -float(np.vdot(met, np.log(_shares(shown, pseudo_counts))))

    pseudo_counts, none = min(np.outer(_PSEUDO_COUNTS, usual), key=log_loss), np.empty(0)
    learned = EpisodesRecord(
        featurizer=featurizer, boosters=(), spread=none, keys=none, errors=none, pseudo_counts=pseudo_counts
    )
    return EpisodesPrior(learned, featurizer)


def _shares(counts: Floats, pseudo_counts: Floats) -> Floats:
    return (counts + pseudo_counts) / (counts.sum(axis=-1, keepdims=True) + pseudo_counts.sum())


def _fit(sample: MemoryTasks, form: Form, start: Start, support: int | None, most_rows: int) -> EpisodesPrior:
    if form in ("log", "rate") and not LagFeaturizer.of(sample, "identity", start).response.is_amount:
        raise InputError(f"episodes:scale={form} needs a target that is never negative, and not always zero.")
    featurizer = LagFeaturizer.of(sample, form, start)
    states, query = _episodes(sample, featurizer, support, most_rows)
    features = featurizer.featurize(states, query)
    if form == "classes":
        labels = np.maximum(query.y, 0)
    elif form == "rate":
        labels = np.maximum(featurizer.response.target(query), 0.0) / features.unit
    else:
        labels = (featurizer.responses(query)[:, 0] - features.start) / features.unit
    without_trees: _Boosted = [], np.zeros(len(labels)), np.ones(len(labels), dtype=bool)
    growth = _ROUGH_GROWTH if most_rows < _MOST_ROWS else _growth(len(labels), len(sample.batch.y))
    if featurizer.reader and len(sample.batch.y) > 2 * _BINNED_ROWS:
        # Sorting all values of a series' many lags, to place so few bins, would take a fifth of the time.
        growth = growth._replace(binned_rows=_BINNED_ROWS)
    boosters, found, scored = _boost(featurizer, features, labels, query, growth) if start == "level" else without_trees
    spread: Floats = np.empty(0)
    keys, errors = _error_table(np.zeros(1), np.ones(1))
    if form == "rate":
        log_means = (features.start + found)[scored]
        keys, errors = _error_table(log_means, labels[scored] / np.exp(log_means))
    elif form != "classes":
        reach, left = _with_constant(features.reach[scored]), (labels - found)[scored]
        # A row is asked about in many episodes, so one outlier would fill a whole tail.
        farthest = _FARTHEST * np.quantile(np.abs(left), 0.8)
        left = np.clip(left, -farthest, farthest) if farthest else left
        spread = _spread(reach, left)
        keys, errors = _error_table(reach @ spread, left / np.exp(reach @ spread))
        if start != "level":
            # A naive rule is taken at its word.
            errors = (errors - errors[:, ::-1]) / 2
    learned = EpisodesRecord(featurizer=featurizer, boosters=(), spread=spread, keys=keys, errors=errors)
    # A copy is not validated. LightGBM's own text needs no check, which would take a tenth of the time to grow it.
    return EpisodesPrior(learned.model_copy(update={"boosters": tuple(boosters)}), featurizer)


def _growth(asked_rows: int, distinct_rows: int) -> _Growth:
    """More rows bear larger trees and longer steps, and then half as many trees do as well."""
    # Episodes can ask about a row many times. It counts twice at most.
    pace = float(np.interp(min(asked_rows, 2 * distinct_rows), (_MOST_ROUGH_ROWS, _MOST_ROWS), (1, 2)))
    return _Growth(
        boosters=int(np.clip(_MOST_ROWS // max(asked_rows, 1), 1, _FULL_GROWTH.boosters)),
        most_trees=round(_FULL_GROWTH.most_trees / pace),
        patience=round(_FULL_GROWTH.patience / pace),
        leaves=round(_FULL_GROWTH.leaves * pace),
        step=pace**0.75,
    )


def _boost(featurizer: LagFeaturizer, features: LagFeatures, labels: Floats, query: Batch, growth: _Growth) -> _Boosted:
    """A booster for each of as many folds of the tasks as the work allows, and their outputs on the rows held out."""
    assert query.rows.task is not None
    tasks = np.unique(query.rows.task, return_inverse=True)[1]
    # With few tasks, episodes are held out instead.
    folds = (tasks if tasks.max() + 1 >= _FOLDS else np.repeat(np.arange(len(query)), query.sizes)) % _FOLDS
    settings = _SETTINGS | _objective(featurizer) | {"boost_from_average": featurizer.form == "classes"}
    settings |= {"learning_rate": _LEARNING_RATES[featurizer.form] * growth.step, "num_leaves": growth.leaves}
    if growth.binned_rows:
        settings["bin_construct_sample_cnt"] = growth.binned_rows
    data = lightgbm().Dataset(
        features.matrix,
        labels,
        weight=query.rows.weight,
        init_score=features.start if featurizer.form == "rate" else None,
        categorical_feature=list(range(len(featurizer.levels))),
        params=settings,
    )
    boosters, found, scored = [], np.zeros(len(labels)), np.zeros(len(labels), dtype=bool)
    for fold in range(growth.boosters):
        held = folds == fold
        if held.all() or not held.any():
            continue
        training, checking = (data.subset(np.flatnonzero(part).tolist()) for part in (~held, held))
        stop = lightgbm().early_stopping(growth.patience, verbose=False)
        booster = lightgbm().train(settings, training, growth.most_trees, [checking], callbacks=[stop])
        boosters.append(booster.model_to_string())
        if featurizer.form != "classes":
            found[held] = booster.predict(features.matrix[held], raw_score=True, num_threads=1)
        scored |= held
    return boosters, found, scored if scored.any() else ~scored


def _objective(featurizer: LagFeaturizer) -> dict[str, Any]:
    if featurizer.form != "classes":
        return _OBJECTIVES[featurizer.form]
    classes = featurizer.pooled.shape[1]
    return {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}


def _with_constant(columns: Floats) -> Floats:
    return np.column_stack([columns, np.ones(len(columns))])


def _spread(reach: Floats, errors: Floats) -> Floats:
    """The weights of a linear fit to the logarithm of an error's size. The first is the distance ahead's."""
    sizes = np.abs(errors)
    logarithms = np.log(sizes + sizes.mean() / 5 + 1e-9)
    centred = reach[:, :-1] - reach[:, :-1].mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + _SPREAD_PENALTY * np.eye(centred.shape[1]), centred.T @ logarithms)
    return np.append(slopes, logarithms.mean() - reach[:, :-1].mean(axis=0) @ slopes)


def _error_table(keys: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The errors' quantiles in bins of rising keys."""
    bins = np.array_split(np.argsort(keys, kind="stable"), int(np.clip(len(keys) // _ROWS_A_BIN, 1, _MOST_BINS)))
    return np.array([keys[rows].mean() for rows in bins]), np.array(
        [np.quantile(errors[rows], LEVELS) for rows in bins]
    )
