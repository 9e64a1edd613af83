"""Laplace's approximation to each task's posterior, which is exact for a normal target."""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, rows_of, scores_by_task, sum_by_task
from lifelong_dask.core.numerics.kalman import StateSpace
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Derivatives, Family
from lifelong_dask.models.mixed.covariance import Covariance

_MOST_STEPS = 60
_MOST_HALVINGS = 20
# A log density is known to about this share of its size, so no step can show a smaller gain.
_RESOLUTION = 1e-13
_FEWEST_ROWS_TO_SPLIT = 300
# Keeps a row whose label is all but certain from a division by zero.
_LEAST_CURVATURE = 1e-14


class Point(NamedTuple):
    """Where the search for the modes stands."""

    u: Floats
    # The tasks' own part of η, and the prior's precision times it.
    own_eta: Floats
    dual: Floats
    distance: Floats


class Mode(NamedTuple):
    """Where each task's posterior peaks, and how it is curved there."""

    u: Floats  # (tasks, q)
    eta: Floats
    # The tasks' own part of η.
    own_eta: Floats
    # The slope of each row's log density. At the mode that is Ψ⁻¹ times the working residuals.
    slope: Floats
    covariance: Covariance
    # For each task: ln p(y | mode) less half the mode's squared distance from the prior, and that squared distance.
    log_joint: Floats
    distance: Floats

    @property
    def point(self) -> Point:
        return Point(self.u, self.own_eta, self.slope, self.distance)


def find_modes(
    family: Family, batch: Batch, Z: Floats, offset: Floats, space: StateSpace | None = None, start: Point | None = None
) -> Mode:
    """The mode of u ~ N(0, I) in each task, where η = offset + Zu + the states' part and y ~ family(η).

    Z has shape (rows, q) and the offset (rows,). A Newton step is a weighted regression on the working residuals
    Zu + ℓ′/W, with precisions W = −ℓ″. A task whose log joint density would fall takes half the step. The search
    begins at the prior's mean, or at a point that is likely to be nearer.

    Rasmussen and Williams (2006), section 3.4.
    """
    point = start or Point(
        np.zeros((len(batch), Z.shape[1])), np.zeros(len(offset)), np.zeros(len(offset)), np.zeros(len(batch))
    )
    point, terms, covariance = _climb(family, batch, Z, offset, space, point, _MOST_STEPS)
    if (information := family.information(terms.curvature)) is not terms.curvature:
        information, covariance = information * batch.rows.targets().weight, None
    if covariance is None:
        covariance = Covariance(Z, np.maximum(information, _LEAST_CURVATURE), batch.starts, space)
    log_joint = sum_by_task(terms.log_density, batch.starts) - point.distance / 2
    return Mode(point.u, offset + point.own_eta, point.own_eta, terms.slope, covariance, log_joint, point.distance)


def step_from(near: Floats, family: Family, batch: Batch, Z: Floats, offset: Floats, space: StateSpace | None) -> Point:
    """A start for the search: Newton's step from `near`, which is η at the mode under other parameters.

    Where rows pin η down, it moves little with the parameters. A task that lands badly takes the prior's mean.
    """
    terms = weighted_derivatives(family, batch, near)
    precisions = np.maximum(terms.curvature, _LEAST_CURVATURE)
    dual, u = Covariance(Z, precisions, batch.starts, space).solve(near - offset + terms.slope / precisions)
    point = _point(u, _own_eta(Z, batch.starts, u, dual, space), dual, space)
    here, at_mean = (weighted_derivatives(family, batch, eta).log_density for eta in (offset + point.own_eta, offset))
    worse = ~(sum_by_task(here - at_mean, batch.starts) > point.distance / 2)
    by_row = np.repeat(worse, batch.sizes)
    for array, indices in zip(point, (worse, by_row, by_row, worse), strict=True):
        array[indices] = 0.0
    return point


def _own_eta(Z: Floats, starts: Ints, u: Floats, dual: Floats, space: StateSpace | None) -> Floats:
    own_eta = scores_by_task(Z, starts, u)
    return own_eta if space is None else own_eta + space.times(dual)


def _climb(
    family: Family, batch: Batch, Z: Floats, offset: Floats, space: StateSpace | None, point: Point, steps: int
) -> tuple[Point, Derivatives, Covariance | None]:
    """The mode, the rows' derivatives there, and the covariance there if that was computed on the way."""
    starts = batch.starts
    terms = weighted_derivatives(family, batch, offset + point.own_eta)
    searching = np.ones(len(batch), dtype=bool)
    for step in range(steps):
        u, own_eta, dual, distance = point
        precisions = np.maximum(terms.curvature, _LEAST_CURVATURE)
        covariance = Covariance(Z, precisions, starts, space)
        goal_dual, goal_u = covariance.solve(own_eta + terms.slope / precisions)
        change = _own_eta(Z, starts, goal_u, goal_dual, space) - own_eta
        if family.is_quadratic():
            point = _point(goal_u, own_eta + change, goal_dual, space)
            return point, weighted_derivatives(family, batch, offset + point.own_eta), covariance
        decrement = sum_by_task((terms.slope - dual) * change, starts)
        lengths = (searching & (decrement > family.tolerance)).astype(np.float64)
        if not lengths.any():
            return point, terms, covariance
        log_joint = sum_by_task(terms.log_density, starts) - distance / 2
        rounding = _RESOLUTION * sum_by_task(np.abs(terms.log_density), starts)
        for halving in range(_MOST_HALVINGS + 1):
            by_row = np.repeat(lengths, batch.sizes)
            trial_u = u + lengths[:, None] * (goal_u - u)
            point = _point(trial_u, own_eta + by_row * change, dual + by_row * (goal_dual - dual), space)
            terms = weighted_derivatives(family, batch, offset + point.own_eta)
            held = sum_by_task(terms.log_density, starts) - point.distance / 2 >= log_joint - rounding
            fell = ~held & (decrement >= 1e-6) & searching
            if not fell.any():
                break
            # A task that no short step helps stays where it is.
            searching &= ~fell | (halving < _MOST_HALVINGS - 1)
            lengths[fell] *= searching[fell] / (2 if halving < 4 else 8)
        searching &= decrement > rounding
        # Most tasks are done long before the last, so the others go on alone.
        tasks = np.flatnonzero(lengths)
        if _FEWEST_ROWS_TO_SPLIT < len(offset) > 3 * batch.sizes[tasks].sum():
            rows = rows_of(starts, tasks)
            part = Batch.of_rows(batch.rows.take(rows), batch.sizes[tasks])
            part_space = space and space.take(tasks)
            indices = (tasks, rows, rows, tasks)
            begun = Point._make(array[index] for array, index in zip(point, indices, strict=True))
            ended = _climb(family, part, Z[rows], offset[rows], part_space, begun, steps - step - 1)[0]
            for array, index, values in zip(point, indices, ended, strict=True):
                array[index] = values
            return point, weighted_derivatives(family, batch, offset + point.own_eta), None
    return point, terms, None


def _point(u: Floats, own_eta: Floats, dual: Floats, space: StateSpace | None) -> Point:
    distance = np.einsum("ij,ij->i", u, u) if space is None else sum_by_task(dual * own_eta, space.starts)
    return Point(u, own_eta, dual, distance)


def weighted_derivatives(family: Family, batch: Batch, eta: Floats) -> Derivatives:
    if batch.rows.weight is None and batch.rows.trials is None:
        return family.derivatives(batch.y, eta)
    y, _, weight = batch.targets
    return Derivatives._make(weight * term for term in family.derivatives(y, eta))


def skew_correction(family: Family, batch: Batch, mode: Mode, leverage: Floats) -> Floats:
    """What to add to the working residuals, so that their regression gives the posterior's mean and not its mode."""
    precisions = mode.covariance.precisions
    return -leverage * family.curvature_slope(batch.targets.y, mode.eta, precisions) / precisions / 2


def leverages(mode: Mode) -> Floats:
    """Each row's precision times the posterior variance of its η."""
    return 1 - mode.covariance.inverse_diagonal() / mode.covariance.precisions
