"""Adapting the shipped prior to a panel: a tuned copy of the network, and trees that correct it.

Both also see the calendar, the covariates and which series it is. How much say each gets is learned on the latest
origins, from fits to the earlier ones.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask, indices_among, owners_of
from lifelong_dask.core.numerics.boosting import REPEATABLE, lightgbm, loaded_booster
from lifelong_dask.core.numerics.quantiles import MEDIAN
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.records.series import AdaptationRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.panel.frequency import DAY, WEEK, YEAR
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.episodes import cut_episodes
from lifelong_dask.models.series.contexts.gaps import Lookup, recent_means, zeroed
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.contexts.reader import (
    ContextReader,
    described_columns,
    kinds_of_columns,
    standardised,
)
from lifelong_dask.models.series.pretrained.description import CANDIDATES, Description, describe
from lifelong_dask.models.series.pretrained.network import (
    Examples,
    Network,
    Training,
    decile_losses,
    spread_of,
    trained,
)

_MOST_COLUMNS, _MOST_NAMED_SERIES = 24, 16
# With fewer rows to learn from or to check on, the shipped prior stays as it is.
_FEWEST_ROWS = 100
_FEWEST_OTHER_SERIES, _MOST_COMMON_PERIODS = 5, 20_000
_HELD_SHARE = 0.3
# How often episodes ask about one row, on average.
_MOST_ASKINGS = 6
# The tuned copy's share, the trees' and the widening before any evidence, and the horizons that count as much.
_USUAL, _HALF_TRUSTED = np.array([0.5, 0.3, 1.08]), 12
_SHARES = (0.0, 0.3, 0.6, 0.9)
_WIDENINGS = np.exp(np.linspace(-0.5, 0.5, 11))
# An error counts for the trees as at most so many spreads.
_FARTHEST = 8.0
_TREES = {
    "objective": "huber",
    "alpha": 0.7,
    "metric": "l1",
    "learning_rate": 0.14,
    "num_leaves": 24,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.25,
    "max_bin": 47,
    "bin_construct_sample_cnt": 3_000,
    "boost_from_average": False,
    **REPEATABLE,
}
_PATIENCE, _FEWEST_TREES, _MOST_TREES = 15, 20, 250
_ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS = 130, 20, 550
# In the loss, a forecast counts as at least this wide, in typical errors.
_LEAST_SPREAD = 0.5


@dataclass(frozen=True)
class Adaptation:
    learned: AdaptationRecord
    reader: ContextReader

    def __reduce__(self) -> tuple[Any, ...]:
        return Adaptation, (self.learned, self.reader)

    @lazy
    def _tuned(self) -> Network:
        return Network.from_record(self.learned.tuned).astype(np.float64)

    @lazy
    def _booster(self) -> Any:
        return loaded_booster(self.learned.booster or "")

    def inputs(self, question: Question, rows: Batch) -> tuple[Floats, Floats]:
        """Further ones for the network, and then those that only the trees can use."""
        learned, cycles, time = self.learned, Cycles(*self.reader.cycles), rows.rows.time
        assert time is not None and rows.rows.task is not None
        series = indices_among(learned.series, rows.rows.task)
        found = [*standardised(rows.X, learned.columns).T, *(series == np.arange(len(learned.series))[:, None])]
        with np.errstate(all="ignore"):
            for past, now in zip(question.x.transpose(2, 0, 1), question.x_ahead.T, strict=True):
                then = Lookup(past, question.owners)
                found += [now - then.at(-question.ahead % max(length, 1)) for length in cycles[:2]]
                found += [*(now - recent_means(past, (cycles.first / 3 + 1, 5 * cycles.first + 5))[:, question.owners])]
        position = self.reader.periods(time) % max(cycles.first, 1) / max(cycles.first, 1)
        found += [
            wave(2 * np.pi * turns * position) for turns in (1, 2, 3) * bool(cycles.first) for wave in (np.sin, np.cos)
        ]
        others = [position, series, self.reader.effect(rows)]
        if 0 < cycles.days <= 1:
            found += [*(time % WEEK // DAY == np.arange(7)[:, None])]
            others += [(time + 3 * DAY) % WEEK]
        others += [time % YEAR] * learned.sees_time_of_year
        others += self._other_series(self.reader.periods(time), question.ahead) if learned.common_changes else []
        return zeroed(np.array(found, float).reshape(-1, len(time)).T).clip(-6, 6), np.column_stack(others)

    def _other_series(self, periods: Floats, ahead: Ints) -> list[Floats]:
        """How all series moved before the origin, and from there on a season earlier, as far as training saw it."""
        first, second, _ = self.reader.cycles
        sums = np.append(0.0, np.cumsum(self.learned.common_changes))
        origins = self.learned.last_period - periods + ahead

        def moved(age: Floats, count: Ints | int) -> Floats:
            begin, end = (np.interp(each, np.arange(len(sums)), sums, left=np.nan) for each in (age, age + count))
            return zeroed(end - begin)

        earlier = [moved(origins + -ahead % length, ahead) for length in (first, second) if length]
        return [*(moved(origins, count) for count in (1, 3, max(first, 8))), *earlier]

    def quantiles(self, described: Description, plain: Floats, question: Question, rows: Batch) -> Floats:
        """Of z. `plain` are those of the shipped network."""
        learned, (further, others) = self.learned, self.inputs(question, rows)
        features = np.hstack([described.features, further])
        tuned = self._tuned.quantiles(features)
        moves = self._booster.predict(_for_trees(features, others, plain), num_threads=1)
        return _combined(plain, tuned, moves, learned.tuned_share, learned.trees_share, learned.widening)


def _combined(
    plain: Floats, tuned: Floats, moves: Floats, tuned_share: float, trees_share: float, widening: float
) -> Floats:
    quantiles = plain + tuned_share * (tuned - plain)
    median = quantiles[:, MEDIAN, None]
    return median + widening * (quantiles - median) + (trees_share * moves * spread_of(plain))[:, None]


def _for_trees(features: Floats, others: Floats, plain: Floats) -> Floats:
    """The candidates as seen from the network's forecast, in units of its spread."""
    median, spread = plain[:, MEDIAN, None], spread_of(plain)[:, None] + 1e-6
    return np.hstack(
        [(features[:, :CANDIDATES] - median) / spread, features[:, CANDIDATES:], others, median, spread],
        dtype=np.float32,
    )


def adapted(sample: MemoryTasks, reader: ContextReader, support: int | None, most_rows: int) -> AdaptationRecord | None:
    """Learns from the earlier episodes, checks on the later ones, and then learns from all."""
    batch = sample.batch
    question, asked, values = cut_episodes(
        batch, reader, sample.design.horizon, support, min(most_rows, _MOST_ASKINGS * len(batch.y))
    )
    if len(asked) < 2 * _FEWEST_ROWS:
        return None
    rows = Batch.of_rows(batch.rows.take(asked), np.array([len(asked)]))
    periods = reader.periods(np.asarray(rows.rows.time))
    cut = np.quantile(periods - question.ahead, 1 - _HELD_SHARE, method="lower")
    earlier, held = periods <= cut, periods - question.ahead >= cut
    if min(held.sum(), earlier.sum()) < _FEWEST_ROWS:
        return None
    learned = _unlearned(sample, reader)
    described = describe(question, Cycles(*reader.cycles), reader.usual_scale, np.float32)
    further, others = Adaptation(learned, reader).inputs(question, rows)
    features, weights = np.hstack([described.features, further], dtype=np.float32), rows.rows.targets().weight
    examples = Examples(features, (values - described.base) / described.unit, described.floor, weights / weights.mean())
    plain = Network.shipped().astype(np.float32).quantiles(described.features)
    trees = _Trees(_for_trees(features, others, plain), plain, examples)
    tuned = _tuned(examples.take(earlier), asked[earlier]).quantiles(features[held])
    count, moves = trees.tried(earlier, held)
    # The rows held out are as much evidence as the horizons that they span.
    horizons = np.ptp(periods[held]) / sample.design.horizon
    trust = horizons / (horizons + _HALF_TRUSTED)
    tuned_share, trees_share, widening = (
        trust * _best_shares(plain[held], tuned, moves, examples.take(held)) + (1 - trust) * _USUAL
    )
    found = {"tuned": _tuned(examples, asked).to_record(), "booster": trees.grown(count)}
    return learned.model_copy(
        update=found | {"tuned_share": tuned_share, "trees_share": trees_share, "widening": widening}
    )


def _tuned(examples: Examples, asked: Ints) -> Network:
    # Neighbouring episodes ask about the same rows, which are no more evidence for that.
    evidence = min(len(asked), 4 * len(np.unique(asked)))
    steps = int(np.clip(evidence / _ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
    training = Training(steps, rate=1e-3, batch=256, decay=5.0, toward_start=True, least_spread=_LEAST_SPREAD)
    shipped = Network.shipped()
    start = shipped.with_inputs(examples.features.shape[1] + 1 - len(shipped.layers[0]))
    *_, network = trained(start, examples, training, np.random.default_rng(0))
    return network


def _unlearned(sample: MemoryTasks, reader: ContextReader) -> AdaptationRecord:
    design, keys = sample.design, np.sort(sample.batch.task_keys)
    columns = np.flatnonzero(np.isin(kinds_of_columns(design), ["covariate", "holiday"]))
    strongest = np.argsort(-np.abs(reader.effects.weights * design.spreads)[columns], kind="stable")[:_MOST_COLUMNS]
    return AdaptationRecord(
        **_common_changes(sample.batch, reader),
        columns=described_columns(design, columns[strongest]),
        series=keys if 1 < len(keys) <= _MOST_NAMED_SERIES else keys[:0],
        # In a single year it would only tell the trees which rows they have seen.
        sees_time_of_year=bool(reader.cycles[2] and np.ptp(np.asarray(sample.batch.rows.time)) > 2 * YEAR),
    )


def _common_changes(batch: Batch, reader: ContextReader) -> dict[str, Any]:
    """Each series' changes count in its own usual ones. Of a few series, the mean would tell each one's rows."""
    periods, changes = reader.periods(np.asarray(batch.rows.time)), np.diff(reader.values(batch), prepend=np.nan)
    changes[np.diff(periods, prepend=np.inf) != 1] = np.nan
    changes /= pd.Series(np.abs(changes)).groupby(owners_of(batch.sizes)).transform("mean").to_numpy() + 1e-300
    by_age = pd.Series(changes.clip(-_FARTHEST, _FARTHEST)).groupby(periods.max() - periods)
    common = by_age.mean().where(by_age.count() >= _FEWEST_OTHER_SERIES).dropna()
    ages = range(int(min(common.index.to_numpy().max(initial=-1) + 1, _MOST_COMMON_PERIODS)))
    return {"common_changes": common.reindex(ages, fill_value=0.0).round(2).tolist(), "last_period": periods.max()}


def _loss_weights(plain: Floats, examples: Examples) -> Floats:
    return examples.weights / (spread_of(plain) + _LEAST_SPREAD)


class _Trees:
    """They learn how far the shipped network's median is off, in its spreads."""

    def __init__(self, features: Floats, plain: Floats, examples: Examples) -> None:
        spread = spread_of(plain) + 1e-6
        errors = np.clip((examples.z - plain[:, MEDIAN]) / spread, -_FARTHEST, _FARTHEST)
        self._features = features
        self._data = lightgbm().Dataset(features, errors, weight=spread * _loss_weights(plain, examples), params=_TREES)

    def tried(self, earlier: Mask, held: Mask) -> tuple[int, Floats]:
        """The best number of trees, and how far those move the rows held out."""
        training, checking = (self._data.subset(np.flatnonzero(part).tolist()) for part in (earlier, held))
        stop = lightgbm().early_stopping(_PATIENCE, verbose=False)
        booster = lightgbm().train(_TREES, training, _MOST_TREES, [checking], callbacks=[stop])
        return booster.best_iteration, booster.predict(self._features[held], num_threads=1)

    def grown(self, count: int) -> str:
        return str(lightgbm().train(_TREES, self._data, max(count, _FEWEST_TREES)).model_to_string())


def _best_shares(plain: Floats, tuned: Floats, moves: Floats, examples: Examples) -> Floats:
    weights = _loss_weights(plain, examples)

    def loss(choice: tuple[float, float, float]) -> float:
        return float(decile_losses(_combined(plain, tuned, moves, *choice), examples) @ weights)

    tuned_share, trees_share, _ = min(itertools.product(_SHARES, _SHARES, [1.0]), key=loss)
    return np.array(min(((tuned_share, trees_share, float(widening)) for widening in _WIDENINGS), key=loss))
