"""Laplace's approximation to each task's posterior, which is exact for a normal target."""

from typing import NamedTuple

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.families.base import Family
from lifelong_dask.methods.pl_f.covariance import Covariance
from lifelong_dask.numerics.arrays import Floats, scores_by_task, sum_by_task

_MOST_STEPS = 200
# Keeps a row whose label is all but certain from a division by zero.
_LEAST_CURVATURE = 1e-14


class Mode(NamedTuple):
    """Where each task's posterior peaks, and how it is curved there."""

    u: Floats  # (tasks, q)
    eta: Floats
    # The slope of each row's log density. At the mode that is Ψ⁻¹ times the working residuals.
    slope: Floats
    covariance: Covariance
    # For each task: ln p(y | mode) less half the mode's squared distance from the prior, and that squared distance.
    log_joint: Floats
    distance: Floats


def find_modes(family: Family, batch: Batch, Z: Floats, offset: Floats) -> Mode:
    """The mode of u ~ N(0, I) in each task, where η = offset + Zu and y ~ family(η).

    Z has shape (rows, q) and the offset (rows,). A Newton step is a weighted regression on the working residuals
    Zu + ℓ′/W, with precisions W = −ℓ″. A task whose log joint density would fall takes half the step.

    Rasmussen and Williams (2006), section 3.4.
    """
    starts, sizes = batch.starts, batch.sizes
    u = np.zeros((len(batch), Z.shape[1]))
    # The tasks' own part of η, and the prior's precision times it.
    own, dual = np.zeros((2, len(offset)))
    terms = family.derivatives(batch.y, offset)
    log_joint = sum_by_task(terms.log_density, starts)
    distance = np.zeros(len(batch))
    for _ in range(_MOST_STEPS):
        precisions = np.maximum(terms.curvature, _LEAST_CURVATURE)
        covariance = Covariance(Z, precisions, starts)
        goal_dual, goal_u = covariance.solve(own + terms.slope / precisions)
        change = scores_by_task(Z, starts, goal_u) - own
        decrement = sum_by_task((terms.slope - dual) * change, starts)
        lengths = np.ones(len(batch)) if family.normal else (decrement > 1e-14).astype(np.float64)
        if not lengths.any():
            break
        for _ in range(60):
            by_row = np.repeat(lengths, sizes)
            trial_u = u + lengths[:, None] * (goal_u - u)
            trial = own + by_row * change
            terms = family.derivatives(batch.y, offset + trial)
            distance = np.einsum("ij,ij->i", trial_u, trial_u)
            reached = sum_by_task(terms.log_density, starts) - distance / 2
            fell = ~(reached >= log_joint) & (decrement >= 1e-6)
            if not fell.any():
                break
            lengths[fell] /= 2
        u, own, log_joint = trial_u, trial, reached
        dual = dual + by_row * (goal_dual - dual)
        if family.normal:
            break
    return Mode(u, offset + own, terms.slope, covariance, log_joint, distance)
