"""PL-G: the mean of the Gaussian hyperposterior that minimises the bound of Theorem 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from lifelong_dask.core.numerics import cholesky
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.numerics.linear import solve_definite
from lifelong_dask.core.records.prior import Convergence
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.base import COLD, FINE_C, SIGMAS, Settings, Starts, ending
from lifelong_dask.models.paper.ridge import MeanPrior

_MAX_NEWTON_STEPS = 100
# Grids are searched on samples smaller than this. For a single C, Cholesky costs a fifth of a spectrum.
_MOST_TASKS_FOR_SPECTRA = 2_000
# The value, the gradient and, if asked for, the Hessian.
_Objective = Callable[[Floats, bool], tuple[float, Floats, Floats]]


@dataclass(frozen=True)
class PLG(Settings):
    C: float = 1.0
    sigma: float = 10.0
    solver: str = "newton"

    method = "pl-g"
    grids: ClassVar = {"sigma": SIGMAS, "C": FINE_C}
    options: ClassVar = {"solver": ("newton", "cg")}

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> MeanPrior:
        """The w of shape (d,) that minimises risk(w) + α/(2σ) ‖w‖² + κ/2 Σ ‖(Aᵢ − I) w + bᵢ‖².

        A task's ridge weights are Aᵢw + bᵢ. With squared loss the minimum solves one linear system. With two
        classes the risk is a convex surrogate of the Gibbs predictor's error, and the search is iterative.

        Pentina and Lampert (2014), equations 15 to 17 and 22.
        """
        if tasks.design.family.kind == "classification":
            return self._fit_gibbs_risk(tasks, starts)
        census = tasks.census
        risk, distance = tasks.shared_sum(_risk_and_distance, self.C)
        form = 2 / census.tasks * risk + census.kappa * distance
        form.flat[:: tasks.design.dim + 2] += census.alpha / self.sigma
        return MeanPrior(solve_definite(form[:-1, :-1], form[:-1, -1]), self.C)

    def _fit_gibbs_risk(self, tasks: TaskSource, starts: Starts) -> MeanPrior:
        census = tasks.census
        form = census.kappa * tasks.shared_sum(distance_form, self.C)
        curvature = form[:-1, :-1] + census.alpha / self.sigma * np.eye(tasks.design.dim)

        def objective(w: Floats, second_order: bool) -> tuple[float, Floats, Floats]:
            risk, slope, hessian = tasks.sum(_convex_risk, self.C, w, second_order)
            penalty_slope = curvature @ w - form[:-1, -1]
            value = risk / census.tasks + (w @ (penalty_slope - form[:-1, -1]) + form[-1, -1]) / 2
            return value, slope / census.tasks + penalty_slope, hessian / census.tasks + curvature

        earlier = starts.fewer_tasks.summary().mean if starts.fewer_tasks else None
        start = np.zeros(tasks.design.dim) if earlier is None else earlier
        mean, convergence = (_newton if self.solver == "newton" else _conjugate_gradients)(objective, start)
        return MeanPrior(mean, self.C, convergence=convergence)


def _weighted_form(rows: Floats, roots: Floats) -> Floats:
    scaled = rows * roots[:, None]
    return scaled.T @ scaled


def distance_form(batch: Batch, C: float) -> Floats:
    """Σ ‖(A − I) w + b‖² as a quadratic form in [w, −1]."""
    spectrum = batch.spectrum
    return _weighted_form(spectrum.rows, C * np.sqrt(spectrum.values) / (1 + C * spectrum.values))


def _risk_and_distance(batch: Batch, C: float) -> tuple[Floats, Floats]:
    if len(batch) > _MOST_TASKS_FOR_SPECTRA:
        rows = batch.statistics.rows
        damped = _damp(rows, batch.statistics.starts, C)
        risk = damped.T @ damped
        return risk, C * (rows.T @ damped - risk)
    spectrum = batch.spectrum
    return _weighted_form(spectrum.rows, 1 / (1 + C * spectrum.values)), distance_form(batch, C)


@kernel
def _damp(rows: Floats, starts: Ints, C: float) -> Floats:
    """(I + C RRᵀ)⁻¹ [R z] for each task, which is what dividing by 1 + Cλ does to its spectrum."""
    width = rows.shape[1]
    damped, system = rows.copy(), np.empty((width, width))
    for task in range(len(starts) - 1):
        top, rank = starts[task], starts[task + 1] - starts[task]
        cholesky.shifted_gram(rows[top : top + rank], width - 1, C, system)
        cholesky.factorise(system, rank)
        cholesky.solve_columns(system, damped[top : top + rank], rank)
    return damped


def gibbs_rows(batch: Batch, C: float) -> Floats:
    """For each row [A x, xᵀb, s]: its Gibbs score is normal with mean (A x)ᵀw + xᵀb and deviation s."""
    spectrum = batch.spectrum
    return _gibbs_rows(batch.X, batch.starts, spectrum.rows, spectrum.starts, C / (1 + C * spectrum.values))


@kernel
def _gibbs_rows(X: Floats, starts: Ints, spectra: Floats, tops: Ints, gains: Floats) -> Floats:
    dim = X.shape[1]
    out = np.zeros((len(X), dim + 2))
    for task in range(len(starts) - 1):
        for row in range(starts[task], starts[task + 1]):
            for direction in range(tops[task], tops[task + 1]):
                along = 0.0
                for column in range(dim):
                    along += spectra[direction, column] * X[row, column]
                along *= gains[direction]
                for column in range(dim + 1):
                    out[row, column] += along * spectra[direction, column]
            variance = 0.0
            for column in range(dim):
                out[row, column] = X[row, column] - out[row, column]
                variance += X[row, column] ** 2 + out[row, column] ** 2
            out[row, dim + 1] = math.sqrt(variance)
    return out


def margin_rows(batch: Batch, C: float) -> Floats:
    """The normalised margin z of each row, as coefficients of [w, 1]. A row of zeros has z = 0."""
    rows = gibbs_rows(batch, C)
    deviations = rows[:, -1]
    return rows[:, :-1] * (batch.y / np.where(deviations > 0, deviations, np.inf))[:, None]


def _convex_risk(batch: Batch, C: float, w: Floats, second_order: bool) -> tuple[float, Floats, Floats]:
    margins = batch.per_row(margin_rows, C)
    risk, slope, curved = _risk_derivatives(margins, batch.cached(_shares), w)
    return risk, slope, curved.T @ curved if second_order else np.zeros(())


@kernel
def _risk_derivatives(margins: Floats, shares: Floats, w: Floats) -> tuple[float, Floats, Floats]:
    """Σ Φ_cvx(z)/m, its gradient, and rows whose Gram matrix is its Hessian."""
    dim, peak = len(w), 1 / math.sqrt(2 * math.pi)
    risk, slope, curved, used = 0.0, np.zeros(dim), np.empty((len(margins), dim)), 0
    for row in range(len(margins)):
        share = shares[row]
        z = margins[row, dim]
        for column in range(dim):
            z += margins[row, column] * w[column]
        density = peak
        if z <= 0:
            risk += share * (0.5 - z * peak)
        else:
            density = peak * math.exp(-z * z / 2)
            risk += share * 0.5 * math.erfc(z / math.sqrt(2))
            root = math.sqrt(share * z * density)
            for column in range(dim):
                curved[used, column] = root * margins[row, column]
            used += 1
        for column in range(dim):
            slope[column] -= share * density * margins[row, column]
    return risk, slope, curved[:used]


def _newton(objective: _Objective, w: Floats) -> tuple[Floats, Convergence]:
    value, gradient, hessian = objective(w, True)
    for steps in range(1, _MAX_NEWTON_STEPS + 1):
        step = -solve_definite(hessian, gradient)
        decrement = -gradient @ step
        if decrement < 1e-11:
            # Convergence is quadratic here, so this last step needs no check.
            return w + step, ending(value, gradient, steps, True, "Newton's step vanished")
        length = 1.0
        while (trial := objective(w + length * step, True))[0] > value - 1e-4 * length * decrement:
            length /= 2
        w, (value, gradient, hessian) = w + length * step, trial
    return w, ending(value, gradient, _MAX_NEWTON_STEPS, False, "the iteration limit was reached")


def _conjugate_gradients(objective: _Objective, w: Floats) -> tuple[Floats, Convergence]:
    result = scipy.optimize.minimize(
        lambda w: objective(w, False)[:2], w, jac=True, method="CG", options={"gtol": 1e-9}
    )
    norm = float(np.linalg.norm(result.jac))
    return result.x, ending(result.fun, result.jac, result.nit, norm < 1e-6, result.message)


def _shares(batch: Batch) -> Floats:
    """Each row's share of its task."""
    return batch.rows.targets().weight / np.repeat(batch.mass, batch.sizes)
