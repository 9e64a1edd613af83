"""Scaling a model's intervals by the errors that it made on held-out rows, by the distance ahead."""

from collections.abc import Sequence

import numpy as np

from lifelong_dask.core.records.prior import IntervalCalibration
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.panel.frequency import DAY
from lifelong_dask.models.base import Prior, PriorSummary
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.prediction.predictor import steps_ahead
from lifelong_dask.train.validation.cross_validation import CrossValidation, jobs_of
from lifelong_dask.train.validation.folds import Fold

_LEVEL = 0.9
_POWERS = (0.0, 0.15, -0.15, 0.3, 0.5)
_FEWEST_ROWS = 20


def calibrate_intervals(cv: CrossValidation, candidate: Candidate) -> IntervalCalibration | None:
    validation = cv.validation.under(candidate.recipe)
    if not (cv.folds and validation.fold(0).trials):
        return None
    step = (validation.fold(0).training.batch.typical_gap if candidate.recipe.roles.time else None) or 1.0
    within = _scale(cv.fitted(jobs_of(candidate, cv.folds)), step) or (1.0, 0.0)
    beyond = _scale(cv.fitted(jobs_of(candidate, cv.backtests)), step) or within
    # All tasks share a period's surprises, and a few origins see few of them. So a forecast is never narrowed.
    beyond = (max(beyond[0], 1.0), max(beyond[1], 0.0)) if beyond[0] < 1 or beyond[1] < 0 else beyond
    return IntervalCalibration(factors=(within[0], beyond[0]), powers=(within[1], beyond[1]), step=step)


def with_slope_error(
    interval_calibration: IntervalCalibration, encoding: Encoding, learned: PriorSummary
) -> IntervalCalibration:
    """A weight that varies between tasks has its error in the prior already. A shared line's matters far ahead."""
    time = encoding.recipe.roles.time
    if time not in encoding.term_names or learned.root is None or learned.mean_errors is None:
        return interval_calibration
    column = encoding.term_names.index(time)
    error = 0.0 if learned.root[column].any() else learned.mean_errors[column] * encoding.terms[column].factor
    # The weight of a date is per day, and times count seconds.
    error /= DAY if encoding.kinds[time] == "date" else 1.0
    return interval_calibration.model_copy(update={"slope_error": float(error)})


def _scale(fitted: Sequence[tuple[Fold, Prior]], step: float) -> tuple[float, float] | None:
    """The factor and the power under which the errors' quantile is met with the least pinball loss."""
    parts = [np.empty((2, 0))]
    for fold, prior in fitted:
        assert prior.family
        for support, query in fold.trials:
            states = prior.adapt(support)
            prediction = prior.predict(states, query)
            ratios = prior.family.shortfall(prediction, query.y, _LEVEL)
            parts.append(np.array([ratios, 1 + steps_ahead(states, query, step)]))
    ratios, steps = np.hstack(parts)
    if len(ratios) < _FEWEST_ROWS:
        return None

    def fit(power: float) -> tuple[float, float, float]:
        factor = float(np.quantile(ratios / steps**power, _LEVEL))
        excess = ratios - factor * steps**power
        # A power must earn its place.
        return (
            float(np.maximum(_LEVEL * excess, (_LEVEL - 1) * excess).mean()) * (1.01 if power else 1.0),
            factor,
            power,
        )

    _, factor, power = min(map(fit, _POWERS))
    return float(np.clip(factor, 0.5, 10.0)), power
