"""How far the true error can lie above the training error, and the sample size that closes the gap."""

import bisect
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.sources import Census
from lifelong_dask.evaluate.bounds.theorem_1 import bound_terms

_LARGEST_SIZE = 10**15


def finite_class_gap(rows: int, hypotheses: float, delta: float) -> float:
    """Hoeffding's inequality with a union over the hypotheses, on both sides."""
    return math.sqrt((math.log(2 / delta) + math.log(hypotheses)) / (2 * rows))


def vc_gap(rows: int, dimension: int, delta: float) -> float:
    if rows <= dimension:
        return math.inf
    return math.sqrt((dimension * (math.log(2 * rows / dimension) + 1) + math.log(4 / delta)) / rows)


def margin_dimension(radius: float, margin: float, features: int | None) -> int:
    shattered = math.ceil(min(radius / margin, 1e12) ** 2 - 1e-9)
    return min(shattered, features or shattered) + 1


def lifelong_gap(tasks: int, rows: int, environment_kl: float, task_kl: float, delta: float) -> float:
    """Theorem 1 without its empirical risk, for tasks of equal size."""
    return bound_terms(Census(tasks, tasks * rows, tasks / rows), 0.0, environment_kl, tasks * task_kl, delta).total


def held_out_gap(tasks: int, delta: float) -> float:
    return math.sqrt(math.log(1 / delta) / (2 * tasks))


def least_size(gap: Callable[[int], float], accuracy: float) -> int | None:
    """The least size at which a falling gap is within `accuracy`, or None if it never is."""
    if gap(_LARGEST_SIZE) > accuracy:
        return None
    return bisect.bisect_left(range(_LARGEST_SIZE), True, lo=1, key=lambda size: gap(size) <= accuracy)


def widest_margin(X: Floats, y: Floats) -> tuple[Floats, float] | None:
    """The unit vector that separates the rows best, and its margin. None if none separates them."""
    signed = X * y[:, None]
    radius = np.linalg.norm(signed, axis=1).max()
    if not radius:
        return None
    # Least-distance programming: the point of the rows' convex hull that is nearest to the origin.
    system = np.vstack([signed.T / radius, np.ones(len(X))])
    weights, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(X))
    direction = weights @ signed
    length = np.linalg.norm(direction)
    # The margin is measured, so the bound is valid even where the solver is inexact.
    margin = float((signed @ direction).min() / length) if length else 0.0
    return (direction / length, margin) if margin > 1e-12 * radius else None


def mistake_bound(start: Floats, direction: Floats, margin: float, radius: float) -> float:
    """min over c of ‖start − c u‖² / (2cγ − D²). From zero that is Batch and Novikoff's (D/γ)²."""
    least = radius**2 / (2 * margin)
    return float((np.linalg.norm(start - least * direction) + least - start @ direction) / margin)
