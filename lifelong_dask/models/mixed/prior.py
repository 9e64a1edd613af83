"""What PL-F learns, and how a task is adapted to it and predicted with its uncertainty."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.limits import WIDE
from lifelong_dask.core.numerics.arrays import Floats, owners_of, scores_by_task, sum_by_task, times_own
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.numerics.kalman import StateSpace
from lifelong_dask.core.records.prior import GaussianRecord, TermRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family, Prediction
from lifelong_dask.data.families.normal import Normal
from lifelong_dask.data.families.registry import family_of, family_record
from lifelong_dask.models.base import Errors, Parts, Prior, PriorSummary
from lifelong_dask.models.mixed.blocks import Blocks, Moves
from lifelong_dask.models.mixed.drawing import state_errors, weight_errors
from lifelong_dask.models.mixed.posterior import find_modes, leverages, skew_correction
from lifelong_dask.models.mixed.propagation import propagate
from lifelong_dask.models.mixed.terms.base import Term
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects
from lifelong_dask.models.mixed.terms.registry import term_of
from lifelong_dask.models.states import States


@dataclass(frozen=True)
class Posteriors(States):
    """Each task's Gaussian posterior, in terms of a standard normal vector ξ of q entries.

    The weights of the terms' own columns are u = means + roots ξ. The task's hidden state
    at its latest time is hidden + loadings ξ, plus an independent error with the given covariance.
    """

    means: Floats  # (tasks, q)
    roots: Floats  # (tasks, q, q)
    hidden: Floats  # (tasks, k)
    loadings: Floats  # (tasks, k, q)
    covariances: Floats  # (tasks, k, k)
    # The squared Mahalanobis distance of a normal task's rows from the prior.
    distances: Floats
    # Over its rows: the sum of its own part of η, and of the rows' precisions. NaN where that is not known.
    level_sums: Floats  # (tasks, 2)


class _Outlook(NamedTuple):
    """For rows of some tasks: η = mean + Zξ + an error from the hidden state."""

    mean: Floats
    # The part of that mean which is the same for all tasks.
    shared: Floats
    Z: Floats
    # From the task's latest time to each row, if there is a hidden state.
    moves: Moves | None


@dataclass(frozen=True)
class GaussianPrior(Prior[Posteriors]):
    """η is the sum of the terms, of which the random effects come first.

    For a normal target, a task's noise variance and its weights' covariance carry a common factor with mean 1,
    inverse-gamma with `df` degrees of freedom. It leaves the weights alone and sizes the task's intervals.
    """

    family: Family = field(kw_only=True)
    terms: tuple[Term, ...]
    df: float
    log_likelihood: float
    # Whether tasks are adapted by expectation propagation.
    propagated: bool = False

    @property
    def weights(self) -> RandomEffects:
        assert isinstance(self.terms[0], RandomEffects)
        return self.terms[0]

    @property
    def _blocks(self) -> Blocks:
        return Blocks(term.state_block() for term in self.terms)

    def _varying(self) -> Iterator[tuple[Term, slice]]:
        """The terms that have own columns, with the slice of those among all."""
        first = 0
        for term in self.terms:
            if term.own_size or term is self.weights:
                yield term, slice(first, first := first + term.own_size)

    def start(self, tasks: int) -> Posteriors:
        q, blocks = sum(term.own_size for term in self.terms), self._blocks
        k = blocks.size
        return Posteriors(
            weights=np.tile(self.weights.mean, (tasks, 1)),
            sizes=np.zeros(tasks),
            latest=np.full(tasks, -np.inf),
            means=np.zeros((tasks, q)),
            # With many weights these outweigh the data, and are kept in single precision.
            roots=np.broadcast_to(np.eye(q, dtype=np.float32 if q > WIDE else np.float64), (tasks, q, q)),
            hidden=np.zeros((tasks, k)),
            loadings=np.zeros((tasks, k, q)),
            covariances=np.broadcast_to(blocks.initial(), (tasks, k, k)),
            distances=np.zeros(tasks),
            level_sums=np.zeros((tasks, 2)),
        )

    def _outlook(self, states: Posteriors, batch: Batch) -> _Outlook:
        columns = [term.own_columns(batch) for term, _ in self._varying()]
        Z = np.hstack(columns) if len(columns) > 1 else columns[0]
        mean = scores_by_task(Z, batch.starts, states.means)
        shared = np.zeros(len(mean))
        for term in self.terms:
            mean += (offset := term.offset(batch))
            shared += offset
        if states.sizes.any():
            Z = times_own(Z, batch.starts, states.roots.astype(np.float64, copy=False))
        blocks = self._blocks
        if batch.rows.time is None or not blocks.size:
            return _Outlook(mean, shared, Z, None)
        moves = blocks.between(np.repeat(states.latest, batch.sizes), batch.rows.time)
        if states.sizes.any():
            reach = moves.reach(blocks.loading)
            mean += scores_by_task(reach, batch.starts, states.hidden)
            Z = Z + times_own(reach, batch.starts, states.loadings)
        return _Outlook(mean, shared, Z, moves)

    def update(self, states: Posteriors, rows: Batch) -> Posteriors:
        """Exact for a normal target, in one call or in many. Otherwise each call ends in a normal approximation."""
        outlook = self._outlook(states, rows)
        space = self._state_space(states, rows, outlook)
        mode = find_modes(self.family, rows, outlook.Z, outlook.mean, space)
        covariance = mode.covariance
        residuals: Floats = mode.own_eta + mode.slope / covariance.precisions
        shift = mode.u
        if self.propagated:
            covariance, residuals = propagate(self.family, rows, outlook.mean, mode)
            shift = covariance.solve(residuals)[1]
        elif self.family.adaptation() == "mean":
            residuals += skew_correction(self.family, rows, mode, leverages(mode))
            shift = covariance.solve(residuals)[1]
        roots = covariance.posterior_roots
        means = states.means + np.einsum("tij,tj->ti", states.roots, shift)
        weight = 1.0 if rows.rows.weight is None else rows.rows.weight
        by_row = (mode.eta - outlook.shared) * weight, covariance.precisions
        states = replace(
            states,
            weights=self.weights.mean + means[:, : self.weights.own_size] @ self.weights.root.T,
            sizes=states.sizes + rows.mass,
            latest=rows.last_times(states.latest),
            means=means,
            roots=(states.roots @ roots if states.sizes.any() else roots).astype(states.roots.dtype, copy=False),
            distances=states.distances
            + mode.distance
            + sum_by_task(mode.slope**2 / covariance.precisions, rows.starts),
            level_sums=states.level_sums + np.column_stack([sum_by_task(each, rows.starts) for each in by_row]),
        )
        if covariance.filter is None or outlook.moves is None:
            return states
        filtered = covariance.filter.whiten(np.column_stack([outlook.Z, residuals]))[1]
        to_last, _ = outlook.moves.of(rows.starts[1:] - 1)
        moved = np.where((rows.sizes > 0)[:, None, None], to_last, np.eye(self._blocks.size))
        loadings = moved @ states.loadings - filtered[:, :, :-1]
        hidden = moved @ states.hidden[:, :, None] + filtered[:, :, -1:] + loadings @ shift[:, :, None]
        return replace(
            states,
            hidden=hidden[:, :, 0].copy(),
            loadings=loadings @ roots,
            covariances=covariance.filter.final_covariances,
        )

    def _state_space(self, states: Posteriors, rows: Batch, outlook: _Outlook) -> StateSpace | None:
        time = rows.rows.time
        if time is None or outlook.moves is None or not len(time):
            return None
        initial, shown = states.covariances.copy(), rows.sizes > 0
        T, Q = outlook.moves.of(rows.starts[:-1][shown])
        initial[shown] = T @ initial[shown] @ T.transpose(0, 2, 1) + Q
        return StateSpace(self._blocks.loading, *self._blocks.between(time - rows.gaps, time), initial, rows.starts)

    def scores(self, states: Posteriors, query: Batch) -> Floats:
        return self._outlook(states, query).mean

    def moments(self, states: Posteriors, query: Batch) -> tuple[Floats, Floats]:
        """The posterior mean and variance of each row's η."""
        outlook = self._outlook(states, query)
        variance = np.einsum("ij,ij->i", outlook.Z, outlook.Z)
        if moves := outlook.moves:
            loading = self._blocks.loading
            reach = moves.reach(loading)
            variance += np.einsum("ri,rij,rj->r", reach, np.repeat(states.covariances, query.sizes, axis=0), reach)
            variance += (moves.innovations @ loading @ loading)[moves.steps]
        for error in (error for term in self.terms for error in term.shared_errors(query)):
            variance += error.deviations**2
        return outlook.mean, np.maximum(variance, 0.0)

    def predict(self, states: Posteriors, query: Batch) -> Prediction:
        mean, variance = self.moments(states, query)
        if not isinstance(self.family, Normal):
            return self.family.predict(mean, variance).of_trials(query.rows.trials)
        df = np.repeat(self.df + states.sizes, query.sizes)
        inflation = (self.df - 2 + np.repeat(states.distances, query.sizes)) / df
        return self.family.student(mean, variance, inflation, df)

    def draw_errors(self, states: Posteriors, query: Batch, draws: Draws) -> Errors:
        by_term = [term.shared_weights(query) for term, _ in self._varying()]
        shared, own, _ = weight_errors(self._outlook(states, query).Z, states.roots, by_term, query, draws)
        if query.rows.time is not None and self._blocks.size:
            moved = state_errors(self._blocks, states.latest, states.covariances, query, draws)
            shared, own = shared + moved.shared, own + moved.own
        for term in self.terms:
            for index, error in enumerate(term.shared_errors(query)):
                shared += error.deviations[:, None] * draws.normal(error.keys, term.form, index)
        return Errors(shared, own, self.moments(states, query)[1])

    def explain(self, states: Posteriors, query: Batch) -> list[Parts]:
        by_column = np.zeros(query.X.shape)
        named: list[tuple[str | int, Floats]] = [
            (term.own_part, scores_by_task(term.own_columns(query), query.starts, states.means[:, span].copy()))
            for term, span in self._varying()
        ]
        # A block's state is reported as one part, after the offset of the term that it belongs to.
        by_block = self._state_parts(states, query)
        for term in self.terms:
            parts = term.explain(query)
            by_column += parts.by_column
            named += parts.others.items()
            if (block := term.state_block()) and block.part in by_block:
                named.append((block.part, by_block.pop(block.part)))
        return [Parts.of(by_column, named)]

    def _state_parts(self, states: Posteriors, query: Batch) -> dict[str, Floats]:
        parts: dict[str, Floats] = {}
        owners = owners_of(query.sizes)
        for block, span in self._blocks if query.rows.time is not None else ():
            T, _ = block.process.discretised(block.gaps(states.latest[owners], np.asarray(query.rows.time)))
            added = np.einsum("i,rij,rj->r", block.process.loading, T, states.hidden[owners, span])
            parts[block.part] = parts.get(block.part, 0.0) + added
        return parts

    def weight_errors(self, states: Posteriors, row: Floats) -> Floats:
        return np.linalg.norm(row @ self.weights.root @ states.roots[:, : self.weights.own_size], axis=1)

    def eta_variances(self, states: Posteriors, query: Batch) -> Floats:
        return self.moments(states, query)[1]

    def levels(self, states: Posteriors) -> tuple[Floats, Floats] | None:
        if not self._blocks.size or np.isnan(states.level_sums).any():
            return None
        return states.level_sums[:, 0] / np.maximum(states.sizes, 1e-300), states.level_sums[:, 1]

    def summary(self) -> PriorSummary:
        summary = PriorSummary(noise=vars(self.family).get("noise"), log_likelihood=self.log_likelihood)
        for term in self.terms:
            summary = term.summarise(summary)
        return summary

    def to_record(self) -> GaussianRecord:
        return GaussianRecord(
            family=family_record(self.family),
            terms=[TermRecord(form=term.form, **term.to_record().model_dump()) for term in self.terms],
            freedom=self.df,
            log_likelihood=self.log_likelihood,
            propagated=self.propagated,
            convergence=self.convergence,
        )

    @staticmethod
    def from_record(record: GaussianRecord) -> "GaussianPrior":
        return GaussianPrior(
            tuple(term_of(dict(term)) for term in record.terms),
            record.df,
            record.log_likelihood,
            record.propagated,
            family=family_of(record.family),
            convergence=record.convergence,
        )
