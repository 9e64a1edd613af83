"""A prior's validation loss on a new task, by the number of rows that the task adapts on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.concentration import capped_mean
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.core.records.prior import Expectation, ValidationLoss
from lifelong_dask.models.base import Prior
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.prediction.scores import proper_loss
from lifelong_dask.train.auto.selection import Measured
from lifelong_dask.train.validation.cross_validation import CrossValidation
from lifelong_dask.train.validation.folds import Fold, Validation
from lifelong_dask.train.validation.splits import Support

_SUPPORT_SIZES = (0, 1, 2, 3, 5, 8, 16, 32, 64)
_FEWEST_TASKS = 5
# The chance that a bound is too low. The alarm spends as much again.
BOUND_DELTA = 0.025


def validated_support(support: float | None) -> Support:
    return Support() if support is None else Support(support)


def learn_validation_loss(
    cv: CrossValidation, measured: Measured, baseline: Prior, predictor: Predictor
) -> ValidationLoss | None:
    """None if too few tasks could be held out. Each fold's prior is calibrated as the predictor is."""
    validation = cv.validation
    if validation.scheme.over == "rows" and validation.scheme.kind != "loo":
        return None
    metric = proper_loss(predictor.family)
    asked = validation.scheme.support
    support = None if asked is None or asked.varied else asked.amount

    sizes = [size for size in _SUPPORT_SIZES if (validation.sample.sizes > size).sum() >= _FEWEST_TASKS]
    supports = [validated_support(support).sizes, *(partial(np.full_like, fill_value=size) for size in sizes)]
    by_fold = cv.map_fitted(_held_out_losses, measured.folds, supports, predictor, measured.tasks)
    losses, *others = (
        np.concatenate([np.empty(0), *(of_fold[k] for of_fold in by_fold)]) for k in range(len(supports))
    )
    if len(losses) < _FEWEST_TASKS:
        return None
    by_size = dict(zip(sizes, others, strict=True))
    mean = float(losses.mean()) or 1e-12
    cap = min(3 * mean, metric.most or math.inf)
    later = float(known_mean(cv.losses(measured.backtests, metric)))
    return ValidationLoss(
        metric=metric.name,
        support=support,
        loss=mean,
        cap=cap,
        bound=capped_mean(losses, cap, BOUND_DELTA),
        expectations=tuple(Expectation(support=size, loss=met.mean()) for size, met in by_size.items() if len(met)),
        ahead=later / mean if later > mean else 1.0,
        scatter=float(losses.std() / mean),
        tasks=len(losses),
        baseline=baseline.to_record(),
    )


def _held_out_losses(
    fold: Fold,
    prior: Prior,
    validation: Validation,
    supports: Sequence[Callable[[Ints], Ints]],
    like: Predictor,
    counted: Mask,
) -> list[Floats]:
    """For each rule that says how many rows a task adapts on, the losses of the tasks that have rows left."""
    predictor = replace(like, encoding=fold.encoding, prior=prior, interval_calibration=None, knots=None)
    if prior.has_uncertainty:
        predictor = replace(predictor, calibration=None)
    cuts = (validation.splitter.cut_at(fold.batch, fold.order, sizes_of(fold.batch.sizes)) for sizes_of in supports)
    by_support = fold.scores(predictor, cuts, proper_loss(like.family))
    return [losses[~np.isnan(losses) & counted[fold.scored]] for losses in by_support]
