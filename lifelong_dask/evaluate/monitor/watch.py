"""The alarm's two sequential tests: of the tasks' losses, and of where rows fall in their predictive distributions."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.alarm import (
    first_alarm,
    log_evidence,
    log_evidence_of_chances,
    log_evidence_of_shift,
)
from lifelong_dask.evaluate.monitor.displacement import chance_of_so_many, far_scores
from lifelong_dask.models.prediction.ranks import normal_scores, one_step_forecasts
from lifelong_dask.models.states import States
from lifelong_dask.predict.model import Model
from lifelong_dask.train.calibration.reference_scores import ASSUMED, calibrated
from lifelong_dask.train.validation.validation_loss import BOUND_DELTA

# The chance of a false alarm. Half of it allows for validation's own error, and each test has a quarter.
FALSE_ALARM = 2 * BOUND_DELTA
WATCH_ALPHA = FALSE_ALARM / 4
_MOST_PERIODS = 600
# A row is far off if so rare. That counts once it holds for this share of a period's rows, and for two.
_RARITIES, _LEAST_FAR_SHARE = {"rare": 4e-3, "very rare": 3e-4}, 0.15
# What tasks are taken to share beside that shock, as those of one region do.
_MOST_LEFT_SHARED = 0.25

Cause = Literal["loss", "forecasts too low", "forecasts too high", "intervals too narrow", "some series far off"]
_SHIFTED: tuple[Cause, ...] = ("forecasts too low", "forecasts too high", "intervals too narrow", "some series far off")


class Alarm(NamedTuple):
    cause: Cause | None
    after_tasks: int | None
    after_periods: int | None
    # Whether it would have rung if these rows had been as bad as rows can be.
    could_ring: bool


def cluster_sums(model: Model, table: Table, states: States, ahead: Ints) -> pd.DataFrame:
    """Of the rows from `ahead` = 0 on, by period, or without a time by task: their number, and their scores' sums."""
    batch, frequency = model.encoding.batch(table), model.encoding.recipe.frequency
    scores = np.full(table.rows, np.nan)
    if batch.rows.time is None or frequency is None:
        query, owners = batch.select_rows(ahead >= 0), owners_of(table.sizes)
        scores[ahead >= 0] = normal_scores(model.predictor.predict(states, query), query)
        keys = {"file": np.minimum.reduceat(table.sources, table.starts[:-1])[owners], "task": table.tasks[owners]}
    else:
        for rows, predictive, query in one_step_forecasts(model.predictor, states, batch, ahead, _MOST_PERIODS):
            scores[rows] = normal_scores(predictive, query)
        keys = {"period": np.rint(frequency.periods(batch.rows.time))}
    z = calibrated(scores, model.reference_scores or ASSUMED)
    chances = 2 * scipy.special.ndtr(-np.abs(far_scores(scores, model.reference_scores or ASSUMED)))
    rare = {name: (chances < chance) & ("period" in keys) for name, chance in _RARITIES.items()}
    frame = pd.DataFrame({**keys, "rows": 1.0, "high": z, "far": _farness(z), **rare})
    return frame[~np.isnan(scores)].groupby(list(keys)).sum()


def _farness(z: Floats) -> Floats:
    """Standard normal if z is, and high where z lies far out on either side."""
    return scipy.special.ndtri(np.maximum(1 - 2 * scipy.special.ndtr(-np.abs(z)), 0.005))


def loss_evidence(tasks: pd.DataFrame, worst_case: bool = False) -> Floats:
    """Tasks are independent only within the period of training, so later rows are left to the other test."""
    losses = tasks["cap"] if worst_case else np.minimum(tasks["loss"], tasks["cap"])
    return log_evidence(np.where(tasks["later"], tasks["bound"], losses), tasks["bound"].to_numpy())


def shift_evidence(model: Model, clusters: pd.DataFrame) -> Floats:
    """Of shape (causes, clusters). The e-values are averaged over the causes."""
    rows, usual = clusters["rows"].to_numpy(), model.reference_scores or ASSUMED
    sums = np.array([clusters["high"], -clusters["high"], clusters["far"]])
    chances = []
    for name, chance in _RARITIES.items():
        counts = clusters[name].to_numpy(np.int64)
        # A shock to all tasks shows in the period's mean, and makes far rows likelier by just that much.
        # The far rows raise that mean themselves, so it counts up to two deviations of such a shock.
        distance = -scipy.special.ndtri(chance / 2) - np.minimum(np.abs(sums[0] / rows), 2 * usual.correlation**0.5)
        given = np.clip(2 * scipy.special.ndtr(-distance / np.sqrt(1 - usual.correlation)), chance, 1 / 2)
        many, found = counts >= np.maximum(_LEAST_FAR_SHARE * rows, 2), np.ones(len(rows))
        shared = min(usual.correlation, _MOST_LEFT_SHARED)
        found[many] = chance_of_so_many(counts[many], rows[many].astype(np.int64), given[many], shared)
        chances.append(found)
    evidence = [
        *(log_evidence_of_shift(each / rows, rows, usual) for each in sums),
        log_evidence_of_chances(np.array(chances)),
    ]
    return np.array(evidence) - math.log(len(evidence))


def watch(model: Model, tasks: pd.DataFrame, clusters: pd.DataFrame) -> Alarm:
    if not model.validation_loss and not model.reference_scores:
        return Alarm(None, None, None, False)
    if model.validation_loss and (after := first_alarm(loss_evidence(tasks), WATCH_ALPHA)):
        return Alarm("loss", after, None, True)
    evidence = shift_evidence(model, clusters)
    if after := first_alarm(np.logaddexp.reduce(evidence), WATCH_ALPHA):
        cause = _SHIFTED[int(evidence[:, after - 1].argmax())]
        if "period" in clusters.index.names:
            return Alarm(cause, len(tasks), after, True)
        return Alarm(cause, after, None, True)
    highest = calibrated(np.full(len(clusters), np.inf), model.reference_scores or ASSUMED)
    worst = clusters.assign(high=highest * clusters["rows"], far=_farness(highest) * clusters["rows"])
    worst = worst.assign(**dict.fromkeys(_RARITIES, clusters["rows"] * ("period" in clusters.index.names)))
    possible = [np.logaddexp.reduce(shift_evidence(model, worst))]
    if model.validation_loss:
        possible.append(loss_evidence(tasks, worst_case=True))
    return Alarm(None, None, None, any(first_alarm(each, WATCH_ALPHA) for each in possible))
