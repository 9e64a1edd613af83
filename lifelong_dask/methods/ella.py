"""ELLA (Ruvolo and Eaton 2013) with squared loss: a basis that takes in one task at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core import cholesky
from lifelong_dask.core.arrays import Floats, kernel
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import TaskSource
from lifelong_dask.methods.base import Adapted, Prior, Settings, Starts
from lifelong_dask.methods.linear import solve_definite

TASK_RIDGE = math.exp(-5)
BASIS_RIDGE = math.exp(-10)


@dataclass(frozen=True)
class BasisPrior(Prior):
    """The basis L, and the sums P and u over the tasks so far, from which the next L follows."""

    basis: Floats
    mu: float
    curvature: Floats
    pull: Floats
    tasks: int

    def adapt(self, support: Block) -> Adapted:
        codes = [sparse_codes(piece.moments, self.basis, self.mu) for piece in support.pieces()]
        return Adapted(np.concatenate(codes) @ self.basis.T)

    def absorb(self, blocks: Iterable[Block]) -> "BasisPrior":
        """The prior after these tasks as well, in their order."""
        basis, curvature, pull, tasks = self.basis, self.curvature.copy(), self.pull.copy(), self.tasks
        dim, k = basis.shape
        for block in blocks:
            for moments in block.moments:
                code = np.eye(k)[tasks] if tasks < k else sparse_codes(moments[None], basis, self.mu)[0]
                _accumulate(curvature, pull, code, moments)
                tasks += 1
                system = curvature.copy()
                system.flat[:: dim * k + 1] += BASIS_RIDGE * tasks
                basis = np.ascontiguousarray(solve_definite(system, pull).reshape(k, dim).T)
        return BasisPrior(basis, self.mu, curvature, pull, tasks)


def fit_ella(tasks: TaskSource, settings: Settings, starts: Starts) -> BasisPrior:
    prior = starts.fewer_tasks
    if not isinstance(prior, BasisPrior):
        dim, k = tasks.design.dim, settings.k
        prior = BasisPrior(np.zeros((dim, k)), settings.mu, np.zeros((dim * k, dim * k)), np.zeros(dim * k), 0)
    return prior.absorb(_after(tasks.blocks(), prior.tasks))


def _after(blocks: Iterable[Block], skipped: int) -> Iterator[Block]:
    for block in blocks:
        if skipped < len(block):
            yield block.between(max(skipped, 0), len(block))
        skipped -= len(block)


def sparse_codes(moments: Floats, basis: Floats, mu: float) -> Floats:
    """argmin μ‖s‖₁ + (θ − Ls)ᵀD(θ − Ls) for each task. Dθ = h, so θ itself is never needed."""
    curvatures = basis.T @ moments[:, :-1, :-1] @ basis + TASK_RIDGE * basis.T @ basis
    return _lasso(curvatures, moments[:, -1, :-1] @ basis, mu / 2)


@kernel
def _accumulate(curvature: Floats, pull: Floats, code: Floats, moments: Floats) -> None:
    dim = len(moments) - 1
    for first in range(len(code)):
        for row in range(dim):
            pull[first * dim + row] += code[first] * moments[row, dim]
            for second in range(len(code)):
                weight = code[first] * code[second]
                target = curvature[first * dim + row, second * dim : (second + 1) * dim]
                for column in range(dim):
                    target[column] += weight * moments[row, column]
                target[row] += weight * TASK_RIDGE


@kernel
def _lasso(curvatures: Floats, pulls: Floats, penalty: float) -> Floats:
    """Minimise ½sᵀAs − bᵀs + penalty ‖s‖₁ exactly, by an active-set search over signs."""
    tasks, k = pulls.shape
    codes, system, goal = np.zeros((tasks, k)), np.zeros((k, k)), np.zeros(k)
    for task in range(tasks):
        A, b, s, signs = curvatures[task], pulls[task], codes[task], np.zeros(k)
        for _ in range(20 * k):
            entering, worst, direction = -1, penalty * (1 + 1e-10), 0.0
            for row in range(k):
                force = b[row]
                for column in range(k):
                    force -= A[row, column] * s[column]
                if signs[row] == 0 and abs(force) > worst:
                    entering, worst, direction = row, abs(force), math.copysign(1.0, force)
            if entering < 0:
                break
            signs[entering] = direction
            leaving = 0
            while leaving >= 0:
                for row in range(k):
                    for column in range(row):
                        system[row, column] = A[row, column] * abs(signs[row] * signs[column])
                    system[row, row] = A[row, row] if signs[row] else 1.0
                    goal[row] = b[row] - penalty * signs[row] if signs[row] else 0.0
                cholesky.factorise(system, k)
                cholesky.solve(system, goal, k)
                # Go toward the optimum for these signs, as far as the first weight that reaches zero.
                leaving, reach = -1, 1.0
                for row in range(k):
                    if goal[row] * signs[row] < 0 and s[row] / (s[row] - goal[row]) <= reach:
                        leaving, reach = row, s[row] / (s[row] - goal[row])
                for row in range(k):
                    s[row] += reach * (goal[row] - s[row])
                if leaving >= 0:
                    s[leaving], signs[leaving] = 0.0, 0.0
    return codes
