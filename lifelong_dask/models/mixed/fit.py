"""PL-F: the mean and the covariance of the tasks' weights, by penalised maximum likelihood."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, indices_within
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design, MemoryTasks, TaskSource
from lifelong_dask.models.base import COLD, Effort, Part, Prior, Settings, Starts
from lifelong_dask.models.mixed.exact import exact_prior
from lifelong_dask.models.mixed.joint import MOST_LEVELS, is_exact
from lifelong_dask.models.mixed.one_vs_rest import OneVsRest, class_fits
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.problem import MANY_TASKS, Frame, Problem, Structure, shared_width
from lifelong_dask.models.mixed.search import Solution, maximise
from lifelong_dask.models.mixed.terms.base import ColumnTerm, Term
from lifelong_dask.models.mixed.terms.groups import Groups
from lifelong_dask.models.mixed.terms.registry import STAGES, Stage

# In nats: for a final fit, for one that only compares candidates, and for plain maximum likelihood.
_TOLERANCE = 1e-2
ROUGH_TOLERANCE = 1.0
_FLAT_TOLERANCE = 1e-7
# A doubtful term is kept only if it raises the log likelihood by this much.
_LEAST_TERM_GAIN = 4.0
# With more tasks than this, but not very many, a small sample pays.
_PILOT_FROM = 3_000
_PILOT_TASKS = 500
# Trends are slow to fit, so for a member of an ensemble they are learned from about this many rows.
_MEMBER_ROWS, _STRETCHES = 5_000, 8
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
    shocks: bool = False
    # Restricted maximum likelihood, which takes no hyperprior.
    reml: bool = False

    method = "pl-f"
    iterative = True
    options: ClassVar = {
        "smooth": (False, True),
        "trees": (False, True),
        "drift": (True, False),
        "shocks": (False, True),
        "covariance": ("full", "diagonal", "intercept"),
        "ep": (False, True),
        "hyperprior": ("shrink", "flat"),
        "reml": (False, True),
    }

    @classmethod
    def check(cls, design: Design) -> None:
        """It serves every table."""

    @property
    def is_flat(self) -> bool:
        return self.reml or self.hyperprior == "flat"

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior:
        """The μ (d,) and Σ (d, d) that maximise Σᵢ ln ∫ p(yᵢ | Xᵢw) N(w | μ, Σ) dw plus the log hyperprior.

        That is empirical Bayes for a mixed model in which every slope is random. Each step of the search is one
        sum over the tasks. Rothfuss et al. (2021) derive the same objective from a PAC-Bayesian bound.

        Further terms join in the stages of `terms.registry`, on a sample. All tasks then refit the weights and the
        terms' offsets, but neither the terms' parameters nor the trees.
        """
        return self.joined(tasks.each(operator.call, self.parts(tasks.design, starts)))

    def parts(self, design: Design, starts: Starts = COLD) -> list[Part]:
        """One for each of the family's linear predictors."""
        propagated = design.family.adaptation(self.ep) == "propagation"
        return class_fits(partial(self._fit_one, effort=starts.effort, propagated=propagated), design.family)

    def joined(self, priors: Sequence[Prior]) -> Prior:
        return OneVsRest.of(priors)

    def _fit_one(self, tasks: TaskSource, effort: Effort, propagated: bool) -> GaussianPrior:
        design = tasks.design
        if self.covariance == "intercept" and design.intercept is None:
            raise InputError("With covariance=intercept only the intercept varies, so there must be one.")
        structure = Structure(
            self.is_flat,
            self.covariance,
            brief=all(effort),
            warm=effort.member,
            rows_a_task=tasks.census.rows / tasks.census.tasks,
        )
        tolerance = _FLAT_TOLERANCE if structure.flat else ROUGH_TOLERANCE if any(effort) else _TOLERANCE
        wanted = (tuple(kind for kind in stage if kind.is_wanted(self, design)) for stage in STAGES)
        stages = tuple(filter(None, wanted))
        kinds = [kind for stage in stages for kind in stage]
        if self.reml and not (design.family.is_quadratic() and set(kinds) <= {Groups}):
            raise InputError(
                "REML is for the families gaussian and positive, without curves, trees, shocks or local trends. "
                "With a time, add drift=false."
            )
        at_once = all(issubclass(kind, ColumnTerm) and kind.joins_at_once for kind in kinds)
        if at_once and tasks.census.tasks <= MANY_TASKS:
            fit = _in_one_stage(tasks, structure, kinds, tolerance)
        else:
            # Other terms than shared columns change the variances so much that a close first fit would be wasted.
            only_columns = all(issubclass(kind, ColumnTerm) for kind in kinds)
            first_tolerance = ROUGH_TOLERANCE if only_columns else 10 * ROUGH_TOLERANCE
            sample = tasks.sample
            if effort.member and design.period:
                # Only all tasks show all levels of a grouping.
                tasks = tasks if design.groupings else sample.batch.cached(_first_tasks, sample, 4 * _MEMBER_ROWS)
                sample = sample.batch.cached(_first_tasks, sample, _MEMBER_ROWS)
                tasks = sample if effort.rough else tasks
            fit = sample.batch.cached(_staged, sample, structure, stages, first_tolerance, effort)
            fit = _on_all_tasks(fit, tasks, tolerance)
        exact = structure.flat and is_exact(fit.problem.structure.terms)
        if self.reml and not exact:
            raise InputError(f"REML takes at most {MOST_LEVELS:,} levels in the groupings together.")
        if exact and (self.reml or design.groupings):
            return replace(exact_prior(fit, self.reml), propagated=propagated)
        return replace(fit.problem.prior(fit.vector, fit.convergence), propagated=propagated)


def _first_tasks(batch: Batch, sample: MemoryTasks, most_rows: int) -> MemoryTasks:
    """Long series keep stretches from all of their history, the latest among them."""
    count = max(int(np.searchsorted(batch.starts, most_rows)), 10)
    head = batch if count >= len(batch) else batch.head(count)
    if (every := len(head.y) // most_rows) > 1:
        ages = np.repeat(head.sizes - 1, head.sizes) - indices_within(head.sizes)
        head = head.select_rows(ages // max(most_rows // len(head) // _STRETCHES, 1) % every == 0)
    return sample if head is batch else MemoryTasks(head, sample.design)


def _proposals(kinds: Sequence[type[Term]], problem: Problem, vector: Floats, effort: Effort) -> tuple[Term, ...]:
    return tuple(filter(None, (kind.proposed(problem.so_far(vector, effort)) for kind in kinds)))


def _in_one_stage(tasks: TaskSource, structure: Structure, kinds: Sequence[type[Term]], tolerance: float) -> Solution:
    problem = Problem(tasks, Frame.of(tasks), structure)
    if terms := _proposals(kinds, problem, problem.unknowns.start(), Effort()):
        problem = Problem(tasks, problem.frame, replace(structure, terms=terms))
    if tasks.census.tasks <= _PILOT_FROM:
        scaled = tolerance >= ROUGH_TOLERANCE and tasks.census.tasks >= _PILOT_TASKS
        return _first_fit(problem, tolerance, scaled)
    pilot = Problem(tasks.sample_of(_PILOT_TASKS), problem.frame, problem.structure)
    return maximise(*_extended(_first_fit(pilot, ROUGH_TOLERANCE, scaled=True), tasks), tolerance)


def _first_fit(problem: Problem, tolerance: float, scaled: bool) -> Solution:
    """Slopes that are large in every task can be taken for a large variance, which is then a local maximum.

    That happens where classes are separated, or tasks are few. So if the tasks' slopes are far larger than the
    shared ones are expected to be, a second search starts with room for those.

    A scaled start saves steps, but suits many tasks only: with few, the learned hyperprior depends on the start.
    """
    fit = maximise(problem, problem.scaled_start() if scaled else problem.unknowns.start(), tolerance)
    unknowns = problem.unknowns
    slopes = problem.varying[unknowns.slopes]
    deviations = np.linalg.norm(unknowns.root(fit.vector), axis=1)[unknowns.slopes]
    if unknowns.flat or not len(slopes) or (deviations * np.sqrt(problem.precisions[slopes])).max() < _FAR_LARGER:
        return fit
    wider, vector = _extended(fit)
    wider.precisions[slopes] = deviations.max() ** -2
    vector = maximise(wider, vector, max(tolerance, 0.1), learning=False).vector
    second = maximise(wider, vector, tolerance)
    return second if _log_likelihood(second) > _log_likelihood(fit) + _LEAST_SECOND_GAIN + len(slopes) / 2 else fit


def _staged(
    batch: Batch,
    sample: MemoryTasks,
    base: Structure,
    stages: tuple[Stage, ...],
    first_tolerance: float,
    effort: Effort,
) -> Solution:
    """A rough fit to a sample. The batch remembers each stage, which rival settings then share."""
    if not stages:
        return _first_fit(Problem(sample, Frame.of(sample), base), first_tolerance, scaled=len(batch) >= _PILOT_TASKS)
    before = batch.cached(_staged, sample, base, stages[:-1], first_tolerance, effort)
    added = _proposals(stages[-1], before.problem, before.vector, effort)
    if not added:
        return before
    problem, vector = _extended(before, terms=(*before.problem.structure.terms, *added))
    initial = [term.initial_weight for term in added if isinstance(term, ColumnTerm) for _ in range(shared_width(term))]
    vector[before.problem.unknowns.width : problem.unknowns.width] = initial
    fit = maximise(problem, vector, ROUGH_TOLERANCE)
    if not any(effort):
        for term in added:
            fit = _better_of_with_and_without(term, fit, before)
    return fit


def _better_of_with_and_without(term: Term, fit: Solution, before: Solution) -> Solution:
    def others(terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(other for other in terms if other.form != term.form)

    at = fit.problem.parameters(fit.vector)
    if not term.is_doubtful(fit.problem.tasks.sample.batch, at.with_terms(others(at.terms))):
        return fit
    # Without the term, the model starts from the earlier variances and the present shared effects.
    problem, vector = _extended(before, terms=others(fit.problem.structure.terms))
    vector[: problem.unknowns.width] = fit.vector[: problem.unknowns.width]
    without = maximise(problem, vector, ROUGH_TOLERANCE)
    return fit if _log_likelihood(fit) > _log_likelihood(without) + _LEAST_TERM_GAIN else without


def _extended(fit: Solution, tasks: TaskSource | None = None, **changes: Any) -> tuple[Problem, Floats]:
    before = fit.problem
    problem = Problem(tasks or before.tasks, before.frame, replace(before.structure, **changes))
    return problem, problem.start_from(before, fit.vector)


def _log_likelihood(fit: Solution) -> float:
    return fit.problem.evidence(fit.vector).log_likelihood


def _on_all_tasks(fit: Solution, tasks: TaskSource, tolerance: float) -> Solution:
    problem = fit.problem
    if (tasks.census.tasks, round(tasks.census.rows)) == (problem.tasks.census.tasks, round(problem.tasks.census.rows)):
        return fit if tolerance >= ROUGH_TOLERANCE else maximise(*_extended(fit), tolerance)
    terms = tuple(term.widened_to(tasks, problem.scale) for term in problem.terms(fit.vector))
    # What is left to gain is spread over all tasks, so the more there are, the less a nat matters to each.
    if not problem.structure.flat:
        tolerance *= max(1.0, tasks.census.tasks / 100)
    return maximise(*_extended(fit, tasks, terms=terms, settled=True), tolerance)
