"""A Gaussian process for each context. The prior is its kernel, with the most marginal likelihood on the panel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.quantiles import LEVELS
from lifelong_dask.core.records.prior import GPRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.base import COLD, Starts
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.episodes import cut_contexts
from lifelong_dask.models.series.contexts.gaps import zeroed
from lifelong_dask.models.series.contexts.prior import ContextPrior, ContextSettings
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.contexts.reader import ContextReader
from lifelong_dask.models.series.gp.kernel import Kernel, Points, cholesky

# A forecast's cost grows with the square of its rows. All series together get this much, within the limits for one.
_FORECAST_CELLS, _FEWEST_ROWS, _MOST_ROWS = 10_000_000, 96, 672
# The kernel is learned from windows of so many rows, with so many cells in all: in a final fit, and in a rough one.
_WINDOW_ROWS, _LEARNED_CELLS, _MOST_WINDOWS = 250, (650_000, 250_000), 60
_STEPS = 20
# The hyperprior's deviation on each logarithm, and how far one may leave its first guess.
_HYPERPRIOR, _FARTHEST = 2.0, 8.0
# A covariate counts as at most so many of its deviations from its context's mean, and its deviation as at least this.
_FARTHEST_COVARIATE, _LEAST_DEVIATION = 6.0, 0.3
# An amount is shifted by this share of its mean before its logarithm is taken.
_SHIFT = 0.25
# So many rows of the usual scatter join a context's own, and the errors have so many degrees of freedom.
_USUAL_ROWS, _DEGREES_OF_FREEDOM = 4, 10


class _Scale(NamedTuple):
    """Takes a context's values to about unit size. The inverse hyperbolic sine draws spikes in."""

    shift: float | None
    centre: float
    unit: float
    # Of the context's scaled values. They are at least a unit from the centre.
    limits: tuple[float, float]

    @staticmethod
    def of(y: Floats, usual_change: float) -> "_Scale":
        shift = float(_SHIFT * y.mean()) if y.min() >= 0 and y.any() else None
        if shift:
            y, usual_change = np.log(y + shift), min(usual_change / (y.mean() + shift), 1.0)
        centre = float(np.median(y))
        unit = 1.5 * (np.abs(y - centre).sum() + usual_change) / len(y)
        low, high = np.arcsinh((np.array([y.min(), y.max()]) - centre) / unit)
        return _Scale(shift, centre, unit, (min(low, -1.0), max(high, 1.0)))

    def forth(self, y: Floats) -> Floats:
        return np.arcsinh(((np.log(y + self.shift) if self.shift else y) - self.centre) / self.unit)

    def back(self, z: Floats) -> Floats:
        """Beyond the limits it follows the line from the centre, or a straight effect would grow without bound."""
        inside = z.clip(*self.limits)
        values, centre = self.centre + self.unit * np.sinh(inside), self.centre
        if self.shift:
            values, centre = np.exp(values) - self.shift, math.exp(centre) - self.shift
        return values + (values - centre) * (z - inside) / np.where(inside, inside, 1.0)


class _Window(NamedTuple):
    points: Points
    z: Floats
    scale: _Scale
    # Of the covariates.
    means: Floats
    deviations: Floats

    @staticmethod
    def of(y: Floats, x: Floats, rows: int, latest: int, usual_change: float) -> "_Window":
        """The latest rows, and a fixed random choice of the others, which reaches further back at the same cost."""
        ages = np.flatnonzero(~np.isnan(y))
        if len(ages) > rows:
            turns = np.random.default_rng(0).random(len(y))[ages] * (np.arange(len(ages)) >= latest)
            ages = np.sort(ages[np.argsort(turns, kind="stable")[:rows]])
        y, x, scale = y[ages], zeroed(x[ages]).astype(np.float64), _Scale.of(y[ages], usual_change)
        means, deviations = x.mean(axis=0), np.maximum(x.std(axis=0), _LEAST_DEVIATION)
        return _Window(Points(ages, (x - means) / deviations), scale.forth(y), scale, means, deviations)


@dataclass(frozen=True)
class GPPrior(ContextPrior):
    learned: GPRecord

    def answer(self, question: Question, query: Batch | None) -> Floats:
        reader, rows, starts = self.reader, self.learned.rows, question.starts
        cycles, quantiles = Cycles(*reader.cycles), np.empty((len(question.ahead), len(LEVELS)))
        kernel = Kernel(self.learned.parameters, cycles, question.y.shape[1] + int(question.ahead.max()))
        errors = scipy.special.stdtrit(_DEGREES_OF_FREEDOM, LEVELS) * np.sqrt(1 - 2 / _DEGREES_OF_FREEDOM)
        for y, x, asked in zip(question.y, question.x, map(slice, starts, starts[1:]), strict=True):
            window = _Window.of(y, x, rows, rows // 3, reader.usual_scale)
            x_ahead = (question.x_ahead[asked] - window.means) / window.deviations
            ahead = Points(-question.ahead[asked], x_ahead.clip(-_FARTHEST_COVARIATE, _FARTHEST_COVARIATE))
            # The oldest row first, so that each whitened value is the error of a forecast.
            past = Points(window.points.ages[::-1], window.points.x[::-1])
            columns = np.column_stack([window.z[::-1], kernel.between(past, ahead)])
            solved = scipy.linalg.blas.dtrsm(1.0, cholesky(kernel.between(past, past)), columns, lower=True)
            white, cross = solved[:, 0], solved[:, 1:]
            scatter = [_scatter(each) for each in (white, white[-3 * max(cycles.first, 4) :])]
            variances = np.maximum(kernel.variances(ahead.x) - np.square(cross).sum(axis=0), 0) * np.mean(scatter)
            quantiles[asked] = window.scale.back((white @ cross)[:, None] + np.sqrt(variances)[:, None] * errors)
        return quantiles

    def to_record(self) -> GPRecord:
        return self.learned

    @staticmethod
    def from_record(record: GPRecord) -> "GPPrior":
        return GPPrior(ContextReader.model_validate(record.reader.model_dump()), record)


def _scatter(white: Floats) -> float:
    return float(white @ white + _USUAL_ROWS) / (len(white) + _USUAL_ROWS)


@dataclass(frozen=True)
class GP(ContextSettings):
    method = "gp"

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> GPPrior:
        reader, batch = ContextReader.of(tasks.sample, shares_slopes=False), tasks.sample.batch
        cycles, rows = Cycles(*reader.cycles), min(_WINDOW_ROWS, len(batch.y) // len(batch), reader.length)
        count = min(_LEARNED_CELLS[starts.effort.rough] // rows**2, _MOST_WINDOWS)
        windows = [_Window.of(y, x, _WINDOW_ROWS, 0, reader.usual_scale) for y, x in cut_contexts(batch, reader, count)]
        guess, learned = Kernel.first_guess(len(reader.own_columns) + len(reader.leads)), [each[:2] for each in windows]

        def loss(parameters: Floats) -> tuple[float, Floats]:
            value, gradient = Kernel(parameters, cycles, reader.length).likelihood(learned)
            pull = (parameters - guess) / _HYPERPRIOR**2
            return value + float(pull @ (parameters - guess)) / 2, gradient + pull

        limits = scipy.optimize.Bounds(guess - _FARTHEST, guess + _FARTHEST)
        found = scipy.optimize.minimize(loss, guess, jac=True, bounds=limits, options={"maxiter": _STEPS}).x
        rows = int(np.clip(np.sqrt(_FORECAST_CELLS / tasks.census.tasks), _FEWEST_ROWS, _MOST_ROWS))
        return GPPrior(reader, GPRecord(reader=reader, parameters=found, rows=rows))
