"""ELLA (Ruvolo and Eaton 2013) with squared loss: a basis that takes in one task at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from lifelong_dask.core.numerics import cholesky
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.numerics.linear import orthonormal, solve_definite
from lifelong_dask.core.records.prior import BasisRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.base import COLD, RANKS, LeastSquaresPrior, PriorSummary, Settings, Starts

TASK_RIDGE = math.exp(-5)
BASIS_RIDGE = math.exp(-10)


@dataclass(frozen=True)
class BasisPrior(LeastSquaresPrior):
    """The basis L, and the sums P and u over the tasks so far, from which the next L follows."""

    basis: Floats
    mu: float
    curvature: Floats
    cross: Floats
    tasks: int

    @property
    def dim(self) -> int:
        return len(self.basis)

    def solve(self, support: Batch) -> Floats:
        codes = [sparse_codes(part.moments, self.basis, self.mu) for part in support.parts()]
        return np.concatenate(codes) @ self.basis.T

    def summary(self) -> PriorSummary:
        return PriorSummary(subspace=orthonormal(self.basis), basis=self.basis)

    def to_record(self) -> BasisRecord:
        arrays = {name: getattr(self, name).tolist() for name in ("basis", "curvature", "cross")}
        return BasisRecord(mu=self.mu, tasks=self.tasks, **arrays)

    @staticmethod
    def from_record(record: BasisRecord) -> "BasisPrior":
        return BasisPrior(
            np.array(record.basis), record.mu, np.array(record.curvature), np.array(record.cross), record.tasks
        )

    def absorb(self, batches: Iterable[Batch]) -> "BasisPrior":
        """The prior after these tasks as well, in their order.

        With D = G + εI and the task's sparse code s of shape (k,): P += ssᵀ ⊗ D and u += s ⊗ h. After T tasks
        the basis of shape (d, k) is vec(L) = (P/T + λI)⁻¹ u/T.

        Ruvolo and Eaton (2013), algorithm 1.
        """
        basis = self.basis
        tasks = self.tasks
        curvature, cross = self.curvature.copy(), self.cross.copy()
        dim, k = basis.shape
        for batch in batches:
            for moments in batch.moments:
                code = np.eye(k)[tasks] if tasks < k else sparse_codes(moments[None], basis, self.mu)[0]
                _accumulate(curvature, cross, code, moments)
                tasks += 1
                system = curvature.copy()
                system.flat[:: dim * k + 1] += BASIS_RIDGE * tasks
                basis = np.ascontiguousarray(solve_definite(system, cross).reshape(k, dim).T)
        return BasisPrior(basis, self.mu, curvature, cross, tasks)


@dataclass(frozen=True)
class Ella(Settings):
    k: int = 3
    mu: float = 1e-3

    method = "ella"
    grids: ClassVar = {"k": RANKS, "mu": tuple(10.0**power for power in range(-6, 1))}
    sequential = True

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> BasisPrior:
        dim = tasks.design.dim
        # A fold can lack categories, and so features, that the whole data has.
        k = min(self.k, dim)
        empty = BasisPrior(np.zeros((dim, k)), self.mu, np.zeros((dim * k, dim * k)), np.zeros(dim * k), 0)
        prior = cast(BasisPrior, starts.fewer_tasks or empty)
        return prior.absorb(_after(tasks.batches(), prior.tasks))


def _after(batches: Iterable[Batch], skipped: int) -> Iterator[Batch]:
    for batch in batches:
        if skipped < len(batch):
            yield batch.between(max(skipped, 0), len(batch))
        skipped -= len(batch)


def sparse_codes(moments: Floats, basis: Floats, mu: float) -> Floats:
    """argmin μ‖s‖₁ + (θ − Ls)ᵀD(θ − Ls) for each task. Dθ = h, so θ itself is never needed."""
    curvatures = basis.T @ moments[:, :-1, :-1] @ basis + TASK_RIDGE * basis.T @ basis
    return _lasso(curvatures, moments[:, -1, :-1] @ basis, mu / 2)


@kernel
def _accumulate(curvature: Floats, cross: Floats, code: Floats, moments: Floats) -> None:
    dim = len(moments) - 1
    for first in range(len(code)):
        for row in range(dim):
            cross[first * dim + row] += code[first] * moments[row, dim]
            for second in range(len(code)):
                weight = code[first] * code[second]
                target = curvature[first * dim + row, second * dim : (second + 1) * dim]
                for column in range(dim):
                    target[column] += weight * moments[row, column]
                target[row] += weight * TASK_RIDGE


@kernel
def _lasso(curvatures: Floats, crosses: Floats, penalty: float) -> Floats:
    """Minimise ½sᵀAs − bᵀs + penalty ‖s‖₁ exactly, by an active-set search over signs."""
    tasks, k = crosses.shape
    codes, system, goal = np.zeros((tasks, k)), np.zeros((k, k)), np.zeros(k)
    for task in range(tasks):
        A, b, s, signs = curvatures[task], crosses[task], codes[task], np.zeros(k)
        for _ in range(20 * k):
            entering, worst, direction = -1, penalty * (1 + 1e-10), 0.0
            for row in range(k):
                slope = b[row]
                for column in range(k):
                    slope -= A[row, column] * s[column]
                if signs[row] == 0 and abs(slope) > worst:
                    entering, worst, direction = row, abs(slope), math.copysign(1.0, slope)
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
