"""What a prior promises of a new task's loss, by the number of rows that the task adapts on."""

import math

import numpy as np

from lifelong_dask.methods.base import Prior
from lifelong_dask.model.calibration import calibrated
from lifelong_dask.numerics.concentration import capped_mean
from lifelong_dask.records.prior import Calibration, Expectation, Promise
from lifelong_dask.validation.metrics import known_mean
from lifelong_dask.validation.race import Candidate, Race

_SUPPORT_SIZES = (0, 1, 2, 3, 5, 8, 16, 32, 64)
_FEWEST_TASKS = 5
# The chance that a bound is too low. The alarm spends as much again.
PROMISE_DELTA = 0.025


def make_promise(race: Race, candidate: Candidate, baseline: Prior, calibration: Calibration | None) -> Promise | None:
    """None if too few tasks could be held out."""
    validation = race.validation
    support = validation.splitter.support
    if validation.scheme.over == "rows" and validation.scheme.kind != "loo":
        return None
    family = candidate.recipe.family
    metric = validation.metric
    fitted = race.fitted(candidate, race.folds)
    typical = int(np.median(support.sizes(validation.sample.sizes)))
    expectations = []
    scatter = 1.0
    for size in sorted({*_SUPPORT_SIZES, typical}):
        if (validation.sample.sizes > size).sum() < _FEWEST_TASKS:
            break
        parts = []
        for fold, prior in fitted:
            shown, query = validation.splitter.cut_at(fold.batch, fold.order, np.full(len(fold.batch), size))
            prediction = prior.predict(prior.adapt(shown), query)
            if calibration and family.has_margin:
                prediction = calibrated(calibration, family, prediction.score, np.full(len(query.y), size))
            parts.append(metric.of(prediction, query, fold.encoding.unit))
        losses = np.concatenate(parts)
        if len(losses := losses[~np.isnan(losses)]) >= _FEWEST_TASKS:
            cap = min(3 * float(losses.mean()), metric.most or math.inf) or 1e-12
            scatter = float(losses.std() / (losses.mean() or 1.0)) if size <= typical else scatter
            bound = capped_mean(losses, cap, PROMISE_DELTA)
            expectations.append(Expectation(support=size, loss=float(losses.mean()), cap=cap, bound=bound))
    if not expectations:
        return None
    later, within = (float(known_mean(race.losses(candidate, folds))) for folds in (race.backtests, race.folds))
    return Promise(
        metric=metric.name,
        support=None if support.varied or validation.scheme.support is None else support.amount,
        expectations=tuple(expectations),
        ahead=later / within if later > within > 0 else 1.0,
        scatter=scatter,
        baseline=baseline.to_record(),
    )
