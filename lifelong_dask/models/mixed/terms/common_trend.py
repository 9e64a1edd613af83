"""A trend that all tasks share. It is known where training rows reach, and a forecast beyond.

It is the process of `trend_process`, with values at up to a few hundred knots and straight lines between them.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.draws import symmetric_root
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.numerics.threads import part_by_part
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.prior import Vector
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.blocks import StateBlock
from lifelong_dask.models.mixed.parameters import Parameters, eta_gradient, modes_at
from lifelong_dask.models.mixed.terms.base import FitSoFar, Refit, RefittedTerm, SharedSystem
from lifelong_dask.models.mixed.trend_process import DampedTrend, TrendRecord, TrendScale

_MOST_KNOTS = 256
# It is kept only if it raises the log marginal likelihood by this much.
_LEAST_GAIN = 3.0
_DRAWS = 32
# Bounds the dense matrix of rows by knots.
_MOST_ENTRIES = 2**22


class CommonTrendRecord(Record):
    process: TrendRecord
    knots: Vector
    values: Vector
    slope: float
    slope_variance: float


@dataclass(frozen=True, eq=False)
class CommonTrend(RefittedTerm):
    process: DampedTrend
    knots: Floats
    values: Floats
    # At the last knot. The variance is given the level there.
    slope: float = 0.0
    slope_variance: float = 0.0
    # Only while it is fitted: its parameters' scale and vector, and draws of the values' error.
    scale: TrendScale | None = None
    vector: Floats | None = None
    draws: Floats | None = None

    form = "common drift"
    refits_exactly = True

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return settings.drift and design.period is not None

    @classmethod
    def proposed(cls, fit: FitSoFar) -> Self | None:
        batch, period = fit.tasks.sample.batch, fit.tasks.design.period
        assert period and batch.rows.time is not None
        scale = TrendScale.of(fit)
        # A single task's trend is all its own.
        if scale is None or len(batch) == 1:
            return None
        knots = np.union1d(batch.rows.time, period)
        most = _MOST_KNOTS
        if fit.effort.member:
            most //= 6 if fit.effort.rough else 2
        if len(knots) > most:
            # The latest times matter most to a forecast.
            older = np.linspace(0, len(knots) - most // 4 - 1, 3 * most // 4).round().astype(np.int64)
            knots = np.append(knots[older], knots[-most // 4 :])
        return cls(scale.process(scale.initial), knots, np.zeros(len(knots)), scale=scale, vector=scale.initial)

    def state_block(self) -> StateBlock:
        """The error of the level and the slope at the last knot. From there on the process adds to it."""
        return StateBlock(self.process, np.diag([0.0, self.slope_variance]), "drift", float(self.knots[-1]))

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        return summary.with_deviation("common drift", float(self.values.std()))

    def finished(self, weights: Floats) -> Self | None:
        return self if self.values.any() else None

    def offset(self, batch: Batch) -> Floats:
        time = batch.rows.time
        assert time is not None
        offset = np.interp(time, self.knots, self.values)
        if (later := time > self.knots[-1]).any():
            transitions, _ = self.process.discretised(time[later] - self.knots[-1])
            offset[later] = transitions[:, 0] @ [self.values[-1], self.slope]
        return offset

    def explain(self, batch: Batch) -> Parts:
        return Parts(np.zeros((1, batch.dim)), {"common drift": self.offset(batch)})

    def probe(self, batch: Batch) -> Floats:
        if self.draws is None:
            return np.zeros(len(batch.y))
        assert batch.rows.task is not None
        left, share = _between(batch, self.knots)
        draw = (batch.rows.task % np.uint64(_DRAWS)).astype(np.int64)
        return (1 - share) * self.draws[left, draw] + share * self.draws[left + 1, draw]

    def refit(self, system: SharedSystem) -> Refit:
        """The process with the most marginal likelihood, the mean weights integrated out, and its posterior."""
        assert self.scale and self.vector is not None
        information, gradient = system.tasks.sum(_normal_equations, system.parameters, self.knots)
        width = len(system.basis)
        on_mean = system.basis.T @ information[:width, :width] @ system.basis + np.diag(system.precisions)
        cross = system.basis.T @ information[:width, width:]
        by_mean = gradient[:width] @ system.basis - system.precisions * system.mean
        solved = np.linalg.solve(on_mean, np.column_stack([cross, by_mean]))
        information = information[width:, width:] - cross.T @ solved[:, :-1]
        natural = gradient[width:] - cross.T @ solved[:, -1] + information @ self.values
        regression = _KnotRegression(self.knots, information, natural, self.scale)
        options = {"maxiter": 25, "ftol": 0.0, "gtol": 0.1}
        vector = scipy.optimize.minimize(regression.loss, self.vector, jac=True, method="L-BFGS-B", options=options).x
        fitted = replace(self, vector=vector, **regression.posterior(vector))
        return Refit(fitted, solved[:, -1] - solved[:, :-1] @ (fitted.values - self.values))

    def to_record(self) -> CommonTrendRecord:
        return CommonTrendRecord(
            process=self.process.to_record(),
            knots=self.knots.tolist(),
            values=self.values.tolist(),
            slope=self.slope,
            slope_variance=self.slope_variance,
        )

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        record = CommonTrendRecord.model_validate(stored)
        process = DampedTrend(**dict(record.process))
        return cls(process, np.array(record.knots), np.array(record.values), record.slope, record.slope_variance)


class _KnotRegression:
    """The values at the knots, given a likelihood that is Gaussian in them: as if R values ~ N(z, I) were observed."""

    def __init__(self, knots: Floats, information: Floats, natural: Floats, scale: TrendScale) -> None:
        sizes, directions = np.linalg.eigh(information)
        seen = sizes > 1e-10 * max(sizes[-1], 1e-300)
        self._R = (directions[:, seen] * np.sqrt(sizes[seen])).T
        self._z = natural @ directions[:, seen] / np.sqrt(sizes[seen])
        self._knots = knots
        self._scale = scale
        self._lags, indices = np.unique(np.abs(knots[:, None] - knots), return_inverse=True)
        self._lag_indices = indices.reshape(len(knots), len(knots))

    def _autocovariances(self, vector: Floats) -> Floats:
        return self._scale.process(vector).autocovariances(self._lags)

    def _solved(self, vector: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The log likelihood's gain over no trend, the prior covariance K, K⁻¹ times the posterior mean, RᵀV⁻¹R."""
        K = self._autocovariances(vector)[self._lag_indices]
        V = self._R @ K @ self._R.T
        V[np.diag_indices_from(V)] += 1.0 + 1e-12 * np.trace(V)
        try:
            factor = scipy.linalg.cho_factor(V, lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            # With rows that have no noise, the rounding of K outweighs the identity.
            V[np.diag_indices_from(V)] += 1e-12 * np.trace(K) * np.square(self._R).sum()
            factor = scipy.linalg.cho_factor(V, lower=True, check_finite=False)
        solved = scipy.linalg.cho_solve(factor, np.column_stack([self._R, self._z]), check_finite=False)
        gain = self._z @ (self._z - solved[:, -1]) / 2 - np.log(np.diag(factor[0])).sum()
        return gain, K, self._R.T @ solved[:, -1], self._R.T @ solved[:, :-1]

    def loss(self, vector: Floats) -> tuple[float, Floats]:
        gain, _, dual, precision = self._solved(vector)
        by_lag = np.bincount(self._lag_indices.ravel(), (np.outer(dual, dual) - precision).ravel()) / 2
        here = self._autocovariances(vector)
        slopes = [by_lag @ (self._autocovariances(vector + step) - here) / 1e-6 for step in 1e-6 * np.eye(len(vector))]
        log_prior, prior_slopes = self._scale.log_prior(vector)
        return -gain - log_prior, -prior_slopes - slopes

    def posterior(self, vector: Floats) -> dict[str, Any]:
        gain, K, dual, precision = self._solved(vector)
        process = self._scale.process(vector)
        if gain < _LEAST_GAIN:
            return {"process": process, "values": np.zeros(len(K)), "slope": 0.0, "slope_variance": 0.0, "draws": None}
        # The covariance of the last state with the value at each knot.
        cross = process.discretised(self._knots[-1] - self._knots)[0] @ process.covariance[0]
        last = process.covariance - cross.T @ precision @ cross
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(K), _DRAWS))
        draws = symmetric_root(K - K @ precision @ K) @ signs
        # The level and the trend of the error are the mean weights' to answer for.
        lines = np.linalg.qr(np.column_stack([np.ones(len(K)), self._knots - self._knots.mean()])).Q
        return {
            "process": process,
            "values": K @ dual,
            "slope": float(cross[:, 1] @ dual),
            "slope_variance": max(float(last[1, 1] - last[0, 1] ** 2 / max(last[0, 0], 1e-300)), 0.0),
            "draws": draws - lines @ (lines.T @ draws),
        }


def _between(batch: Batch, knots: Floats) -> tuple[Ints, Floats]:
    """For each row, the knot before it and how far it lies toward the next."""
    assert batch.rows.time is not None
    left = np.clip(np.searchsorted(knots, batch.rows.time, side="right") - 1, 0, len(knots) - 2)
    return left, np.clip((batch.rows.time - knots[left]) / (knots[left + 1] - knots[left]), 0.0, 1.0)


def _normal_equations(batch: Batch, at: Parameters, knots: Floats) -> tuple[Floats, Floats]:
    """The information and the gradient, for the mean weights and then the knots' values."""

    def of_part(part: Batch) -> tuple[Floats, Floats]:
        mode = modes_at(part, at)
        left, share = _between(part, knots)
        shares, indices = np.column_stack([1 - share, share]).ravel(), np.column_stack([left, left + 1]).ravel()
        H = scipy.sparse.csr_array((shares, indices, np.arange(0, len(indices) + 1, 2)), (len(left), len(knots)))
        X, by_eta = at.widened(part).X, eta_gradient(part, at, mode)
        assert part.rows.time is not None
        return mode.covariance.information_with(X, H, part.rows.time), np.append(by_eta @ X, by_eta @ H)

    parts = -(-len(batch.y) * (len(at.mean) + len(knots)) // _MOST_ENTRIES)
    edges = np.unique(np.searchsorted(batch.starts, np.linspace(0, len(batch.y), parts + 1)))
    return total(part_by_part(lambda span: of_part(batch.between(*span)), list(itertools.pairwise(edges.tolist()))))
