"""Minimising over subspaces: damped Newton steps, and the paper's curvilinear search."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.linear import orthonormal
from lifelong_dask.core.records.prior import Convergence
from lifelong_dask.models.base import ending
from lifelong_dask.models.paper.pl_l.objective import SubspaceObjective

_LIMIT = "the iteration limit was reached"


def newton(
    objective: SubspaceObjective, M: Floats, metric: Floats, tolerance: float = 1e-7, limit: int = 300
) -> tuple[Floats, Convergence]:
    """Levenberg–Marquardt steps on the exact Hessian, with angles measured in `metric`.

    With the tasks' mean curvature as the metric, the scales of the columns do not slow it. It stops
    when a step promises less than `tolerance` times the objective.
    """
    dim, k = M.shape
    root = np.linalg.cholesky(metric).T
    inverse_root = scipy.linalg.lapack.dtrtri(root)[0]
    value, gradient = objective.value_and_gradient(M)
    damping, steps, converged = 0.0, 0, dim == k
    while not converged and steps < limit:
        steps += 1
        whitened = root @ M
        frame = orthonormal(whitened, dim)
        # A step N Z turns the whitened basis through angles whose tangents are Z lengths⁻¹.
        N, lengths = inverse_root @ frame[:, k:], frame[:, :k].T @ whitened
        slope = (gradient.T @ N).ravel()
        hessian = objective.hessian(M, N)
        angles = np.linalg.inv(lengths.T @ lengths)[:, None, :, None] * np.eye(dim - k)[None, :, None, :]
        angles = angles.reshape(hessian.shape)
        turning = np.linalg.norm(lengths @ slope.reshape(k, -1))
        damping = max(damping, turning * (1.0 if steps == 1 else 0.1), 1e-13 * abs(value), 1e-300)
        while True:
            _, step, indefinite = scipy.linalg.lapack.dposv(
                (hessian + damping * angles).T, -slope, lower=True, overwrite_a=True
            )
            if indefinite:
                damping *= 3
                continue
            predicted = (damping * step @ angles @ step - slope @ step) / 2
            converged = not predicted > tolerance * abs(value)
            trial = orthonormal(M + N @ step.reshape(k, -1).T)
            trial_value, trial_gradient = objective.value_and_gradient(trial)
            kept = (value - trial_value) / predicted if predicted > 0 else 0.0
            if kept > 0:
                M, value, gradient = trial, trial_value, trial_gradient
            damping *= 0.2 if kept > 0.75 else 1.0 if kept > 0.25 else 3.0
            if kept > 0 or converged:
                break
    reason = "a Newton step predicted no more progress" if converged else _LIMIT
    return M, ending(value, gradient, steps, converged, reason)


def curvilinear(
    objective: SubspaceObjective, M: Floats, tolerance: float = 1e-6, limit: int = 50_000
) -> tuple[Floats, Convergence]:
    """Wen and Yin's search along Cayley curves, with Barzilai–Borwein steps and a non-monotone test.

    It stops when the gradient's norm is below `tolerance` times the objective.
    """
    identity = np.eye(len(M))
    value, gradient = objective.value_and_gradient(M)
    reference, weight, length = value, 1.0, 1e-3
    steps, reason = 0, _LIMIT
    while (norm := float(np.linalg.norm(gradient))) > tolerance * abs(value) and steps < limit:
        steps += 1
        W = gradient @ M.T - M @ gradient.T
        for _ in range(30):
            trial = np.linalg.solve(identity + length / 2 * W, M - length / 2 * W @ M)
            # The curve keeps MᵀM = I, but with long steps rounding adds up.
            trial = 1.5 * trial - 0.5 * trial @ (trial.T @ trial)
            trial_value, trial_gradient = objective.value_and_gradient(trial)
            if trial_value <= reference - 1e-4 * length * norm**2:
                break
            length /= 5
        else:
            reason = "the line search found no lower point"
            break
        moved, changed = (trial - M).ravel(), (trial_gradient - gradient).ravel()
        if overlap := abs(moved @ changed):
            length = moved @ moved / overlap if steps % 2 else overlap / (changed @ changed)
        M, value, gradient = trial, trial_value, trial_gradient
        reference, weight = (0.85 * weight * reference + value) / (0.85 * weight + 1), 0.85 * weight + 1
    converged = norm <= tolerance * abs(value)
    reason = "the gradient vanished" if converged else reason
    return orthonormal(M), ending(value, gradient, steps, converged, reason)
