"""PL-F: the mean and the covariance of the tasks' weights, by penalised maximum likelihood."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.families.base import Family
from lifelong_dask.families.gaussian import Gaussian
from lifelong_dask.methods.base import COLD, Settings, Starts, ending
from lifelong_dask.methods.pl_f.curves import Curves
from lifelong_dask.methods.pl_f.evidence import Evidence, batch_evidence
from lifelong_dask.methods.pl_f.hyperprior import Unknowns
from lifelong_dask.methods.pl_f.prior import GaussianPrior
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.records.prior import Convergence

# L-BFGS iterations between renewals of the preconditioner. Early rounds are short, as it soon goes stale.
_ROUNDS = (3, 6, 15, 40, 100, 200, 400)
# The shared weights' hyperprior is learned in the first rounds, and then held so that the search can end.
_LEARNING_ROUNDS = 4
# Stop when a preconditioned gradient step promises fewer nats than this.
_TOLERANCE = 1e-2
_MOST_DF = 1e6


@dataclass(frozen=True)
class PLF(Settings):
    smooth: bool = False
    hyperprior: str = "shrink"

    method = "pl-f"
    options: ClassVar = {"smooth": (False, True), "hyperprior": ("shrink", "flat")}

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> GaussianPrior:
        """The μ (d,) and Σ (d, d) that maximise Σᵢ ln ∫ p(yᵢ | Xᵢw) N(w | μ, Σ) dw plus the log hyperprior.

        That is empirical Bayes for a mixed model in which every slope is random. Each step of the search is one
        sum over the tasks. Rothfuss et al. (2021) derive the same objective from a PAC-Bayesian bound.
        """
        return _maximise(
            _Problem(tasks, Curves.of(tasks.design) if self.smooth else Curves(), self.hyperprior == "flat")
        )


def _maximise(problem: "_Problem") -> GaussianPrior:
    vector = problem.unknowns.start()
    iterations = 0
    for turn, limit in enumerate((*_ROUNDS, 0)):
        evidence = problem.evidence(vector, informative=True)
        if turn < _LEARNING_ROUNDS:
            problem.learn_precisions(vector, evidence)
        search = _Preconditioned(problem, vector, evidence)
        value, gradient = search.at_origin
        converged = gradient @ gradient / 2 < search.tolerance
        if converged or not limit:
            break
        vector, steps = search.descend(limit)
        iterations += steps
    reason = "the gradient vanished" if converged else "the iteration limit was reached"
    return problem.prior(
        vector,
        evidence,
        ending(value, gradient, iterations, bool(converged), reason),
    )


class _Problem:
    """The log posterior over standardised weights, so that the hyperprior ignores the columns' units."""

    def __init__(self, tasks: TaskSource, curves: Curves, flat: bool) -> None:
        self.tasks = tasks
        self.curves = curves
        design = tasks.design
        self._basis, self._origin, self._scale = _standard_frame(design, curves.size)
        # The columns whose weights vary: a constant column other than the intercept tells nothing.
        columns = np.flatnonzero(self._basis.any(axis=0))
        self._basis, varying = self._basis[:, columns], columns[columns < design.dim]
        self._spread = self._basis[: design.dim, : len(varying)]
        self.unknowns = Unknowns(len(columns), varying != design.intercept, design.family, flat)
        counts, self._guesses = zip((design.dim, 0.5), *curves.penalty_groups, strict=True)
        owners = np.digitize(columns, np.cumsum(counts))
        self._groups = [(owners == group) & (columns != design.intercept) for group in range(len(counts))]
        # The intercept's hyperprior is weak and fixed. The slopes', the bumps' and the products' are learned.
        self.precisions = np.full(len(columns), 1e-8 if flat else 0.25 / self.unknowns.unit**2)
        self._latest: tuple[Floats, Evidence] | None = None

    def _model(self, vector: Floats) -> tuple[Family, Floats, Floats]:
        mean = self._origin + self._basis @ vector[: self.unknowns.width]
        family = self.unknowns.family.with_shape(self.unknowns.shape(vector), self._scale)
        return family, mean, self._spread @ self.unknowns.root(vector)

    def evidence(self, vector: Floats, informative: bool = False) -> Evidence:
        """One pass over the tasks, with the derivatives in standardised units."""
        latest = self._latest
        if latest and np.array_equal(vector, latest[0]) and (latest[1].information.ndim or not informative):
            return latest[1]
        raw = self.tasks.sum(batch_evidence, self.curves, *self._model(vector), informative)
        information = self._basis.T @ raw.information @ self._basis if raw.information.ndim else raw.information
        evidence = raw._replace(
            by_mean=raw.by_mean @ self._basis, by_root=self._spread.T @ raw.by_root, information=information
        )
        if isinstance(family := self.unknowns.family, Gaussian):
            evidence = evidence._replace(by_shape=raw.by_shape * family.log_noise_slope(self.unknowns.shape(vector)))
        self._latest = vector.copy(), evidence
        return evidence

    def loss(self, vector: Floats) -> tuple[float, Floats]:
        value, gradient = self.unknowns.log_posterior(vector, self.precisions, *self.evidence(vector)[:4])
        return -value, -gradient

    def mean_precision(self, evidence: Evidence) -> Floats:
        return evidence.information + np.diag(self.precisions + 1e-12 * np.diag(evidence.information))

    def learn_precisions(self, vector: Floats, evidence: Evidence) -> None:
        """MacKay's evidence updates for how large the shared weights of each group are."""
        if self.unknowns.flat:
            return
        natural_mean = evidence.by_mean + evidence.information @ vector[: self.unknowns.width]
        for _ in range(10):
            covariance = np.linalg.inv(self.mean_precision(evidence))
            mean, determined = covariance @ natural_mean, 1 - self.precisions * np.diag(covariance)
            for group, guess in zip(self._groups, self._guesses, strict=True):
                # One made-up weight of the guessed size keeps the estimate finite.
                square = (guess * self.unknowns.unit) ** 2 / max(group.sum(), 1)
                self.precisions[group] = (determined[group].sum() + 1) / (np.square(mean[group]).sum() + square)

    def prior(self, vector: Floats, evidence: Evidence, convergence: Convergence) -> GaussianPrior:
        family, mean, root = self._model(vector)
        dim, varying = self._spread.shape
        if not self.unknowns.flat:
            # A new task inherits the uncertainty about the mean, which matters when tasks are few.
            mean_root = np.linalg.inv(np.linalg.cholesky(self.mean_precision(evidence)[:varying, :varying]))
            root = self._spread @ np.linalg.qr(np.vstack([self.unknowns.root(vector).T, mean_root])).R.T
        excess, weight = evidence.dispersion
        df = min(4 + 2 * weight / excess, _MOST_DF) if excess > 0 else _MOST_DF
        return GaussianPrior(
            mean[:dim],
            np.ascontiguousarray(root),
            float(df),
            self.curves.refit(mean[dim:]),
            float(evidence.log_likelihood),
            family=family,
            convergence=convergence,
        )


class _Preconditioned:
    """The problem around one point, in coordinates where its curvature is near the identity."""

    def __init__(self, problem: _Problem, origin: Floats, evidence: Evidence) -> None:
        self._problem = problem
        self._origin = origin
        census = problem.tasks.census
        factor = np.linalg.cholesky(problem.mean_precision(evidence))
        self._mean_steps = solve_triangular(factor, np.eye(len(factor)), lower=True).T
        self._steps = problem.unknowns.curvatures(origin, evidence.information, census.tasks, census.rows) ** -0.5
        self.at_origin = self._loss(np.zeros(len(origin)))
        # A sum over many rows cannot be resolved more finely.
        self.tolerance = max(_TOLERANCE * (1e-5 if problem.unknowns.flat else 1.0), 1e-9 * census.rows)

    def _vector(self, point: Floats) -> Floats:
        width = len(self._mean_steps)
        return self._origin + np.concatenate([self._mean_steps @ point[:width], self._steps * point[width:]])

    def _loss(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = self._problem.loss(self._vector(point))
        width = len(self._mean_steps)
        return value, np.concatenate([gradient[:width] @ self._mean_steps, self._steps * gradient[width:]])

    def descend(self, limit: int) -> tuple[Floats, int]:
        # SciPy's first trial step has length one; in these units that is a Fisher scoring step.
        length = float(np.linalg.norm(self.at_origin[1]))
        length = min(length, length / np.abs(self._steps * self.at_origin[1][len(self._mean_steps) :]).max(initial=1.0))

        def loss(point: Floats) -> tuple[float, Floats]:
            value, gradient = self._loss(length * point)
            return value, length * gradient

        def stop_when_flat(point: Floats) -> None:
            gradient = self._loss(length * point)[1]
            if gradient @ gradient < self.tolerance:
                raise StopIteration

        options = {"maxiter": limit, "ftol": 0.0, "gtol": 0.0, "maxcor": 20}
        start = np.zeros(len(self._origin))
        result = minimize(loss, start, jac=True, method="L-BFGS-B", callback=stop_when_flat, options=options)
        return self._vector(length * result.x), result.nit


def _standard_frame(design: Design, curves: int) -> tuple[Floats, Floats, float]:
    """Weights are origin + basis @ (standardised weights). Also gives the target's scale."""
    intercept = design.intercept
    centre, scale = design.family.frame(design.target_mean, design.target_spread)
    sizes = design.spreads
    if intercept is None:
        sizes, scale = np.hypot(design.means, sizes), math.hypot(centre, scale)
    basis = np.diag(np.append(1 / np.where(sizes > 0, sizes, np.inf), np.ones(curves)))
    origin = np.zeros(len(basis))
    if intercept is not None:
        constant = design.means[intercept]
        basis[intercept, : design.dim] = -design.means * np.diag(basis)[: design.dim] / constant
        basis[intercept, intercept], origin[intercept] = 1 / constant, centre / constant
    return basis * scale, origin, scale
