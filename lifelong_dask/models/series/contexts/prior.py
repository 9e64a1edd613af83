"""What the priors have in common that forecast from contexts."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN, mean_of
from lifelong_dask.core.records.series import Lead
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import Settings
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.events import closing_chances, with_zeros
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.contexts.reader import ContextReader, Contexts
from lifelong_dask.models.series.quantile_prior import QuantilePrior

_ROWS_AT_ONCE = 20_000
# Further ahead than this many contexts, a step counts as that far.
_FARTHEST = 50
_TAIL = 0.05
_UNSEEN_EVENTS = 0.25


class ContextSettings(Settings):
    iterative = True
    reads_coefficients = False

    @classmethod
    def check(cls, design: Design) -> None:
        if design.classes or design.period is None:
            raise InputError(
                f"{cls.method} forecasts a quantity through time, so it needs --time and a numeric target."
            )


@dataclass(frozen=True)
class ContextPrior(QuantilePrior[Contexts]):
    reader: ContextReader

    @abstractmethod
    def answer(self, question: Question, query: Batch | None) -> Floats:
        """The quantiles of the asked rows' values. Without their `query`, from the question alone."""

    @property
    def leads(self) -> tuple[Lead, ...]:
        return self.reader.leads

    def start(self, tasks: int) -> Contexts:
        return self.reader.start(tasks)

    def update(self, states: Contexts, rows: Batch) -> Contexts:
        return self.reader.update(states, rows)

    def predict(self, states: Contexts, query: Batch) -> Prediction:
        """A last value that looks like a slip moves only the tail on its side, which allows for a real change."""
        reader, quantiles = self.reader, self._in_parts(states, query)
        central = quantiles
        if (doubted := reader.ends_in_outlier(states)).any():
            tasks, rows = np.flatnonzero(doubted), np.repeat(doubted, query.sizes)
            without, central = states.take(tasks), quantiles.copy()
            last = np.repeat(without.values[:, :1], query.sizes[tasks], axis=0)
            without.values[:, 0] = np.nan
            central[rows] = usual = self._in_parts(without, Batch.of_rows(query.rows.take(rows), query.sizes[tasks]))
            toward = np.where(last < usual, np.minimum(quantiles[rows], usual), np.maximum(quantiles[rows], usual))
            quantiles[rows] = np.sort(
                np.where(np.where(last < usual, LEVELS <= _TAIL, LEVELS >= 1 - _TAIL), toward, usual), axis=1
            )
        factor, shift = (each[:, None] for each in reader.scaling(query))
        central, quantiles = central * factor + shift, quantiles * factor + shift
        mean = mean_of(np.maximum(central, 0) if reader.response.is_amount else central)
        if reader.whole and reader.response.is_amount:
            # No quantile shows an event that is this rare, but a count's mean is never zero.
            mean = np.maximum(mean, _UNSEEN_EVENTS / (np.repeat(states.sizes, query.sizes) + 1))
        return reader.response.prediction(mean, np.rint(quantiles) if reader.whole else quantiles)

    def _in_parts(self, states: Contexts, query: Batch) -> Floats:
        owners = owners_of(query.sizes)
        quantiles = np.tile(self.reader.without_rows, (len(owners), 1))
        known = np.flatnonzero(np.repeat(~np.isnan(states.values).all(axis=1), query.sizes))
        for first in range(0, len(known), _ROWS_AT_ONCE):
            rows = known[first : first + _ROWS_AT_ONCE]
            tasks, sizes = np.unique(owners[rows], return_counts=True)
            quantiles[rows] = self._quantiles(states.take(tasks), Batch.of_rows(query.rows.take(rows), sizes))
        return quantiles

    def _quantiles(self, states: Contexts, query: Batch) -> Floats:
        reader = self.reader
        ahead = np.clip(-reader.ages(query, states.latest), 1, _FARTHEST * reader.length)
        given = Question(states.values, states.covariates, owners_of(query.sizes), ahead, reader.covariates(query))
        question, guessed = reader.prepared(given)
        median, offsets = _split(self.answer(question, query))
        if guessed.any():
            # A covariate that is only guessed does not narrow the interval.
            known = np.arange(question.x.shape[2]) < len(reader.own_columns)
            without = question._replace(x=question.x * known, x_ahead=question.x_ahead * known)
            wider = _split(self.answer(without, None))[1]
            offsets = np.where(guessed[:, None] & (np.abs(wider) > np.abs(offsets)), wider, offsets)
        # No context shows a step far beyond its length. There a trend's error goes on growing with the step.
        reach = np.maximum(np.minimum(states.sizes, reader.length), reader.length / 4)[question.owners]
        quantiles = median + offsets * np.maximum(ahead / reach, 1)[:, None]
        return with_zeros(quantiles, closing_chances(given, Cycles(*reader.cycles), np.asarray(query.rows.time)))


def _split(quantiles: Floats) -> tuple[Floats, Floats]:
    return quantiles[:, [MEDIAN]], quantiles - quantiles[:, [MEDIAN]]
