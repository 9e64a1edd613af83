"""What PL-F learns, and how a task is adapted to it and predicted with its uncertainty."""

from dataclasses import asdict, dataclass, field

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.families.base import Family, Prediction
from lifelong_dask.families.binary import Binary
from lifelong_dask.families.gaussian import Gaussian
from lifelong_dask.methods.base import Prior, PriorSummary, States
from lifelong_dask.methods.pl_f.curves import Curves
from lifelong_dask.methods.pl_f.posterior import find_modes
from lifelong_dask.numerics.arrays import Floats, sum_by_task, times_own
from lifelong_dask.records.prior import GaussianRecord


@dataclass(frozen=True)
class Posteriors(States):
    """A task's weights are the prior's mean plus its root times u, and u ~ N(means, roots rootsᵀ)."""

    means: Floats  # (tasks, q)
    roots: Floats  # (tasks, q, q)
    # The squared Mahalanobis distance of a normal task's rows from the prior.
    distances: Floats


@dataclass(frozen=True)
class GaussianPrior(Prior[Posteriors]):
    """A new task's weights are N(mean, root rootᵀ), and all tasks share the curves.

    For a normal target, a task's noise variance and its weights' covariance carry a common factor with mean 1,
    inverse-gamma with `df` degrees of freedom. It leaves the weights alone and sizes the task's intervals.
    """

    family: Family = field(kw_only=True)
    mean: Floats
    root: Floats
    df: float
    curves: Curves
    log_likelihood: float

    def start(self, tasks: int) -> Posteriors:
        q = self.root.shape[1]
        nothing = np.zeros(tasks)
        roots = np.broadcast_to(np.eye(q), (tasks, q, q))
        return Posteriors(np.tile(self.mean, (tasks, 1)), nothing, np.zeros((tasks, q)), roots, nothing)

    def _uncertain(self, states: Posteriors, batch: Batch) -> Floats:
        """Rows Z such that η is its posterior mean plus Z times a standard normal vector."""
        Z = batch.X @ self.root
        return times_own(Z, batch.starts, states.roots) if states.sizes.any() else Z

    def update(self, states: Posteriors, rows: Batch) -> Posteriors:
        mode = find_modes(self.family, rows, self._uncertain(states, rows), self.scores(states, rows))
        means = states.means + np.einsum("tij,tj->ti", states.roots, mode.u)
        roots = mode.covariance.posterior_roots
        distances = mode.distance + sum_by_task(mode.slope**2 / mode.covariance.precisions, rows.starts)
        return Posteriors(
            self.mean + means @ self.root.T,
            states.sizes + rows.sizes,
            means,
            states.roots @ roots if states.sizes.any() else roots,
            states.distances + distances,
        )

    def scores(self, states: Posteriors, query: Batch) -> Floats:
        return query.scores(states.weights) + self.curves.offset(query)

    def predict(self, states: Posteriors, query: Batch) -> Prediction:
        Z = self._uncertain(states, query)
        prediction = self.family.predict(self.scores(states, query), np.einsum("ij,ij->i", Z, Z))
        if not self.family.normal:
            return prediction
        df = self.df + states.sizes
        inflation = (self.df - 2 + states.distances) / df
        return prediction._replace(inflation=np.repeat(inflation, query.sizes), df=np.repeat(df, query.sizes))

    def summary(self) -> PriorSummary:
        noise = vars(self.family).get("noise")
        return PriorSummary(
            self.mean, self.root, noise=noise, log_likelihood=self.log_likelihood, curved=self.curves.inputs
        )

    def to_record(self) -> GaussianRecord:
        curves = asdict(self.curves)
        return GaussianRecord.model_validate(
            {
                "mean": self.mean.tolist(),
                "root": self.root.tolist(),
                "noise": self.summary().noise,
                "df": self.df,
                "curve_weights": curves.pop("weights"),
                "curves": {"columns": curves.pop("inputs")} | curves,
                "log_likelihood": self.log_likelihood,
                "convergence": self.convergence,
            }
        )

    @staticmethod
    def from_record(record: GaussianRecord) -> "GaussianPrior":
        own = record.curves
        return GaussianPrior(
            np.array(record.mean),
            np.array(record.root),
            record.df,
            Curves(own.columns, own.centres, own.spreads, own.smoothed, own.paired, tuple(record.curve_weights)),
            record.log_likelihood,
            family=Binary() if record.noise is None else Gaussian(record.noise),
            convergence=record.convergence,
        )
