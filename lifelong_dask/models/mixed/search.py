"""Maximising PL-F's objective by rounds of preconditioned L-BFGS, with some terms refitted in between."""

from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.prior import Convergence
from lifelong_dask.models.base import ending
from lifelong_dask.models.mixed.evidence import Evidence
from lifelong_dask.models.mixed.problem import Problem

# L-BFGS iterations between renewals of the preconditioner. Early rounds are short, as it soon goes stale.
_ROUNDS = (3, 6, 15, 40, 100, 200, 400)
# Terms that are refitted need more turns.
_SHORT_ROUNDS = (3, 5, 8, 8, 10, 10, 15, 15, 15, 15, 20, 20, 40, 100, 200)
# The shared weights' hyperprior is learned in the first rounds, and then held so that the search can end.
_LEARNING_ROUNDS = 4
_REFITTING_ROUNDS = 13
# For the many fits by which `auto` weighs its members.
_BRIEF_ROUNDS = (3, 5, 8, 10)
_PATIENCE = 150
# A round that gains this share of the tolerance is the last.
_STALLED = 0.1


class Solution(NamedTuple):
    problem: Problem
    vector: Floats
    convergence: Convergence


def maximise(problem: Problem, vector: Floats, tolerance: float, learning: bool = True) -> Solution:
    """Stops when a preconditioned gradient step promises fewer nats than `tolerance`."""
    has_refits = problem.structure.has_refits
    refitting_rounds = 1 if problem.needs_one_refit else _REFITTING_ROUNDS
    iterations, before, gain = 0, np.inf, np.inf
    rounds = _SHORT_ROUNDS if has_refits else _ROUNDS
    for turn, limit in enumerate((*(_BRIEF_ROUNDS if problem.structure.brief else rounds), 0)):
        if has_refits and turn < refitting_rounds:
            vector = problem.refit_terms(vector)
        evidence = problem.evidence(vector, informative=True)
        if learning and turn < _LEARNING_ROUNDS:
            problem.learn_precisions(vector, evidence)
        search = _Preconditioned(problem, vector, evidence, tolerance)
        value, gradient = search.at_origin
        converged = bool(gradient @ gradient / 2 < search.tolerance)
        # With fewer rows than shared weights the likelihood has no maximum, and the noise runs down to its floor.
        converged |= iterations > _PATIENCE and problem.fits_exactly(vector)
        # Where the tasks' modes are hard to find, the gradient can promise what no step delivers.
        # A refit can also undo what the steps gained, so the round's change alone does not show a stall.
        stalled = max(gain, abs(before - value)) < _STALLED * search.tolerance
        if converged or stalled or not limit:
            break
        before = value
        with step(f"round {turn + 1}"):
            vector, steps, gain = search.descend(limit)
        iterations += steps
    unfinished = "its steps ceased to gain" if stalled else "the iteration limit was reached"
    reason = "a further step promised no gain" if converged else unfinished
    if problem.failure:
        converged, reason = False, problem.failure
    return Solution(problem, vector, ending(value, gradient, iterations, converged, reason))


class _Preconditioned:
    """The problem around one point, in coordinates where its curvature is near the identity."""

    def __init__(self, problem: Problem, origin: Floats, evidence: Evidence, tolerance: float) -> None:
        self._problem = problem
        self._origin = origin
        census = problem.tasks.census
        factor = np.linalg.cholesky(problem.mean_precision(evidence))
        self._mean_steps = scipy.linalg.solve_triangular(factor, np.eye(len(factor)), lower=True).T
        on_varying = evidence.information[np.ix_(problem.varying, problem.varying)]
        curvatures = problem.unknowns.curvatures(origin, on_varying, evidence.shape_information, census)
        self._steps = curvatures**-0.5
        self.at_origin = self._loss(np.zeros(len(origin)))
        # A sum over many rows cannot be resolved more finely.
        self.tolerance = max(tolerance, 1e-9 * census.rows)

    def _vector(self, point: Floats) -> Floats:
        width = len(self._mean_steps)
        return self._origin + np.concatenate([self._mean_steps @ point[:width], self._steps * point[width:]])

    def _loss(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = self._problem.loss(self._vector(point))
        width = len(self._mean_steps)
        return value, np.concatenate([gradient[:width] @ self._mean_steps, self._steps * gradient[width:]])

    def descend(self, limit: int) -> tuple[Floats, int, float]:
        """The point reached, the number of steps, and the nats that they gained."""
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
        if self._problem.structure.brief:
            options["maxls"] = 4
        start = np.zeros(len(self._origin))
        result = scipy.optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", callback=stop_when_flat, options=options
        )
        return self._vector(length * result.x), result.nit, float(self.at_origin[0] - result.fun)
