"""PL-F: the mean and the covariance of the tasks' weights, by penalised maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design, MemoryTasks, TaskSource
from lifelong_dask.errors import InputError
from lifelong_dask.families.base import Family
from lifelong_dask.methods.base import COLD, Prior, Settings, Starts
from lifelong_dask.methods.pl_f.common_drift import CommonDrift
from lifelong_dask.methods.pl_f.curves import Curves
from lifelong_dask.methods.pl_f.drift import DriftScale, typical_step
from lifelong_dask.methods.pl_f.effects import modes_at
from lifelong_dask.methods.pl_f.groups import Groups
from lifelong_dask.methods.pl_f.one_vs_rest import fit_outputs
from lifelong_dask.methods.pl_f.prior import GaussianPrior
from lifelong_dask.methods.pl_f.problem import Frame, Problem, Structure
from lifelong_dask.methods.pl_f.search import Solution, maximise
from lifelong_dask.methods.pl_f.trees import boost
from lifelong_dask.numerics.arrays import Floats, owners_of

# In nats: for a final fit, for one that only compares candidates, and for plain maximum likelihood.
_TOLERANCE = 1e-2
_ROUGH_TOLERANCE = 1.0
_FLAT_TOLERANCE = 1e-7
# The tasks' own drift is kept only if it raises the log likelihood by this much.
_LEAST_DRIFT_GAIN = 4.0
# With more tasks than this, even a plain fit starts from the fit to a sample.
_MANY_TASKS = 20_000
# With fewer, but more than this, a smaller sample pays.
_PILOT_FROM = 3_000
_PILOT_TASKS = 500
_FAR_LARGER = 2.5
_LEAST_SECOND_GAIN = 1.5


@dataclass(frozen=True)
class PLF(Settings):
    smooth: bool = False
    trees: bool = False
    drift: bool = True
    covariance: str = "full"
    hyperprior: str = "shrink"
    # For two classes: adapt by expectation propagation and not by Laplace's approximation. More classes always do.
    ep: bool = False

    method = "pl-f"
    options: ClassVar = {
        "smooth": (False, True),
        "trees": (False, True),
        "drift": (True, False),
        "covariance": ("full", "diagonal", "intercept"),
        "ep": (False, True),
        "hyperprior": ("shrink", "flat"),
    }

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior:
        """The μ (d,) and Σ (d, d) that maximise Σᵢ ln ∫ p(yᵢ | Xᵢw) N(w | μ, Σ) dw plus the log hyperprior.

        That is empirical Bayes for a mixed model in which every slope is random. Each step of the search is one
        sum over the tasks. Rothfuss et al. (2021) derive the same objective from a PAC-Bayesian bound.

        Further parts join in stages, each starting from the last: groupings, the drifts,
        curves, trees. The stages run on a sample. All tasks then refit all but the own drift and the trees.
        """
        return fit_outputs(tasks, [self.output_fit(tasks.design.family, starts)])[0]

    def output_fit(self, family: Family, starts: Starts) -> Callable[[TaskSource], GaussianPrior]:
        """The fit of one of that family's linear predictors."""
        propagated = family.propagated or (self.ep and family.has_margin)
        return partial(self._fit_one, rough=starts.rough, propagated=propagated)

    def _fit_one(self, tasks: TaskSource, rough: bool, propagated: bool) -> GaussianPrior:
        design = tasks.design
        if self.covariance == "intercept" and design.intercept is None:
            raise InputError("With covariance=intercept only the intercept varies, so there must be one.")
        flat = self.hyperprior == "flat"
        tolerance = _FLAT_TOLERANCE if flat else _ROUGH_TOLERANCE if rough else _TOLERANCE
        timed = self.drift and design.period is not None
        if timed or self.trees or design.groupings or tasks.census.tasks > _MANY_TASKS:
            sample = tasks.sample
            fit = _on_all_tasks(sample.batch.cached(_staged, sample, self, rough), tasks, tolerance)
        else:
            frame, structure = Frame.of(tasks), Structure(flat, self.covariance, _curves(design, self.smooth))
            if tasks.census.tasks <= _PILOT_FROM:
                fit = _first_fit(Problem(tasks, frame, structure), tolerance)
            else:
                pilot = Problem(tasks.sample_of(_PILOT_TASKS), frame, structure)
                fit = maximise(*_extended(_first_fit(pilot, _ROUGH_TOLERANCE, scaled=True), tasks), tolerance)
        return replace(fit.problem.prior(fit.vector, fit.convergence), propagated=propagated)


def _curves(design: Design, smooth: bool) -> tuple[Curves, ...]:
    return (curves,) if smooth and (curves := Curves.of(design)).size else ()


def _first_fit(problem: Problem, tolerance: float, scaled: bool = False) -> Solution:
    """Slopes that are large in every task can be taken for a large variance, which is then a local maximum.

    That happens where classes are separated, or tasks are few. So if the tasks' slopes are far larger than the
    shared ones are expected to be, a second search starts with room for those.

    A scaled start saves steps, but suits many tasks only: with few, the learned hyperprior depends on the start.
    """
    fit = maximise(problem, problem.scaled_start() if scaled else problem.unknowns.start(), tolerance)
    unknowns = problem.unknowns
    slopes = np.arange(unknowns.width)[problem.varying][unknowns.slopes]
    deviations = np.linalg.norm(unknowns.root(fit.vector), axis=1)[unknowns.slopes]
    if unknowns.flat or not len(slopes) or (deviations * np.sqrt(problem.precisions[slopes])).max() < _FAR_LARGER:
        return fit
    wider, vector = _extended(fit)
    wider.precisions[slopes] = deviations.max() ** -2
    vector = maximise(wider, vector, max(tolerance, 0.1), learning=False).vector
    second = maximise(wider, vector, tolerance)
    return second if _log_likelihood(second) > _log_likelihood(fit) + _LEAST_SECOND_GAIN + len(slopes) / 2 else fit


def _staged(batch: Batch, sample: MemoryTasks, settings: PLF, rough: bool) -> Solution:
    """A rough fit to a sample. The batch remembers each stage, which rival settings then share."""
    if settings.trees:
        return _with_trees(batch.cached(_staged, sample, replace(settings, trees=False), rough), rough)
    design = sample.design
    if settings.smooth:
        straight = batch.cached(_staged, sample, replace(settings, smooth=False), rough)
        return _with(straight, column_effects=_curves(design, True))
    problem = Problem(sample, Frame.of(sample), Structure(settings.hyperprior == "flat", settings.covariance))
    timed = settings.drift and design.period is not None
    tolerance = _ROUGH_TOLERANCE * (10 if timed or design.groupings else 1)
    fit = _first_fit(problem, tolerance, scaled=len(batch) >= _PILOT_TASKS)
    if design.groupings:
        fit = _with(fit, level_effects=(Groups.unfitted(sample, problem.scale),))
    return _with_drift(fit, rough) if timed else fit


def _extended(fit: Solution, tasks: TaskSource | None = None, **changes: Any) -> tuple[Problem, Floats]:
    before = fit.problem
    problem = Problem(tasks or before.tasks, before.frame, replace(before.structure, **changes))
    return problem, problem.start_from(before, fit.vector)


def _with(fit: Solution, **changes: Any) -> Solution:
    return maximise(*_extended(fit, **changes), _ROUGH_TOLERANCE)


def _log_likelihood(fit: Solution) -> float:
    return fit.problem.evidence(fit.vector).log_likelihood


def _with_drift(fit: Solution, rough: bool) -> Solution:
    problem = fit.problem
    batch = problem.tasks.sample.batch
    period = problem.tasks.design.period
    assert period and batch.rows.time is not None
    if period[0] == period[1]:
        return fit
    own_step = typical_step(batch)
    step = own_step or (period[1] - period[0]) / 10
    scale = DriftScale(step, (period[1] - period[0]) / step, problem.scale * problem.unknowns.unit)
    effects = problem.structure.level_effects
    # A single task's drift is all its own.
    if len(batch) > 1:
        effects = (*effects, CommonDrift.unfitted(batch.rows.time, period, scale))
    if own_step is None:
        return _with(fit, level_effects=effects)
    drifting = _with(fit, level_effects=effects, drift=scale)
    # Without its own drift, the model starts from the first fit's variances and the present shared effects.
    still, vector = _extended(fit, level_effects=drifting.problem.structure.level_effects)
    vector[: still.unknowns.width] = drifting.vector[: still.unknowns.width]
    if rough or _is_plain_drift(drifting):
        return drifting
    without = maximise(still, vector, _ROUGH_TOLERANCE)
    return drifting if _log_likelihood(drifting) > _log_likelihood(without) + _LEAST_DRIFT_GAIN else without


def _is_plain_drift(fit: Solution) -> bool:
    """Whether a task's neighbouring residuals are so alike that a fit without drift is not worth trying."""
    batch = fit.problem.tasks.sample.batch
    mode = modes_at(batch, replace(fit.problem.parameters(fit.vector), drift=None))
    residuals = mode.slope / np.sqrt(mode.covariance.precisions)
    products = (residuals[1:] * residuals[:-1])[np.diff(owners_of(batch.sizes)) == 0]
    return bool(products.sum() > 5 * np.linalg.norm(products))


def _with_trees(fit: Solution, rough: bool) -> Solution:
    problem = fit.problem
    trees = boost(problem.tasks.sample.batch, problem.parameters(fit.vector), problem.scale, rough)
    if trees is None:
        return fit
    problem, vector = _extended(fit, column_effects=(*problem.structure.column_effects, trees))
    vector[problem.unknowns.width - 1] = 1.0
    return maximise(problem, vector, _ROUGH_TOLERANCE)


def _on_all_tasks(fit: Solution, tasks: TaskSource, tolerance: float) -> Solution:
    problem = fit.problem
    if tasks.census.tasks == problem.tasks.census.tasks:
        return fit if tolerance >= _ROUGH_TOLERANCE else maximise(*_extended(fit), tolerance)
    # The sample has seen only some of the levels.
    effects = tuple(
        Groups.unfitted(tasks, problem.scale) if isinstance(effect, Groups) else effect
        for effect in problem.structure.level_effects
    )
    drift = problem.parameters(fit.vector).drift
    # What is left to gain is spread over all tasks, so the more there are, the less a nat matters to each.
    tolerance *= 1.0 if problem.structure.flat else max(1.0, tasks.census.tasks / 100)
    return maximise(*_extended(fit, tasks, level_effects=effects, drift=None, fixed_drift=drift), tolerance)


def without_transfer(tasks: TaskSource, C: float) -> Prior:
    """Ridge for the families that least squares does not serve: each task's slopes are N(0, C/100) on their own.

    Only what ridge has from its encoding is shared: the target's level and spread, and the family's shape.
    """
    return fit_outputs(tasks, [partial(_ridge_prior, C=C)])[0]


def _ridge_prior(tasks: TaskSource, C: float) -> GaussianPrior:
    design = tasks.design
    level, scale = tasks.sample.batch.cached(_level_only, tasks.sample)
    slopes = np.diag(scale * math.sqrt(C / 100) / np.where(design.spreads > 0, design.spreads, np.inf))
    return replace(level, root=np.hstack([slopes[:, design.spreads > 0], level.root]), mean_errors=None)


def _level_only(batch: Batch, sample: MemoryTasks) -> tuple[GaussianPrior, float]:
    design = sample.design
    if design.intercept is None:
        raise InputError(f"With the family {design.family.name}, ridge needs an intercept.")
    means = np.where(np.arange(design.dim) == design.intercept, design.means, 0.0)
    level = replace(design, means=means, spreads=np.zeros(design.dim))
    problem = Problem(MemoryTasks(batch, level), Frame.of(sample), Structure())
    fit = maximise(problem, problem.unknowns.start(), _ROUGH_TOLERANCE)
    return problem.prior(fit.vector, fit.convergence), problem.scale
