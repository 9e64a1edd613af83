"""Where held-out rows fell in their predictive distributions. The monitoring and the totals are calibrated on these."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, count_by_task, indices_within, owners_of
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Table
from lifelong_dask.models.base import Effort, Starts
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.ranks import normal_scores, one_step_forecasts
from lifelong_dask.train.auto.selection import Measured
from lifelong_dask.train.validation.cross_validation import CrossValidation, jobs_of
from lifelong_dask.train.validation.origins import origin_before

# With a time, so many of the last periods are followed, in tasks that have about so many rows.
_PERIODS, _MOST_FOLLOWED_SHARE = 16, 0.4
_MOST_TIMED_ROWS = 4_000
_FEWEST_TIMED_TASKS = 30
_MOST_FORECAST_TASKS, _MOST_FORECAST_ORIGINS = 300, 6
# Without one, a few rows of each held-out task are scored.
_ROWS_A_TASK = 5
_MOST_TASKS = 100


class Scored(NamedTuple):
    scores: Floats
    # The period that a row was forecast from, or without a time its task.
    clusters: Floats
    # With a time, the rows' indices in the sample.
    rows: Ints
    # Of the rows' 80% intervals, which say how much each matters to a total. One where there is no interval.
    widths: Floats

    @staticmethod
    def of(predictive: Predictive, query: Batch, clusters: Floats, rows: Ints) -> "Scored":
        ends = predictive.interval(0.8)
        widths = np.ones(len(query.y)) if ends is None else ends[1] - ends[0]
        return Scored(normal_scores(predictive, query), clusters, rows, widths)

    @staticmethod
    def concatenate(parts: Sequence["Scored"]) -> "Scored":
        nothing = Scored(np.empty(0), np.empty(0), np.empty(0, dtype=np.int64), np.empty(0))
        return Scored._make(map(np.concatenate, zip(nothing, *parts, strict=True)))


def one_step_ahead(cv: CrossValidation, chosen: Candidate, like: Predictor) -> Iterator[Scored]:
    """Under a prior that has not seen those periods: the earliest backtest's, if that leaves enough to follow."""
    recipe, sample = chosen.recipe, cv.validation.sample
    assert recipe.frequency and recipe.roles.time
    tasks = max(int(np.searchsorted(sample.starts, _MOST_TIMED_ROWS)), _FEWEST_TIMED_TASKS)
    table = sample.between(0, min(tasks, len(sample)))
    time = table.columns[recipe.roles.time].values
    origin = origin_before(table, recipe.roles.time, min(_PERIODS, _MOST_FOLLOWED_SHARE * table.rows / len(table)))
    earliest = min((origins[0] for origins in cv.validation.origins), default=np.inf)
    if (time > earliest).sum() >= (time > origin).sum() * 2 / 3 > 0:
        ((fold, prior),) = cv.fitted([(chosen, cv.backtests[-1])])
        encoding, past = fold.encoding, time <= earliest
    else:
        encoding = Encoding.of_table(recipe, training := table.select_rows(past := time <= origin))
        prior = chosen.settings.fit(encoding.tasks(training), Starts(effort=Effort(rough=True, member=True)))
    batch, predictor = encoding.batch(table), replace(like, encoding=encoding, prior=prior, knots=None)
    states = prior.adapt(batch.select_rows(past))
    for rows, predictive, query in one_step_forecasts(predictor, states, batch, _ahead(table, past), _PERIODS):
        yield Scored.of(predictive, query, np.rint(recipe.frequency.periods(time[rows])), rows)


def from_origins(cv: CrossValidation, chosen: Candidate, like: Predictor) -> Iterator[Scored]:
    """A horizon at a time, in the backtests."""
    validation = cv.validation
    table = validation.sample.between(0, min(_MOST_FORECAST_TASKS, len(validation.sample)))
    fits, time = cv.fitted(jobs_of(chosen, cv.backtests)), table.columns[chosen.recipe.roles.time or ""].values
    rolled = [(origin, *fit) for origins, fit in zip(validation.origins, fits, strict=True) for origin in origins]
    for number, (origin, fold, prior) in enumerate(rolled[-_MOST_FORECAST_ORIGINS:]):
        ahead, batch = _ahead(table, past := time <= origin), fold.batch.between(0, len(table))
        asked, shown = ~past & (ahead < validation.steps), past & (ahead >= -validation.shown_rows)
        predictor, query = replace(like, encoding=fold.encoding, prior=prior, knots=None), batch.select_rows(asked)
        predictive = predictor.predict(prior.adapt(batch.select_rows(shown)), query)
        # Between two periods, so that it is no period's own.
        yield Scored.of(predictive, query, np.full(len(query.y), number + 0.25), np.flatnonzero(asked))


def _ahead(table: Table, past: np.ndarray) -> Ints:
    return indices_within(table.sizes) - np.repeat(count_by_task(past, table.starts), table.sizes)


def of_new_tasks(cv: CrossValidation, measured: Measured, like: Predictor) -> Iterator[Scored]:
    for fold, prior in cv.fitted(measured.folds):
        for shown, query in fold.trials[:1]:
            count = min(len(query), -(-_MOST_TASKS // len(measured.folds)))
            shown, query = shown.between(0, count), query.between(0, count)
            query = query.select_rows(indices_within(query.sizes) < _ROWS_A_TASK)
            predictor = replace(like, encoding=fold.encoding, prior=prior, knots=None)
            clusters, no_rows = fold.scored[owners_of(query.sizes)] * 1.0, np.empty(0, dtype=np.int64)
            yield Scored.of(predictor.predict(prior.adapt(shown), query), query, clusters, no_rows)
