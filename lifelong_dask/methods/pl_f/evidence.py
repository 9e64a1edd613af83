"""The log marginal likelihood of a batch when its tasks' weights are N(μ, LLᵀ), and its gradient.

μ may be longer than L: the weights of the further columns are the same for all tasks.
"""

import math
from typing import NamedTuple

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.families.base import Family
from lifelong_dask.families.gaussian import Gaussian
from lifelong_dask.methods.pl_f.effects import SharedEffect
from lifelong_dask.methods.pl_f.posterior import find_modes
from lifelong_dask.numerics import cholesky
from lifelong_dask.numerics.arrays import Floats, Ints, kernel, owners_of, times_own


class Evidence(NamedTuple):
    log_likelihood: float
    by_mean: Floats
    by_root: Floats
    by_shape: Floats
    # Fisher's information on μ; from rows, only if it was asked for.
    information: Floats
    # Σ (Q − m)² − 2m and Σ m(m + 2), with Q a task's squared Mahalanobis distance. Their ratio
    # estimates the variance of the tasks' noise levels.
    dispersion: Floats


def _widened(batch: Batch, effect: SharedEffect) -> Batch:
    """With the effect's columns after its own."""
    return Batch.of_rows(batch.rows._replace(X=np.hstack([batch.X, effect.columns(batch)])), batch.sizes)


def batch_evidence(
    batch: Batch, effect: SharedEffect, family: Family, mean: Floats, root: Floats, informative: bool
) -> Evidence:
    wide = batch.cached(_widened, effect) if len(mean) > batch.dim else batch
    if isinstance(family, Gaussian):
        return _from_statistics(wide, mean, root, family.noise)
    return _from_rows(wide, family, mean, root, informative)


def _from_statistics(batch: Batch, mean: Floats, root: Floats, noise: float) -> Evidence:
    """Exact for a normal target: a task's rows are N(Xμ, XLLᵀXᵀ + noise I). The shape is ln(noise)."""
    statistics = batch.statistics
    dim = len(root)
    rows = statistics.rows
    padded = np.zeros((rows.shape[1], root.shape[1]))
    padded[:dim] = root
    whitened, task_scores, distances, half_log_det = _whiten_tasks(
        rows, rows @ padded, rows @ np.append(-mean, 1.0), statistics.starts, batch.sizes / noise
    )
    information = (whitened.T @ whitened)[:-1, :-1]
    by_root = ((task_scores.T @ task_scores)[:dim, :dim] - information[:dim, :dim]) @ root
    sizes = batch.sizes
    count = sizes.sum()
    distance = distances.sum()
    return Evidence(
        -half_log_det - (count * math.log(2 * math.pi * noise) + distance) / 2,
        task_scores.sum(axis=0),
        by_root,
        # Scaling the noise and the covariance together has a simple derivative; take off the latter's part.
        np.array([(distance - count - np.vdot(by_root, root)) / 2]),
        information,
        np.array([np.square(distances - sizes).sum() - 2 * count, sizes @ (sizes + 2.0)]),
    )


@kernel
def _whiten_tasks(
    rows: Floats, Z: Floats, residuals: Floats, starts: Ints, precisions: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """With V a task's marginal covariance: V^(-1/2) [X e], XᵀV⁻¹e, eᵀV⁻¹e and Σ ½ log det(V/noise)."""
    tasks, width = len(precisions), rows.shape[1] - 1
    whitened, task_scores, distances = np.empty_like(rows), np.zeros((tasks, width)), np.zeros(tasks)
    V, half_log_det = np.empty((width + 1, width + 1)), 0.0
    for task in range(tasks):
        top, rank, precision = starts[task], starts[task + 1] - starts[task], precisions[task]
        own, scale = whitened[top : top + rank], math.sqrt(precision)
        cholesky.shifted_gram(Z[top : top + rank], Z.shape[1], precision, V)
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
                task_scores[task, column] += residual * own[row, column]
    return whitened, task_scores, distances, half_log_det


def _from_rows(batch: Batch, family: Family, mean: Floats, root: Floats, informative: bool) -> Evidence:
    """Laplace's approximation, ln p(y | mode) − ‖u‖²/2 − ½ ln det K, and its exact gradient.

    The gradient has a part with the modes held fixed, and a part that follows them: a mode that moves changes
    its rows' curvature, and so det K. Rasmussen and Williams (2006), section 5.5.1.
    """
    X = batch.X[:, : len(root)]
    Z = X @ root
    mode = find_modes(family, batch, Z, batch.X @ mean)
    covariance = mode.covariance
    precisions = covariance.precisions
    leverage = 1 - covariance.inverse_diagonal() / precisions
    following, u_shift = covariance.solve(
        -leverage * family.curvature_slope(batch.y, mode.eta, precisions) / precisions / 2
    )
    by_eta = mode.slope + following
    owners = owners_of(batch.sizes)
    inverse_times_Z = times_own(
        covariance.explained, batch.starts, covariance.posterior_roots.transpose(0, 2, 1).copy()
    )
    by_Z = by_eta[:, None] * mode.u[owners] + mode.slope[:, None] * u_shift[owners] - inverse_times_Z
    return Evidence(
        (mode.log_joint - covariance.half_log_dets).sum(),
        by_eta @ batch.X,
        X.T @ by_Z,
        np.empty(0),
        covariance.information(batch.X) if informative else np.zeros(()),
        np.zeros(2),
    )
