"""How held-out rows fell in their predictive distributions. The gate and the alarm take that as normal."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy

from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.errors import NUMERICAL_FAILURES
from lifelong_dask.methods.base import Effort, Starts
from lifelong_dask.numerics.arrays import Floats, count_by_task, owners_of, places_within
from lifelong_dask.prediction.predictor import Predictor
from lifelong_dask.prediction.ranks import normal_scores, one_step_scores
from lifelong_dask.records.prior import UsualScores
from lifelong_dask.stacking.settings import Candidate
from lifelong_dask.validation.auto import Measured
from lifelong_dask.validation.race import Race

_MOST_QUANTILES = 199
# So many rows that fall just as they should are added, which steadies a small sample.
_IDEAL_ROWS = 19
# With a time, a prior is fitted without the last periods of some tasks, and then follows those.
_PERIODS = 16
_MOST_TIMED_ROWS = 4_000
_FEWEST_TIMED_TASKS = 30
# Without one, a few rows of each held-out task are scored.
_ROWS_A_TASK = 5
_MOST_TASKS = 100
LEAST_CORRELATION = 0.05


def _levels(count: int) -> Floats:
    return np.arange(1, count + 1) / (count + 1)


# For a prior that has not measured its own: as they should be, but with much in common.
ASSUMED = UsualScores(quantiles=tuple(scipy.special.ndtri(_levels(99))), rows=99, clusters=12, correlation=0.25)


def calibrated(scores: Floats, usual: UsualScores) -> Floats:
    """Standard normal if rows fall as the held-out ones did. No row counts as rarer than the rarest of those."""
    return scipy.special.ndtri(np.interp(scores, usual.quantiles, _levels(len(usual.quantiles))))


def learn_usual_scores(race: Race, chosen: Candidate, measured: Measured, like: Predictor) -> UsualScores | None:
    """None if too few rows could be held out."""
    parts: list[Floats] = []
    # They serve the monitoring alone, which has `ASSUMED` where the earlier rows cannot be fitted.
    with suppress(*NUMERICAL_FAILURES), np.errstate(all="ignore"):
        timed = chosen.recipe.roles.time
        parts = _of_last_periods(race, chosen, like) if timed else _of_tasks(race, measured, like)
    scores, clusters = np.hstack([np.empty((2, 0)), *parts])
    if len(scores) < _IDEAL_ROWS or not np.isfinite(scores).all():
        return None
    steadied = np.append(scores, scipy.special.ndtri(_levels(_IDEAL_ROWS)))
    quantiles = np.quantile(steadied, _levels(min(len(steadied), _MOST_QUANTILES)), method="weibull")
    _, places, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    usual = UsualScores(quantiles=tuple(quantiles), rows=len(scores), clusters=len(sizes), correlation=0.0)
    z = calibrated(scores, usual)
    correlation = (np.square(np.bincount(places, z)).sum() - z @ z) / max(sizes @ (sizes - 1), 1)
    # A few periods say little of how much the next may share, so this errs upward.
    return usual.model_copy(update={"correlation": float(min(1.5 * max(correlation, 0) + LEAST_CORRELATION, 0.9))})


def _of_last_periods(race: Race, chosen: Candidate, like: Predictor) -> list[Floats]:
    """With the prior of the earliest backtest, if that leaves enough periods to follow."""
    recipe, sample = chosen.recipe, race.validation.sample
    assert recipe.clock and recipe.roles.time
    tasks = max(int(np.searchsorted(sample.starts, _MOST_TIMED_ROWS)), _FEWEST_TIMED_TASKS)
    table = sample.between(0, min(tasks, len(sample)))
    time = table.columns[recipe.roles.time].values
    origin = np.quantile(time, max(1 - _PERIODS * len(table) / table.rows, 0.6), method="lower")
    earliest = min(race.validation.origins, default=np.inf)
    if (time > earliest).sum() >= (time > origin).sum() * 2 / 3 > 0:
        ((fold, prior),) = race.fitted([(chosen, race.backtests[-1])])
        encoding, past = fold.encoding, time <= earliest
    else:
        encoding = Encoding.of_table(recipe, training := table.select_rows(past := time <= origin))
        prior = chosen.settings.fit(encoding.tasks(training), Starts(effort=Effort(rough=True, member=True)))
    batch = encoding.batch(table)
    ahead = places_within(table.sizes) - np.repeat(count_by_task(past, table.starts), table.sizes)
    predictor = replace(like, encoding=encoding, prior=prior)
    steps = one_step_scores(predictor, prior.adapt(batch.select_rows(past)), batch, ahead, _PERIODS)
    return [np.array([scores, np.rint(recipe.clock.periods(time[rows]))]) for rows, scores in steps]


def _of_tasks(race: Race, measured: Measured, like: Predictor) -> list[Floats]:
    parts = []
    for fold, prior in race.fitted(measured.folds):
        for shown, query in fold.trials[:1]:
            count = min(len(query), -(-_MOST_TASKS // len(measured.folds)))
            shown, query = shown.between(0, count), query.between(0, count)
            query = query.select_rows(places_within(query.sizes) < _ROWS_A_TASK)
            predictive = replace(like, encoding=fold.encoding, prior=prior).predict(prior.adapt(shown), query)
            parts.append(np.array([normal_scores(predictive, query), fold.scored[owners_of(query.sizes)]]))
    return parts
