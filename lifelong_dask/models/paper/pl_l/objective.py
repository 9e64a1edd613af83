"""PL-L's objective F(M) with its first and second derivatives, from the statistics alone.

For one task let H = G + I/C, K = MᵀHM, a = K⁻¹Mᵀh and ε = nκ/(2σ) − 1/C. Its share of nF is then
q − hᵀMa + ε‖Ma‖², which depends on the span of M alone. With

    Y = HM,   ρ = h − Ya,   v = 2εK⁻¹a − a,   s = 2εMa − h − Yv

the gradient is s aᵀ + ρ vᵀ. Along M + tD the weights move by a' = K⁻¹(Dᵀρ − YᵀDa), and the second derivative is

    2ε‖Da‖² − 2(Dv)ᵀH(Da) + 2a'ᵀ(εa' + Dᵀs − YᵀDv + 2εMᵀDa).
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lifelong_dask.core.numerics import cholesky
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource


@dataclass(frozen=True)
class SubspaceObjective:
    tasks: TaskSource
    C: float
    sigma: float

    @property
    def _epsilon(self) -> float:
        census = self.tasks.census
        return census.tasks * census.kappa / (2 * self.sigma) - 1 / self.C

    def value_and_gradient(self, M: Floats) -> tuple[float, Floats]:
        """At an orthonormal M. The gradient is the Riemannian one: Mᵀ times it is zero."""
        value, gradient = self.tasks.sum(_first_order, np.ascontiguousarray(M), self.C, self._epsilon)
        return value / self.tasks.census.tasks, gradient / self.tasks.census.tasks

    def hessian(self, M: Floats, N: Floats) -> Floats:
        """Of Z ↦ F(span(M + NZ)) at zero, with Z flattened column by column."""
        M, N = np.ascontiguousarray(M), np.ascontiguousarray(N)
        coupling, products, outer = self.tasks.sum(_second_order, M, N, self.C, self._epsilon)
        dim, k = M.shape
        upper, indices = _pairs(k)
        products = products.reshape(-1, dim + 1, dim + 1)[:, :dim, :dim]
        tiles = (outer[upper][:, None, None] * (N.T @ N) - N.T @ products @ N)[indices]
        hessian = tiles.transpose(0, 2, 1, 3).reshape(coupling.shape) + coupling + coupling.T
        return hessian / self.tasks.census.tasks


def subspace_weights(batch: Batch, M: Floats, C: float) -> Floats:
    """Each task's k weights."""
    M = np.ascontiguousarray(M)
    return np.concatenate([_task_terms(_project(part, M), M, C, 0.0)[1][0] for part in batch.parts()])


def _project(batch: Batch, M: Floats) -> Floats:
    """Indexed by row, task and entry: each row of (GM)ᵀ followed by its entry of Mᵀh, and then [h, q]."""
    dim, k = M.shape
    selector = np.zeros((k + 1, dim + 1))
    selector[:k, :dim], selector[k, dim] = M.T, 1.0
    return (selector @ batch.moments.reshape(-1, dim + 1).T).reshape(k + 1, len(batch), dim + 1)


@cache
def _pairs(k: int) -> tuple[tuple[Ints, Ints], Ints]:
    """The upper triangle of a symmetric matrix, and for each entry of the whole its index in that."""
    rows, columns = np.triu_indices(k)
    indices = np.empty((k, k), dtype=np.int64)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return (rows, columns), indices


def _slot(batch: Batch) -> list[Any]:
    return [(None, None)]


def _terms_at(batch: Batch, M: Floats, C: float, epsilon: float) -> tuple[float, Floats, Floats, Floats]:
    """The Hessian is wanted where the gradient just was, so a batch remembers its latest terms."""
    slot, point = batch.cached(_slot), (M.tobytes(), C, epsilon)
    latest, terms = slot[0]
    if latest != point:
        terms = _task_terms(_project(batch, M), M, C, epsilon)
        slot[0] = point, terms
    return terms


def _first_order(batch: Batch, M: Floats, C: float, epsilon: float) -> tuple[float, Floats]:
    value, (a, v), vectors, _ = _terms_at(batch, M, C, epsilon)
    return value, vectors[:, -1].T @ a + vectors[:, -2].T @ v


def _second_order(batch: Batch, M: Floats, N: Floats, C: float, epsilon: float) -> tuple[Floats, Floats, Floats]:
    _, (a, v), vectors, factors = _terms_at(batch, M, C, epsilon)
    tasks, k = a.shape
    charted = (vectors.reshape(-1, len(N)) @ N).reshape(tasks, k + 2, -1)
    moves, responses = _couplings(a, v, charted, factors, M.T @ N, epsilon)
    pairs = a[:, :, None] * v[:, None, :]
    pairs = pairs + pairs.transpose(0, 2, 1)
    products = pairs[:, *_pairs(k)[0]].T @ batch.moments.reshape(tasks, -1)
    return moves.T @ responses, products, 2 * epsilon * a.T @ a - pairs.sum(axis=0) / C


@kernel
def _task_terms(projected: Floats, M: Floats, C: float, epsilon: float) -> tuple[float, Floats, Floats, Floats]:
    """The value; a and v; the rows of Yᵀ followed by ρ and s; and K's Cholesky factor."""
    tasks, (dim, k) = projected.shape[1], M.shape
    basis = M.T.copy()
    value, weights = 0.0, np.empty((2, tasks, k))
    vectors, factors = np.empty((tasks, k + 2, dim)), np.empty((tasks, k, k))
    for task in range(tasks):
        vector, K, a, v = vectors[task], factors[task], weights[0, task], weights[1, task]
        for row in range(k):
            for entry in range(dim):
                vector[row, entry] = projected[row, task, entry] + basis[row, entry] / C
            for column in range(row + 1):
                product = 0.0
                for entry in range(dim):
                    product += vector[row, entry] * basis[column, entry]
                K[row, column] = product
            a[row] = projected[row, task, dim]
        cholesky.factorise(K, k)
        cholesky.solve(K, a, k)
        for row in range(k):
            v[row] = 2 * epsilon * a[row]
        cholesky.solve(K, v, k)
        value += projected[k, task, dim]
        for entry in range(dim):
            vector[k, entry], vector[k + 1, entry] = projected[k, task, entry], -projected[k, task, entry]
        for row in range(k):
            v[row] -= a[row]
            value += a[row] * (epsilon * a[row] - projected[row, task, dim])
            for entry in range(dim):
                vector[k, entry] -= vector[row, entry] * a[row]
                vector[k + 1, entry] += 2 * epsilon * a[row] * basis[row, entry] - vector[row, entry] * v[row]
    return value, weights, vectors, factors


@kernel
def _couplings(
    a: Floats, v: Floats, vectors: Floats, factors: Floats, overlap: Floats, epsilon: float
) -> tuple[Floats, Floats]:
    """The maps from Z to a' and to the bracket that multiplies it, stacked over tasks."""
    (tasks, k), free = a.shape, vectors.shape[2]
    moves, responses = np.empty((tasks * k, k * free)), np.empty((tasks * k, k * free))
    inverse, solved = np.empty((k, k)), np.empty((k, free))
    for task in range(tasks):
        vector = vectors[task]
        for row in range(k):
            for column in range(k):
                inverse[row, column] = 1.0 if row == column else 0.0
            cholesky.solve(factors[task], inverse[row], k)
            for entry in range(free):
                solved[row, entry] = 0.0
            for column in range(k):
                for entry in range(free):
                    solved[row, entry] += inverse[row, column] * vector[column, entry]
            for column in range(k):
                move = moves[task * k + row, column * free : (column + 1) * free]
                response = responses[task * k + row, column * free : (column + 1) * free]
                gain, along, against = inverse[row, column], a[task, column], v[task, column]
                diagonal = 1.0 if row == column else 0.0
                for entry in range(free):
                    change = gain * vector[k, entry] - along * solved[row, entry]
                    move[entry] = change
                    response[entry] = (
                        epsilon * (change + 2 * along * overlap[row, entry])
                        + diagonal * vector[k + 1, entry]
                        - against * vector[row, entry]
                    )
    return moves, responses
