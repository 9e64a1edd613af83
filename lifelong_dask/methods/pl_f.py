"""PL-F: the mean and the covariance of the tasks' weights, by penalised maximum likelihood."""

import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.sources import Design, TaskSource
from lifelong_dask.methods.base import Convergence, Settings, Starts
from lifelong_dask.methods.curves import Curves
from lifelong_dask.methods.evidence import Evidence, gaussian_evidence, logistic_evidence
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.methods.hyperprior import Unknowns

# L-BFGS iterations between renewals of the preconditioner. Early rounds are short, as it soon goes stale.
_ROUNDS = (3, 6, 15, 40, 100, 200, 400)
# The shared weights' hyperprior is learned in the first rounds, and then held so that the search can end.
_LEARNING_ROUNDS = 4
# Stop when a preconditioned gradient step promises fewer nats than this.
_TOLERANCE = 1e-2
_MOST_FREEDOM = 1e6


def fit_pl_f(tasks: TaskSource, settings: Settings, starts: Starts) -> GaussianPrior:
    problem = _Problem(tasks, Curves.of(tasks.design) if settings.smooth else Curves(), settings.hyperprior == "flat")
    vector, iterations = problem.unknowns.start(), 0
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
        Convergence(value, float(np.linalg.norm(gradient)), iterations, bool(converged), reason),
    )


class _Problem:
    """The log posterior over standardised weights, so that the hyperprior ignores the columns' units."""

    def __init__(self, tasks: TaskSource, curves: Curves, flat: bool) -> None:
        self.tasks, self.curves, design = tasks, curves, tasks.design
        self._basis, self._origin, self._scale = _standard_frame(design, curves.size)
        # The columns whose weights vary: a constant column other than the intercept tells nothing.
        columns = np.flatnonzero(self._basis.any(axis=0))
        self._basis, varying = self._basis[:, columns], columns[columns < design.dim]
        self._spread = self._basis[: design.dim, : len(varying)]
        self.unknowns = Unknowns(len(columns), varying != design.intercept, design.classification, flat)
        group = np.digitize(columns, [design.dim, design.dim + curves.bumps])
        self._groups = [(group == 0) & (columns != design.intercept), group == 1, group == 2]
        # The intercept's hyperprior is weak and fixed. The slopes', the bumps' and the products' are learned.
        self.precisions = np.full(len(columns), 1e-8 if flat else 0.25 / self.unknowns.unit**2)
        self._latest: tuple[Floats, Evidence] | None = None

    def _model(self, vector: Floats) -> tuple[Floats, Floats, float]:
        mean = self._origin + self._basis @ vector[: self.unknowns.width]
        return mean, self._spread @ self.unknowns.root(vector), self.unknowns.noise(vector) * self._scale**2

    def evidence(self, vector: Floats, informative: bool = False) -> Evidence:
        """One pass over the tasks, with the derivatives in standardised units."""
        latest = self._latest
        if latest and np.array_equal(vector, latest[0]) and (latest[1].information.ndim or not informative):
            return latest[1]
        term = logistic_evidence if self.tasks.design.classification else gaussian_evidence
        raw = self.tasks.sum(term, self.curves, *self._model(vector), informative)
        information = self._basis.T @ raw.information @ self._basis if raw.information.ndim else raw.information
        evidence = raw._replace(
            by_mean=raw.by_mean @ self._basis, by_root=self._spread.T @ raw.by_root, information=information
        )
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
        pull = evidence.by_mean + evidence.information @ vector[: self.unknowns.width]
        for _ in range(10):
            covariance = np.linalg.inv(self.mean_precision(evidence))
            mean, determined = covariance @ pull, 1 - self.precisions * np.diag(covariance)
            for group, guess in zip(self._groups, (0.5, 0.2, 0.1), strict=True):
                # One made-up weight of the guessed size keeps the estimate finite.
                square = (guess * self.unknowns.unit) ** 2 / max(group.sum(), 1)
                self.precisions[group] = (determined[group].sum() + 1) / (np.square(mean[group]).sum() + square)

    def prior(self, vector: Floats, evidence: Evidence, convergence: Convergence) -> GaussianPrior:
        mean, root, noise = self._model(vector)
        dim, varying = self._spread.shape
        if not self.unknowns.flat:
            # A new task inherits the doubt about the mean, which matters when tasks are few.
            doubt = np.linalg.inv(np.linalg.cholesky(self.mean_precision(evidence)[:varying, :varying]))
            root = self._spread @ np.linalg.qr(np.vstack([self.unknowns.root(vector).T, doubt])).R.T
        excess, weight = evidence.dispersion
        freedom = min(4 + 2 * weight / excess, _MOST_FREEDOM) if excess > 0 else _MOST_FREEDOM
        return GaussianPrior(
            mean[:dim],
            np.ascontiguousarray(root),
            None if self.tasks.design.classification else noise,
            float(freedom),
            self.curves,
            mean[dim:],
            float(evidence.log_likelihood),
            convergence=convergence,
        )


class _Preconditioned:
    """The problem around one point, in coordinates where its curvature is near the identity."""

    def __init__(self, problem: _Problem, origin: Floats, evidence: Evidence) -> None:
        census, self._problem, self._origin = problem.tasks.census, problem, origin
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
    centre, scale = (0.0, 1.0) if design.classification else (design.target_mean, design.target_spread)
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
