"""The log marginal likelihood of a block when its tasks' weights are N(μ, LLᵀ), and its gradient.

μ may be longer than L: the weights of the further columns are the same for all tasks.
"""

import math
from typing import NamedTuple

import numpy as np

from lifelong_dask.core import cholesky
from lifelong_dask.core.arrays import Floats, Ints, kernel
from lifelong_dask.core.block import Block
from lifelong_dask.methods.curves import Curves
from lifelong_dask.methods.posterior import logistic_modes


class Evidence(NamedTuple):
    log_likelihood: float
    by_mean: Floats
    by_root: Floats
    by_log_noise: float
    # Fisher's information on μ; for classification, only if asked for.
    information: Floats
    # Σ (Q − m)² − 2m and Σ m(m + 2), with Q a task's squared Mahalanobis distance. Their ratio
    # estimates the variance of the tasks' noise levels.
    dispersion: Floats


def gaussian_evidence(
    block: Block, curves: Curves, mean: Floats, root: Floats, noise: float, informative: bool
) -> Evidence:
    statistics, dim = curves.widen(block).statistics, len(root)
    rows = statistics.rows
    padded = np.zeros((rows.shape[1], root.shape[1]))
    padded[:dim] = root
    whitened, pulls, distances, half_log_det = _whiten_tasks(
        rows, rows @ padded, rows @ np.append(-mean, 1.0), statistics.starts, block.sizes / noise
    )
    information = (whitened.T @ whitened)[:-1, :-1]
    by_root = ((pulls.T @ pulls)[:dim, :dim] - information[:dim, :dim]) @ root
    sizes, count, distance = block.sizes, block.starts[-1], distances.sum()
    return Evidence(
        -half_log_det - (count * math.log(2 * math.pi * noise) + distance) / 2,
        pulls.sum(axis=0),
        by_root,
        # Scaling the noise and the covariance together has a simple derivative; take off the latter's part.
        (distance - count - np.vdot(by_root, root)) / 2,
        information,
        np.array([np.square(distances - sizes).sum() - 2 * count, sizes @ (sizes + 2.0)]),
    )


@kernel
def _whiten_tasks(
    rows: Floats, turned: Floats, residuals: Floats, starts: Ints, precisions: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """With V a task's marginal covariance: V^(-1/2) [X e], XᵀV⁻¹e, eᵀV⁻¹e and Σ ½ log det(V/noise)."""
    tasks, width = len(precisions), rows.shape[1] - 1
    whitened, pulls, distances = np.empty_like(rows), np.zeros((tasks, width)), np.zeros(tasks)
    V, half_log_det = np.empty((width + 1, width + 1)), 0.0
    for task in range(tasks):
        top, rank, precision = starts[task], starts[task + 1] - starts[task], precisions[task]
        own, scale = whitened[top : top + rank], math.sqrt(precision)
        cholesky.shifted_gram(turned[top : top + rank], turned.shape[1], precision, V)
        for row in range(rank):
            for column in range(width):
                own[row, column] = scale * rows[top + row, column]
            own[row, width] = scale * residuals[top + row]
        half_log_det += cholesky.factorise(V, rank)
        cholesky.whiten(V, own, rank)
        for row in range(rank):
            residual = own[row, width]
            distances[task] += residual**2
            for column in range(width):
                pulls[task, column] += residual * own[row, column]
    return whitened, pulls, distances, half_log_det


def logistic_evidence(
    block: Block, curves: Curves, mean: Floats, root: Floats, noise: float, informative: bool
) -> Evidence:
    """Laplace's approximation. The gradient is exact for it: it follows each mode as the prior moves."""
    X, dim = curves.widen(block).X, len(root)
    Z = block.X @ root
    modes, factors, errors, weights, log_likelihood = logistic_modes(Z, X @ mean, block.y, block.starts)
    by_score, by_z, projected = _follow_modes(Z, block.y, block.starts, modes, factors, errors, weights)
    information = np.zeros(())
    if informative:
        explained = np.concatenate(
            [projected[a:b].T @ X[a:b] for a, b in zip(block.starts[:-1], block.starts[1:], strict=True)]
        )
        information = (X.T * weights) @ X - explained.T @ explained
    return Evidence(log_likelihood, by_score @ X, X[:, :dim].T @ by_z, 0.0, information, np.zeros(2))


@kernel
def _follow_modes(
    Z: Floats, y: Floats, starts: Ints, modes: Floats, factors: Floats, errors: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Derivatives by each row's offset and by its row of Z, and the rows of W Z K^(-1/2)."""
    dim = Z.shape[1]
    by_score, by_z, projected = np.empty(len(Z)), np.empty_like(Z), np.empty_like(Z)
    for task in range(len(modes)):
        first, last = starts[task], starts[task + 1]
        inverse_root, drift = np.eye(dim), np.zeros(dim)
        cholesky.whiten(factors[task], inverse_root, dim)
        np.dot(Z[first:last], inverse_root.T, projected[first:last])
        np.dot(projected[first:last], inverse_root, by_z[first:last])
        for row in range(first, last):
            variance = 0.0
            for column in range(dim):
                variance += projected[row, column] ** 2
                projected[row, column] *= weights[row]
            # y − 2(its error) is 2p − 1, the skew of the logistic curve at this row.
            by_score[row] = 0.5 * variance * weights[row] * (y[row] - 2 * errors[row])
            for column in range(dim):
                drift[column] += by_score[row] * by_z[row, column]
        for row in range(first, last):
            shift = 0.0
            for column in range(dim):
                shift += Z[row, column] * drift[column]
            by_score[row] += errors[row] - weights[row] * shift
            for column in range(dim):
                by_z[row, column] = (
                    by_score[row] * modes[task, column] + errors[row] * drift[column] - weights[row] * by_z[row, column]
                )
    return by_score, by_z, projected
