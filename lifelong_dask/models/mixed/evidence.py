"""The log marginal likelihood of a batch when its tasks' weights are N(μ, LLᵀ), and its gradient.

μ may be longer than L: the weights of the further columns are the same for all tasks. Ψ is the covariance of a
task's rows, which `covariance` defines.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics import lanes
from lifelong_dask.core.numerics.arrays import Floats, Ints, sum_by_task, times_own
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.numerics.kalman import Filter
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.numerics.threads import part_by_part
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.families.normal import Normal
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.models.mixed.covariance import Covariance
from lifelong_dask.models.mixed.parameters import Parameters, modes_at
from lifelong_dask.models.mixed.posterior import Mode, leverages, skew_correction
from lifelong_dask.models.mixed.terms.base import RefittedTerm, Term


class Nearby(NamedTuple):
    """The family and the varying terms after a small step in each of their few parameters.

    The gradient in those is taken from differences row by row, so a family needs derivatives in η alone.
    """

    families: tuple[tuple[Family, Family], ...]
    terms: tuple[tuple[Term, ...], ...]
    log_noise_slope: Floats | float


# The families are a step down and a step up, and the terms a step up.
SHAPE_STEP = 1e-4
TERM_STEP = 1e-6
# With more, a second copy of the statistics costs much memory and saves little time.
_MOST_KEPT_COLUMNS = 60


class Evidence(NamedTuple):
    log_likelihood: float
    # Its gradients: in μ, of shape (d + further columns,), and in L, of shape (d, q).
    by_mean: Floats
    by_root: Floats
    # By the family's shape, and then by the terms' parameters.
    by_shape: Floats
    # Fisher's information on μ; from rows, only if it was asked for.
    information: Floats
    # Σ (Q − m)² − 2m and Σ m(m + 2), with Q a task's squared Mahalanobis distance. Their ratio
    # estimates the variance of the tasks' noise levels.
    dispersion: Floats
    # Rough information on each entry of `by_shape`, from rows and if it was asked for.
    shape_information: Floats | float = 0.0


def batch_evidence(batch: Batch, at: Parameters, nearby: Nearby, informative: bool) -> Evidence:
    family = at.family
    if not isinstance(family, Normal) or at.varying_terms or at.refitted_terms:
        return _from_rows(batch, at, nearby, informative)
    wide = at.widened(batch)
    if family.link != "identity":
        wide = wide.latest(_responses, replace(family, noise=0.0))
    evidence = _from_statistics(wide, at.mean, at.root, family.noise)
    return evidence._replace(by_shape=evidence.by_shape * nearby.log_noise_slope)


def filtered_evidence(batch: Batch, at: Parameters) -> Evidence:
    """For unweighted rows of a normal target, while the noise and the terms stay as they are.

    The local trend is then filtered out once, and all passes work on the statistics of what is left. This is for very
    many tasks, beside which the few nats of the refitted terms' uncertainty are left out.
    """
    filtered, half_log_det = batch.latest(_filtered, at.family, at.terms)
    evidence = _from_statistics(filtered, at.mean, at.root, 1.0)
    return evidence._replace(log_likelihood=evidence.log_likelihood - half_log_det)


def _filtered(batch: Batch, family: Normal, terms: tuple[Term, ...]) -> tuple[Batch, float]:
    """The statistics of the whitened rows, and ½ ln det of the covariance that their errors had."""
    at = Parameters(family, np.empty(0), np.empty((0, 0)), terms)

    def of_part(span: tuple[int, int]) -> tuple[Statistics, float]:
        space = at.blocks.state_space(part := batch.between(*span))
        assert space
        kalman = Filter(space, np.full(len(part.y), 1 / family.noise))
        y = family.response(part.y) - at.terms_offset(part)
        rows = kalman.whiten(np.column_stack([at.widened(part).X, y]))[0]
        return Statistics.of(rows[:, :-1], rows[:, -1], part.starts), -np.log(kalman.roots).sum()

    statistics, half_log_dets = zip(*part_by_part(of_part, batch.spans(small=True)), strict=True)
    return Batch.of_statistics(Statistics.concatenate(statistics), batch.sizes), sum(half_log_dets)


def _responses(batch: Batch, family: Normal) -> Batch:
    y, offset, _ = batch.rows.targets()
    return Batch.of_rows(batch.rows._replace(y=family.response(y) - offset), batch.sizes)


def _from_statistics(batch: Batch, mean: Floats, root: Floats, noise: float) -> Evidence:
    """Exact for a normal target: a task's rows are N(Xμ, V) with V = XLLᵀXᵀ + noise I. The shape is ln(noise)."""
    dim = len(root)
    # Over [X e], with e the residuals: Σ [X e]ᵀV⁻¹[X e], and for each task [X e]ᵀV⁻¹e.
    products = np.zeros((batch.dim + 1, batch.dim + 1))
    by_task = np.empty((batch.dim + 1, len(batch)))
    half_log_det = 0.0
    wide = batch.dim > _MOST_KEPT_COLUMNS
    # Where the weights vary independently, only the diagonal and the intercept's row are filled.
    to_effects = scipy.sparse.csr_array(root.T) if wide and np.count_nonzero(root) < 2 * dim else root.T
    for tasks, rows in _in_lanes(batch) if wide else batch.cached(_kept_in_lanes):
        whitened = rows.copy()
        flat = whitened.reshape(len(rows), -1)
        Z = (to_effects @ flat[:dim]).reshape(root.shape[1], *rows.shape[1:])
        flat[-1] -= mean @ flat[:-1]
        half_log_det += lanes.whiten(Z, noise, whitened)
        products += flat @ flat.T
        by_task[:, tasks] = np.einsum("crt,rt->ct", whitened, whitened[-1])
    information, task_scores, distances = products[:-1, :-1], by_task[:-1], by_task[-1]
    by_root = (task_scores[:dim] @ task_scores[:dim].T - information[:dim, :dim]) @ root
    count = batch.mass.sum()
    distance = distances.sum()
    return Evidence(
        -half_log_det - (count * math.log(2 * math.pi * noise) + distance) / 2,
        task_scores.sum(axis=1),
        by_root,
        # Scaling the noise and the covariance together has a simple derivative; take off the latter's part.
        np.array([(distance - count - np.vdot(by_root, root)) / 2]),
        information,
        _dispersion(distances, batch.mass),
    )


def _in_lanes(batch: Batch) -> Iterator[lanes.Lanes]:
    statistics = batch.statistics
    return lanes.side_by_side(statistics.rows, statistics.starts, np.sqrt(batch.mass))


def _kept_in_lanes(batch: Batch) -> list[lanes.Lanes]:
    return list(_in_lanes(batch))


def _dispersion(distances: Floats, sizes: Floats) -> Floats:
    return np.array([np.square(distances - sizes).sum() - 2 * sizes.sum(), sizes @ (sizes + 2.0)])


def laplace_likelihood(batch: Batch, family: Family, mode: Mode) -> float:
    """ln p(y | mode) − ½ (the mode's squared distance) − ½ ln det ΨW, which is exact for a normal target."""
    constant = batch.rows.targets().weight @ family.log_constant(batch.y)
    return float(mode.log_joint.sum() + constant - mode.covariance.half_log_det())


def _from_rows(batch: Batch, at: Parameters, nearby: Nearby, informative: bool) -> Evidence:
    """Laplace's approximation and its exact gradient.

    The gradient has a part with the modes held fixed, and a part that follows them: a mode that moves changes
    its rows' curvature W. Rasmussen and Williams (2006), section 5.5.1. The refitted terms' uncertainty costs a
    further ½ pᵀΨ⁻¹p, where p is their probe.
    """
    mode = modes_at(batch, at)
    if at.latest_modes is not None and np.isfinite(mode.eta).all():
        at.latest_modes[batch] = mode.eta
    covariance = mode.covariance
    weight = batch.rows.targets().weight
    value = laplace_likelihood(batch, at.family, mode)
    leverage = leverages(mode)
    # The gradient in Z is a sum of products of a vector over the rows and a vector over each task's effects.
    products: list[tuple[Floats, Floats]] = []
    probed: Floats = np.zeros(len(weight))
    if at.refitted_terms:
        probe = total(batch.latest(_probes, at.refitted_terms))
        probed, probed_u = covariance.solve(probe)
        value -= float(probe @ probed) / 2
        leverage += probed**2 / covariance.precisions
        products.append((probed, probed_u))
    following: Floats = np.zeros(len(weight))
    eta_shift = following
    if not at.family.is_quadratic():
        correction = skew_correction(at.family, batch, mode, leverage)
        following, u_shift = covariance.solve(correction)
        eta_shift = correction - following / covariance.precisions
        products.append((mode.slope, u_shift))
    by_eta = mode.slope + following
    by_Z = -times_own(covariance.explained, batch.starts, covariance.posterior_roots.transpose(0, 2, 1).copy())
    for by_row, by_task in [(by_eta, mode.u), *products]:
        _add_outer(by_Z, batch.starts, by_row, by_task)

    def row_terms(family: Family) -> Floats:
        terms = family.derivatives(batch.targets.y, mode.eta)
        log_information = np.log(np.maximum(family.information(terms.curvature), 1e-300))
        at_mode = terms.log_density + family.log_constant(batch.y) + eta_shift * terms.slope
        return weight * at_mode - leverage * log_information / 2

    by_rows = [(row_terms(up) - row_terms(down)) / (2 * SHAPE_STEP) for down, up in nearby.families]
    by_shape = [slopes.sum() for slopes in by_rows]
    shape_information = [float(slopes @ (slopes / weight)) for slopes in by_rows]
    if nearby.terms:
        columns = np.column_stack([following, by_eta, probed, covariance.explained])
        slopes, information = _by_term_parameters(batch, at, nearby, covariance, columns, by_Z)
        by_shape += slopes
        shape_information += information
    wide = at.widened(batch)
    distances = mode.distance + sum_by_task(mode.slope**2 / covariance.precisions, batch.starts)
    return Evidence(
        value,
        by_eta @ wide.X,
        batch.X.T @ by_Z[:, : at.root.shape[1]],
        np.array(by_shape),
        covariance.information(wide.X) if informative else np.zeros(()),
        _dispersion(distances, batch.mass) if at.family.is_quadratic() else np.zeros(2),
        np.array(shape_information),
    )


def _probes(batch: Batch, terms: tuple[RefittedTerm, ...]) -> list[Floats]:
    return [term.probe(batch) for term in terms]


def _by_term_parameters(
    batch: Batch, at: Parameters, nearby: Nearby, covariance: Covariance, columns: Floats, by_Z: Floats
) -> tuple[list[float], list[float]]:
    """The evidence's slope in each of the terms' parameters, and rough information on it.

    In the states' covariance D, the evidence changes as ½ Σ ±cᵀDc over the columns c, of which the first has the
    minus, less ½ ln det(D + W⁻¹). A parameter moves D through the process, or Z through the own columns.
    """
    space, first = covariance.space, at.root.shape[1]
    if space and covariance.filter:
        by_process = space.form_gradient(columns, np.append(-0.5, np.full(columns.shape[1] - 1, 0.5)))
        log_roots = np.log(covariance.filter.roots)
    slopes, information = [], []
    for terms in nearby.terms:
        slope = curvature = 0.0
        if space and (moved := at.with_terms(terms).blocks.state_space(batch)):
            changes = [moved.transitions - space.transitions, moved.innovations - space.innovations]
            changes.append(moved.initial[0] - space.initial[0])
            # A change in the innovations' log deviations is what the likelihood mostly feels.
            felt = np.log(Filter(moved, covariance.precisions).roots) - log_roots
            slope += sum(map(np.vdot, by_process, changes)) + felt.sum()
            curvature += 2 * float(felt @ felt)
        if by_Z.shape[1] > first:
            change = np.hstack([term.own_columns(batch) for term in terms]) - covariance.Z[:, first:]
            by_task = sum_by_task(np.einsum("ij,ij->i", by_Z[:, first:], change), batch.starts)
            slope += by_task.sum()
            curvature += float(by_task @ by_task)
        slopes.append(slope / TERM_STEP)
        information.append(curvature / TERM_STEP**2)
    return slopes, information


@kernel
def _add_outer(out: Floats, starts: Ints, by_row: Floats, by_task: Floats) -> None:
    for task in range(len(by_task)):
        for row in range(starts[task], starts[task + 1]):
            for column in range(out.shape[1]):
                out[row, column] += by_row[row] * by_task[task, column]
