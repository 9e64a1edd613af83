"""What PL-F learns, and how a task is adapted to it and predicted with its uncertainty."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.families.base import Family, Prediction
from lifelong_dask.families.binary import Binary
from lifelong_dask.families.gaussian import Gaussian
from lifelong_dask.families.registry import family_of, family_record
from lifelong_dask.methods.base import Parts, Prior, PriorSummary
from lifelong_dask.methods.pl_f.common_drift import CommonDrift
from lifelong_dask.methods.pl_f.curves import Curves
from lifelong_dask.methods.pl_f.drift import Drift, row_gaps
from lifelong_dask.methods.pl_f.dynamics import Dynamics
from lifelong_dask.methods.pl_f.effects import SharedEffect
from lifelong_dask.methods.pl_f.groups import Groups
from lifelong_dask.methods.pl_f.posterior import find_modes, leverages, skew_correction
from lifelong_dask.methods.pl_f.propagation import propagate
from lifelong_dask.methods.pl_f.trees import Trees
from lifelong_dask.methods.states import States
from lifelong_dask.numerics.arrays import Floats, owners_of, scores_by_task, sum_by_task, times_own
from lifelong_dask.numerics.kalman import StateSpace
from lifelong_dask.records.prior import GaussianRecord

_EFFECTS: dict[str, Any] = {"common drift": CommonDrift, "groups": Groups, "trees": Trees}
# Beyond this many weights the tasks' posterior roots outweigh the data, and are kept in single precision.
_WIDE = 150
_Effect = TypeVar("_Effect", bound=SharedEffect)


@dataclass(frozen=True)
class Posteriors(States):
    """Each task's Gaussian posterior, in terms of a standard normal vector ξ of q entries.

    Its effects are u = means + roots ξ, and its weights the prior's mean plus the prior's root times u. Its hidden
    state at its latest time is hidden + loadings ξ, plus an independent error with the given covariance.
    """

    means: Floats  # (tasks, q)
    roots: Floats  # (tasks, q, q)
    hidden: Floats  # (tasks, k)
    loadings: Floats  # (tasks, k, q)
    covariances: Floats  # (tasks, k, k)
    # The squared Mahalanobis distance of a normal task's rows from the prior.
    distances: Floats


class _Outlook(NamedTuple):
    """For rows of some tasks: η = mean + Zξ + an error from the hidden state."""

    mean: Floats
    Z: Floats
    drift: Floats
    # From the task's latest time to each row: the state's transition, and its error's covariance there.
    transitions: Floats
    covariances: Floats


@dataclass(frozen=True)
class GaussianPrior(Prior[Posteriors]):
    """A new task's weights are N(mean, root rootᵀ). It may drift, and all tasks share the effects.

    For a normal target, a task's noise variance and its weights' covariance carry a common factor with mean 1,
    inverse-gamma with `df` degrees of freedom. It leaves the weights alone and sizes the task's intervals.
    """

    family: Family = field(kw_only=True)
    mean: Floats
    root: Floats
    df: float
    log_likelihood: float
    effects: tuple[SharedEffect, ...] = ()
    drift: Drift | None = None
    mean_errors: Floats | None = None
    # Whether tasks are adapted by expectation propagation.
    propagated: bool = False

    def _effect(self, kind: type[_Effect]) -> _Effect | None:
        return next((effect for effect in self.effects if isinstance(effect, kind)), None)

    @property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.drift, self._effect(CommonDrift))

    def start(self, tasks: int) -> Posteriors:
        q = self.root.shape[1] + sum(effect.task_column_count for effect in self.effects)
        k = self._dynamics.size
        return Posteriors(
            weights=np.tile(self.mean, (tasks, 1)),
            sizes=np.zeros(tasks),
            latest=np.full(tasks, -np.inf),
            means=np.zeros((tasks, q)),
            roots=np.broadcast_to(np.eye(q, dtype=np.float32 if q > _WIDE else np.float64), (tasks, q, q)),
            hidden=np.zeros((tasks, k)),
            loadings=np.zeros((tasks, k, q)),
            covariances=np.broadcast_to(self._dynamics.initial(), (tasks, k, k)),
            distances=np.zeros(tasks),
        )

    def _outlook(self, states: Posteriors, batch: Batch) -> _Outlook:
        Z: Floats = batch.X @ self.root
        if any(effect.task_column_count for effect in self.effects):
            Z = np.hstack([Z, *(effect.task_columns(batch) for effect in self.effects)])
        mean = batch.X @ self.mean + scores_by_task(Z, batch.starts, states.means) + batch.rows.targets().offset
        for effect in self.effects:
            mean += effect.offset(batch)
        if states.sizes.any():
            Z = times_own(Z, batch.starts, states.roots.astype(np.float64, copy=False))
        if batch.rows.time is None or not self._dynamics.size:
            nothing = np.empty((len(mean), 0, 0))
            return _Outlook(mean, Z, np.zeros(len(mean)), nothing, nothing)
        owners = owners_of(batch.sizes)
        T, Q = self._dynamics.between(states.latest[owners], batch.rows.time)
        reach = T[:, ::2].sum(axis=1)
        drift = scores_by_task(reach, batch.starts, states.hidden)
        Z = Z + times_own(reach, batch.starts, states.loadings)
        return _Outlook(mean + drift, Z, drift, T, T @ states.covariances[owners] @ T.transpose(0, 2, 1) + Q)

    def update(self, states: Posteriors, rows: Batch) -> Posteriors:
        """Exact for a normal target, in one call or in many. Otherwise each call ends in a normal approximation."""
        outlook = self._outlook(states, rows)
        space = self._state_space(states, rows, outlook)
        mode = find_modes(self.family, rows, outlook.Z, outlook.mean, space)
        covariance = mode.covariance
        residuals: Floats = mode.own + mode.slope / covariance.precisions
        shift = mode.u
        if self.propagated:
            covariance, residuals = propagate(self.family, rows, outlook.mean, mode)
            shift = covariance.solve(residuals)[1]
        elif self.family.skew_corrected:
            residuals += skew_correction(self.family, rows, mode, leverages(mode))
            shift = covariance.solve(residuals)[1]
        roots = covariance.posterior_roots
        means = states.means + np.einsum("tij,tj->ti", states.roots, shift)
        states = replace(
            states,
            weights=self.mean + means[:, : self.root.shape[1]] @ self.root.T,
            sizes=states.sizes + rows.mass,
            latest=rows.last_times(states.latest),
            means=means,
            roots=(states.roots @ roots if states.sizes.any() else roots).astype(states.roots.dtype, copy=False),
            distances=states.distances
            + mode.distance
            + sum_by_task(mode.slope**2 / covariance.precisions, rows.starts),
        )
        if covariance.filter is None:
            return states
        filtered = covariance.filter.whiten(np.column_stack([outlook.Z, residuals]))[1]
        moved = np.where(
            (rows.sizes > 0)[:, None, None], outlook.transitions[rows.starts[1:] - 1], np.eye(self._dynamics.size)
        )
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
        if time is None or not outlook.transitions.size:
            return None
        initial = states.covariances.copy()
        initial[rows.sizes > 0] = outlook.covariances[rows.starts[:-1][rows.sizes > 0]]
        T, Q = self._dynamics.between(time - row_gaps(time, rows), time)
        return StateSpace(T, Q, np.arange(len(time)), initial, rows.starts)

    def scores(self, states: Posteriors, query: Batch) -> Floats:
        return self._outlook(states, query).mean

    def moments(self, states: Posteriors, query: Batch) -> tuple[Floats, Floats]:
        """The posterior mean and variance of each row's η."""
        outlook = self._outlook(states, query)
        variance = np.einsum("ij,ij->i", outlook.Z, outlook.Z) + outlook.covariances[:, ::2, ::2].sum(axis=(1, 2))
        for effect in self.effects:
            variance += effect.variance(query)
        return outlook.mean, np.maximum(variance, 0.0)

    def predict(self, states: Posteriors, query: Batch) -> Prediction:
        mean, variance = self.moments(states, query)
        if not self.family.normal:
            return self.family.predict(mean, variance)
        df = np.repeat(self.df + states.sizes, query.sizes)
        inflation = (self.df - 2 + np.repeat(states.distances, query.sizes)) / df
        return student_prediction(self.family, mean, variance, inflation, df)

    def explain(self, states: Posteriors, query: Batch) -> list[Parts]:
        outlook = self._outlook(states, query)
        by_column = query.X * self.mean
        others: dict[str | int, Floats] = {}
        for effect in self.effects:
            parts = effect.explain(query)
            by_column = by_column + parts.by_column
            others |= parts.others
        if self._dynamics.size:
            others["drift"] = outlook.drift
        if query.rows.offset is not None:
            others["exposure"] = query.rows.offset
        own = query.scores(states.weights - self.mean)
        nested = np.hstack([np.empty((len(own), 0)), *(effect.task_columns(query) for effect in self.effects)])
        own += scores_by_task(nested, query.starts, states.means[:, self.root.shape[1] :].copy())
        return [Parts(by_column, {"task": own} | others)]

    def weight_errors(self, states: Posteriors, row: Floats) -> Floats:
        return np.linalg.norm(row @ self.root @ states.roots[:, : self.root.shape[1]], axis=1)

    def summary(self) -> PriorSummary:
        curves, trees, groups, common = (
            self._effect(Curves),
            self._effect(Trees),
            self._effect(Groups),
            self._effect(CommonDrift),
        )
        sizes = ([curves.typical_size] if curves else []) + ([abs(trees.weight) * trees.size] if trees else [])
        return PriorSummary(
            self.mean,
            self.root,
            noise=vars(self.family).get("noise"),
            log_likelihood=self.log_likelihood,
            curved=tuple(np.flatnonzero(self.root.any(axis=1))[:-1].tolist())
            if trees
            else curves.inputs
            if curves
            else (),
            mean_errors=self.mean_errors,
            drift=math.sqrt(self.drift.covariance[0, 0]) if self.drift else None,
            common_drift=float(common.values.std()) if common else None,
            groupings=tuple(math.sqrt(own.variance) for own in groups.groupings) if groups else (),
            trend=math.hypot(*sizes) if sizes else None,
        )

    def to_record(self) -> GaussianRecord:
        curves = asdict(self._effect(Curves) or Curves())
        return GaussianRecord.model_validate(
            {
                "mean": self.mean.tolist(),
                "root": self.root.tolist(),
                "noise": self.summary().noise,
                "df": self.df,
                "propagated": self.propagated,
                "curve_weights": curves.pop("weights"),
                "curves": {"columns": curves.pop("inputs")} | curves,
                "log_likelihood": self.log_likelihood,
                "convergence": self.convergence,
                "family": family_record(self.family),
                "drift": self.drift and self.drift.to_record(),
                "effects": [own.to_record() for own in self.effects if isinstance(own, CommonDrift | Groups | Trees)],
                "mean_errors": None if self.mean_errors is None else self.mean_errors.tolist(),
            }
        )

    @staticmethod
    def from_record(record: GaussianRecord) -> "GaussianPrior":
        own = record.curves
        curves = Curves(own.columns, own.centres, own.spreads, own.smoothed, own.paired, tuple(record.curve_weights))
        effects = [_EFFECTS[effect.form].from_record(effect) for effect in record.effects]
        of_format_1 = Binary() if record.noise is None else Gaussian(record.noise)
        return GaussianPrior(
            np.array(record.mean),
            np.array(record.root),
            record.df,
            record.log_likelihood,
            (curves, *effects) if curves.size else tuple(effects),
            Drift(**dict(record.drift)) if record.drift else None,
            None if record.mean_errors is None else np.array(record.mean_errors),
            record.propagated,
            family=family_of(record.family) if record.family else of_format_1,
            convergence=record.convergence,
        )


def student_prediction(family: Family, score: Floats, variance: Floats, inflation: Floats, df: Floats) -> Prediction:
    return family.predict(score, variance, inflation * df / (df - 2))._replace(inflation=inflation, df=df)
