"""The one way from a prior and tasks' states to a predictive distribution."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, indices_within
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.numerics.hashing import mix
from lifelong_dask.core.numerics.quantiles import LEVELS
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.records.prior import IntervalCalibration, ScoreCalibration
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.base import Family, PaperFamily, Prediction
from lifelong_dask.data.panel.target_range import UNBOUNDED, Range
from lifelong_dask.models.base import Prior, PriorSummary
from lifelong_dask.models.prediction.monotone import Knots, constrained
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.states import States

# Backtests say nothing of distances beyond this many steps, so the calibration stays as it is there.
_FARTHEST_WIDENED = 24
# Bounds the rows of joined queries, plus their tasks times the columns. Few columns still have a state of some size.
_JOINED_CELLS, _FEWEST_COLUMNS = 20_000, 16


@dataclass(frozen=True)
class Predictor:
    encoding: Encoding
    prior: Prior
    # What held-out tasks said of the prior's uncertainty. A model has at most one of these.
    calibration: ScoreCalibration | None = None
    interval_calibration: IntervalCalibration | None = None
    inverse_temperature: float = 1.0
    # For the columns that have a monotone constraint.
    knots: Knots | None = None
    target_range: Range = UNBOUNDED

    @property
    def family(self) -> Family:
        return self.prior.family or self.encoding.recipe.family

    @lazy
    def learned(self) -> PriorSummary:
        return self.prior.summary()

    def predict(self, states: States, query: Batch) -> Predictive:
        if self.knots and len(query.y):
            prediction = constrained(self._with_quantiles, self.encoding, self.knots, states, query)
        else:
            prediction = self._calibrated(states, query)
        ranks = partial(self._ranks, states, query, prediction)
        return Predictive(self.encoding, self.family, prediction, ranks, target_range=self.target_range)

    def _with_quantiles(self, states: States, query: Batch) -> Prediction:
        prediction = self._calibrated(states, query)
        return prediction._replace(quantiles=self.family.quantiles(prediction, LEVELS))

    def _calibrated(self, states: States, query: Batch) -> Prediction:
        prediction = self.prior.predict(states, query)
        if self.inverse_temperature != 1:
            prediction = tempered(prediction, self.inverse_temperature)
        elif self.interval_calibration:
            prediction = self._widened(prediction, self.interval_calibration, states, query)
        elif self.calibration and isinstance(family := self.family, PaperFamily):
            shown = np.log1p(np.repeat(states.sizes, query.sizes))
            values = np.interp(shown, np.log1p(self.calibration.sizes), self.calibration.values)
            prediction = family.calibrated(prediction.score, values)
        if prediction.variance is not None and query.rows.novelty is not None and not self.encoding.recipe.classes:
            prediction = prediction.less_certain(query.rows.novelty @ self._novelty_variances)
        return prediction

    def predict_after(self, support: Batch, query: Batch) -> Predictive:
        """For two batches of the same new tasks."""
        pairs = ((support.between(*span), query.between(*span)) for span in support.spans())
        parts = [self.predict(self.prior.adapt(shown), asked) for shown, asked in pairs]
        return parts[0] if len(parts) == 1 else Predictive.concatenate(parts)

    def predict_together(self, cases: Iterable[tuple[States, Batch]]) -> Iterator[tuple[Predictive, Batch]]:
        """Small queries of one table are joined, in their order, since a call costs more than a few rows do."""
        cases = iter(cases)
        for first in cases:
            count = _JOINED_CELLS // (len(first[1]) * max(self.encoding.dim, _FEWEST_COLUMNS) + len(first[1].y) + 1)
            states, queries = zip(first, *itertools.islice(cases, count), strict=True)
            yield self.predict(states[0].concatenate(states), query := Batch.concatenate(queries)), query

    def _widened(
        self, prediction: Prediction, interval_calibration: IntervalCalibration, states: States, query: Batch
    ) -> Prediction:

        beyond = (
            np.zeros(len(query.y)) if query.rows.time is None else np.maximum(query.rows.time - self.encoding.end, 0.0)
        )
        if interval_calibration.slope_error:
            prediction = prediction.less_certain(np.square(interval_calibration.slope_error * beyond))
        case = (beyond > 0).astype(np.int64)
        steps = 1 + np.minimum(steps_ahead(states, query, interval_calibration.step), _FARTHEST_WIDENED)
        return prediction.widened(
            np.array(interval_calibration.factors)[case] * steps ** np.array(interval_calibration.powers)[case]
        )

    def unseen_category_deviations(self, prediction: Prediction, query: Batch) -> Floats | None:
        """The standard deviation that unseen categories add to each row's target, in the user's units."""
        if prediction.variance is None or query.rows.novelty is None or self.encoding.recipe.classes:
            return None
        deviations = np.sqrt(query.rows.novelty[:, :-1] @ self._novelty_variances[:-1])
        return deviations * (prediction.mean if self.family.link == "log" else 1.0) * self.encoding.unit

    @lazy
    def _novelty_variances(self) -> Floats:
        """Of η. An unseen category's effect varies as the seen ones do. A trend may go on bending beyond the data."""
        mean = self.learned.mean
        by_category = [
            0.0 if mean is None else np.var(mean[span] @ feature.encode(feature.each_level), ddof=1)
            for feature, span in self.encoding.categorical_features
        ]
        # Over its range, a parabola leaves its best line with a standard deviation of 0.075 range².
        return np.array([*by_category, ((self.learned.trend or 0.0) / 0.075 / 2) ** 2])

    def _ranks(self, states: States, query: Batch, prediction: Prediction, draws: Draws) -> Floats:
        """The ranks of η's error plus a row's noise, in the normal distribution that their sum has."""
        rows = mix(np.repeat(query.task_keys, query.sizes) + indices_within(query.sizes).astype(np.uint64))
        errors = self.prior.draw_errors(states, query, draws)
        if errors is None:
            return draws.uniform(rows, "noise")
        trials = 1.0 if prediction.trials is None else prediction.trials
        noise = np.sqrt(self.family.row_variance(prediction.mean / trials) / trials)
        drawn = errors.shared + errors.own + np.reshape(noise, (-1, 1)) * draws.normal(rows, "noise")
        return scipy.special.ndtr(drawn / np.sqrt(errors.variance + noise**2)[:, None])


def steps_ahead(states: States, query: Batch, step: float) -> Floats:
    """From each task's last row. Zero without a time, or without such a row."""
    if query.rows.time is None:
        return np.zeros(len(query.y))
    ahead = query.rows.time - np.repeat(states.latest, query.sizes)
    return np.where(np.isfinite(ahead), np.maximum(ahead, 0.0), 0.0) / step


def tempered(prediction: Prediction, power: float) -> Prediction:
    assert prediction.probabilities is not None
    logarithms = np.log(np.maximum(prediction.probabilities, 1e-300))
    return prediction._replace(probabilities=scipy.special.softmax(power * logarithms, axis=1))
