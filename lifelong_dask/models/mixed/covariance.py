"""Ψ = ZZᵀ + D + W⁻¹, the covariance of each task's rows once its random effects are integrated out.

Z has shape (rows, q) and carries the effects u ~ N(0, I). D comes from the states of a state space model, such as a
local trend, and W holds the rows' precisions. A Kalman filter takes out the states, and the rest goes through a q × q
matrix K, so the cost is linear in the rows. Without states, K = I + ZᵀWZ.
"""

import numpy as np
import scipy

from lifelong_dask.core.numerics import cholesky
from lifelong_dask.core.numerics.arrays import Floats, Ints, cross_products, owners_of, rows_of, times_own
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.numerics.hashing import mix
from lifelong_dask.core.numerics.kalman import Filter, StateSpace
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.numerics.triangular import invert_each


class Covariance:
    def __init__(self, Z: Floats, precisions: Floats, starts: Ints, space: StateSpace | None = None) -> None:
        self.Z = Z
        self.precisions = precisions
        self.starts = starts
        self.space = space
        self.filter = None if space is None else Filter(space, precisions)
        self._roots = np.sqrt(precisions)[:, None]
        self._whitened = self.whiten(Z)
        self._factors = cross_products(self._whitened, self._whitened, starts)
        self._half_log_dets = np.empty(len(self._factors))
        _factorise(self._factors, self._half_log_dets)

    def half_log_det(self) -> float:
        """½ ln det(ΨW), summed over the tasks."""
        of_states = 0.0 if self.filter is None else np.log(self._roots[:, 0] / self.filter.roots).sum()
        return float(self._half_log_dets.sum() + of_states)

    def whiten(self, columns: Floats) -> Floats:
        """Columns of shape (rows, c), transformed so that their errors given u are independent and of variance 1."""
        return columns * self._roots if self.filter is None else self.filter.whiten(columns)[0]

    def whiten_transposed(self, columns: Floats) -> Floats:
        return columns * self._roots if self.filter is None else self.filter.whiten_transposed(columns)

    def solve(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Ψ⁻¹r of shape (rows,), and the posterior mean of u given r, of shape (tasks, q)."""
        left, means = self.whiten(residuals[:, None])[:, 0], np.zeros(self._factors.shape[:2])
        _regress(self._whitened, left, self.starts, self._factors, means)
        return self.whiten_transposed(left[:, None])[:, 0], means

    @lazy
    def posterior_roots(self) -> Floats:
        """G of shape (tasks, q, q), where GGᵀ = K⁻¹ is the posterior covariance of u."""
        return np.ascontiguousarray(invert_each(self._factors).swapaxes(1, 2))

    @lazy
    def explained(self) -> Floats:
        """P of shape (rows, q), where Ψ⁻¹ is the precision given u, minus PPᵀ."""
        return self.whiten_transposed(times_own(self._whitened, self.starts, self.posterior_roots))

    def inverse_diagonal(self) -> Floats:
        given_u = self.precisions if self.filter is None else self.filter.precision_diagonal()
        return given_u - np.einsum("ij,ij->i", self.explained, self.explained)

    def information(self, X: Floats) -> Floats:
        """XᵀΨ⁻¹X, summed over the tasks."""
        whitened = self.whiten(X)
        explained = cross_products(self.explained, X, self.starts).reshape(-1, X.shape[1])
        return whitened.T @ whitened - explained.T @ explained

    def information_with_levels(self, X: Floats, H: "scipy.sparse.csr_array") -> Floats:
        """As `information` of [X H], for any sparse columns H. There must be no states."""
        rows, weighted = np.arange(len(X)), H * self.precisions[:, None]
        on_levels, across = (H.T @ weighted).toarray(), weighted.T @ X
        for explained in self.explained.T:
            by_task = scipy.sparse.csr_array((explained, rows, self.starts), (len(self.starts) - 1, len(X)))
            of_levels = by_task @ H
            on_levels -= (of_levels.T @ of_levels).toarray()
            across -= of_levels.T @ (by_task @ X)
        return np.block([[self.information(X), across.T], [across, on_levels]])

    def information_with(self, X: Floats, H: "scipy.sparse.csr_array", time: Floats) -> Floats:
        """As `information` of [X H], for many sparse columns H that are functions of the time alone."""
        sizes, count = np.diff(self.starts), H.shape[1]
        whitened = self.whiten(X)
        across = H.T @ self.whiten_transposed(whitened)
        given_u = np.block([[whitened.T @ whitened, across.T], [across, self._information_given_u(H, time)]])
        indices = H.indices + count * np.repeat(owners_of(sizes), np.diff(H.indptr))
        by_task = scipy.sparse.csr_array((H.data, indices, H.indptr), (len(time), count * len(sizes)))
        of_H = (by_task.T @ self.explained).reshape(len(sizes), count, self.Z.shape[1]).transpose(0, 2, 1)
        explained = np.concatenate([cross_products(self.explained, X, self.starts), of_H], axis=2)
        explained = explained.reshape(-1, len(given_u))
        return given_u - explained.T @ explained

    def _information_given_u(self, H: "scipy.sparse.csr_array", time: Floats) -> Floats:
        """Tasks with the same times and precisions, as in most panels, add the same. One of each kind is filtered."""
        if self.space is None:
            return (H.T @ (H * self.precisions[:, None])).toarray()
        keys = np.cumsum(mix(mix(time.view(np.uint64)) ^ self.precisions.view(np.uint64)))
        kinds = np.diff(np.append(np.uint64(0), keys)[self.starts])
        _, tasks, counts = np.unique(kinds, return_index=True, return_counts=True)
        rows = rows_of(self.starts, tasks)
        repeats = np.repeat(counts, np.diff(self.starts)[tasks])
        columns = (H[rows] * np.sqrt(repeats)[:, None]).toarray()
        whitened = Filter(self.space.take(tasks), self.precisions[rows]).whiten(columns)[0]
        return whitened.T @ whitened


@kernel
def _factorise(grams: Floats, half_log_dets: Floats) -> None:
    """Overwrite each ZᵀZ with the factor of K."""
    dim = grams.shape[1]
    for task in range(len(grams)):
        for index in range(dim):
            grams[task, index, index] += 1.0
        half_log_dets[task] = cholesky.factorise(grams[task], dim)


@kernel
def _regress(Z: Floats, y: Floats, starts: Ints, factors: Floats, means: Floats) -> None:
    """Fills the means with u = K⁻¹Zᵀy, and overwrites y with y − Zu."""
    dim = Z.shape[1]
    for task in range(len(factors)):
        u = means[task]
        for row in range(starts[task], starts[task + 1]):
            for column in range(dim):
                u[column] += Z[row, column] * y[row]
        cholesky.solve(factors[task], u, dim)
        for row in range(starts[task], starts[task + 1]):
            fitted = 0.0
            for column in range(dim):
                fitted += Z[row, column] * u[column]
            y[row] -= fitted
