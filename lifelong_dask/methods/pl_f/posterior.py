"""Laplace's approximation to each task's posterior, which is exact for a normal target."""

from typing import NamedTuple

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.families.base import Derivatives, Family
from lifelong_dask.methods.pl_f.covariance import Covariance
from lifelong_dask.numerics.arrays import Floats, scores_by_task, sum_by_task
from lifelong_dask.numerics.kalman import StateSpace

_MOST_STEPS = 200
# Keeps a row whose label is all but certain from a division by zero.
_LEAST_CURVATURE = 1e-14


class Mode(NamedTuple):
    """Where each task's posterior peaks, and how it is curved there."""

    u: Floats  # (tasks, q)
    eta: Floats
    # The tasks' own part of η.
    own: Floats
    # The slope of each row's log density. At the mode that is Ψ⁻¹ times the working residuals.
    slope: Floats
    covariance: Covariance
    # For each task: ln p(y | mode) less half the mode's squared distance from the prior, and that squared distance.
    log_joint: Floats
    distance: Floats


def find_modes(
    family: Family, batch: Batch, Z: Floats, offset: Floats, drift: StateSpace | None = None, start: Mode | None = None
) -> Mode:
    """The mode of u ~ N(0, I) in each task, where η = offset + Zu + drift and y ~ family(η).

    Z has shape (rows, q) and the offset (rows,). A Newton step is a weighted regression on the working residuals
    Zu + ℓ′/W, with precisions W = −ℓ″. A task whose log joint density would fall takes half the step. The search
    begins at the prior's mean, or at the mode under another offset.

    Rasmussen and Williams (2006), section 3.4.
    """
    starts, sizes = batch.starts, batch.sizes
    u = np.zeros((len(batch), Z.shape[1]))
    # The tasks' own part of η, and the prior's precision times it.
    own, dual = np.zeros((2, len(offset)))
    distance = np.zeros(len(batch))
    if start is not None:
        u, own, dual, distance = start.u, start.own, start.slope, start.distance
    terms = weighted_derivatives(family, batch, offset + own)
    log_joint = sum_by_task(terms.log_density, starts) - distance / 2
    for _ in range(_MOST_STEPS):
        precisions = np.maximum(terms.curvature, _LEAST_CURVATURE)
        covariance = Covariance(Z, precisions, starts, drift)
        goal_dual, goal_u = covariance.solve(own + terms.slope / precisions)
        change = scores_by_task(Z, starts, goal_u) - own
        if drift is not None:
            change += drift.times(goal_dual)
        decrement = sum_by_task((terms.slope - dual) * change, starts)
        lengths = np.ones(len(batch)) if family.normal else (decrement > family.tolerance).astype(np.float64)
        if not lengths.any():
            break
        for _ in range(60):
            by_row = np.repeat(lengths, sizes)
            trial_u = u + lengths[:, None] * (goal_u - u)
            trial = own + by_row * change
            terms = weighted_derivatives(family, batch, offset + trial)
            trial_dual = dual + by_row * (goal_dual - dual)
            distance = (
                np.einsum("ij,ij->i", trial_u, trial_u) if drift is None else sum_by_task(trial_dual * trial, starts)
            )
            reached = sum_by_task(terms.log_density, starts) - distance / 2
            fell = ~(reached >= log_joint) & (decrement >= 1e-6)
            if not fell.any():
                break
            lengths[fell] /= 2
        u, own, dual, log_joint = trial_u, trial, trial_dual, reached
        if family.normal:
            break
    if (information := family.information(terms.curvature)) is not terms.curvature:
        covariance = Covariance(
            Z, np.maximum(information * batch.rows.targets().weight, _LEAST_CURVATURE), starts, drift
        )
    return Mode(u, offset + own, own, terms.slope, covariance, log_joint, distance)


def weighted_derivatives(family: Family, batch: Batch, eta: Floats) -> Derivatives:
    terms = family.derivatives(batch.y, eta)
    weight = batch.rows.weight
    return terms if weight is None else Derivatives._make(weight * term for term in terms)


def skew_correction(family: Family, batch: Batch, mode: Mode, leverage: Floats) -> Floats:
    """What to add to the working residuals, so that their regression gives the posterior's mean and not its mode."""
    precisions = mode.covariance.precisions
    return -leverage * family.curvature_slope(batch.y, mode.eta, precisions) / precisions / 2


def leverages(mode: Mode) -> Floats:
    """Each row's precision times the posterior variance of its η."""
    return 1 - mode.covariance.inverse_diagonal() / mode.covariance.precisions
