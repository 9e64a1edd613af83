"""Ψ = ZZᵀ + drift + W⁻¹, the covariance of each task's rows once its own effects are integrated out.

Z has shape (rows, q) and carries the effects u ~ N(0, I). W holds the rows' precisions. A Kalman filter takes out
the drift, and the rest goes through a q × q matrix K, so the cost is linear in the rows. Without drift, K = I + ZᵀWZ.
"""

import numpy as np

from lifelong_dask.numerics import cholesky
from lifelong_dask.numerics.arrays import Floats, Ints, times_own
from lifelong_dask.numerics.compiling import kernel
from lifelong_dask.numerics.kalman import Filter, StateSpace
from lifelong_dask.numerics.threads import lazy


class Covariance:
    def __init__(self, Z: Floats, precisions: Floats, starts: Ints, drift: StateSpace | None = None) -> None:
        self.Z = Z
        self.precisions = precisions
        self.starts = starts
        self.drift = drift
        self.filter = None if drift is None else Filter(drift, precisions)
        self._roots = np.sqrt(precisions)[:, None]
        self._whitened = self.whiten(Z)
        self._factors, self._half_log_dets = _factorise(self._whitened, starts)

    def half_log_det(self) -> float:
        """½ ln det(ΨW), summed over the tasks."""
        of_drift = 0.0 if self.filter is None else np.log(self._roots[:, 0] / self.filter.roots).sum()
        return float(self._half_log_dets.sum() + of_drift)

    def whiten(self, columns: Floats) -> Floats:
        """Columns of shape (rows, c), transformed so that their errors given u are independent and of variance 1."""
        return columns * self._roots if self.filter is None else self.filter.whiten(columns)[0]

    def whiten_transposed(self, columns: Floats) -> Floats:
        return columns * self._roots if self.filter is None else self.filter.whiten_transposed(columns)

    def solve(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Ψ⁻¹r of shape (rows,), and the posterior mean of u given r, of shape (tasks, q)."""
        left, means = _regress(self._whitened, self.whiten(residuals[:, None])[:, 0], self.starts, self._factors)
        return self.whiten_transposed(left[:, None])[:, 0], means

    @lazy
    def posterior_roots(self) -> Floats:
        """G of shape (tasks, q, q), where GGᵀ = K⁻¹ is the posterior covariance of u."""
        return _inverse_roots(self._factors)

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
        explained = _cross_products(self.explained, np.ascontiguousarray(X), self.starts).reshape(-1, X.shape[1])
        return whitened.T @ whitened - explained.T @ explained


@kernel
def _factorise(Z: Floats, starts: Ints) -> tuple[Floats, Floats]:
    tasks, dim = len(starts) - 1, Z.shape[1]
    factors = np.zeros((tasks, dim, dim))
    half_log_dets = np.zeros(tasks)
    for task in range(tasks):
        own = Z[starts[task] : starts[task + 1]]
        if own.size:
            np.dot(own.T, own, factors[task])
        for index in range(dim):
            factors[task, index, index] += 1.0
        half_log_dets[task] = cholesky.factorise(factors[task], dim)
    return factors, half_log_dets


@kernel
def _regress(Z: Floats, y: Floats, starts: Ints, factors: Floats) -> tuple[Floats, Floats]:
    """y − Zu and u = K⁻¹Zᵀy."""
    dim = Z.shape[1]
    means = np.zeros((len(factors), dim))
    left = np.empty(len(y))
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
            left[row] = y[row] - fitted
    return left, means


@kernel
def _inverse_roots(factors: Floats) -> Floats:
    roots = np.zeros_like(factors)
    for task in range(len(factors)):
        for index in range(factors.shape[1]):
            roots[task, index, index] = 1.0
        cholesky.back_substitute(factors[task], roots[task], factors.shape[1])
    return roots


@kernel
def _cross_products(left: Floats, right: Floats, starts: Ints) -> Floats:
    products = np.zeros((len(starts) - 1, left.shape[1], right.shape[1]))
    for task in range(len(products)):
        first, last = starts[task], starts[task + 1]
        if last > first and products[task].size:
            np.dot(left[first:last].T, right[first:last], products[task])
    return products
