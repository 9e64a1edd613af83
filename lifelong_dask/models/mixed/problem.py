"""PL-F's log posterior over standardised weights, so that the hyperprior ignores the columns' units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import Convergence
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.normal import Normal
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import Effort
from lifelong_dask.models.mixed.evidence import (
    SHAPE_STEP,
    TERM_STEP,
    Evidence,
    Nearby,
    batch_evidence,
    filtered_evidence,
)
from lifelong_dask.models.mixed.hyperprior import Unknowns
from lifelong_dask.models.mixed.parameters import Parameters, is_varying
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.terms.base import ColumnTerm, FitSoFar, Refit, RefittedTerm, SharedSystem, Term
from lifelong_dask.models.mixed.terms.exposure import Exposure
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects

# With more tasks than this, even a plain fit starts from the fit to a sample.
MANY_TASKS = 20_000
_MOST_DF = 1e6
_MOST_CORRELATED_LEVELS = 32
# In standardised weights. A larger change comes from rounding, as where rows have no noise and huge weights.
_LARGEST_CHANGE = 1e3
# How far one refit may move η, in typical scores, and the precisions for each row that are tried to hold it there.
_LARGEST_MOVE, _DAMPINGS = 5.0, (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)


@dataclass(frozen=True)
class Structure:
    """Which terms a model has, beside the tasks' weights."""

    flat: bool = False
    # Which weights vary between tasks, and whether together: "full", "diagonal" or "intercept".
    covariance: str = "full"
    terms: tuple[Term, ...] = ()
    # Whether the terms keep the parameters that they have, as they do when a fit goes from a sample to all tasks.
    settled: bool = False
    # Whether its search gets a few steps only.
    brief: bool = False
    # Whether each pass looks for the tasks' modes from those of the last. That is quicker, but moves the last digits.
    warm: bool = False
    # Over all tasks, so that a sample has the same unknowns.
    rows_a_task: float = math.inf

    @property
    def searched(self) -> tuple[Term, ...]:
        return () if self.settled else tuple(term for term in self.terms if term.initial_parameters())

    @property
    def has_refits(self) -> bool:
        return any(isinstance(term, RefittedTerm) for term in self.terms)


class Frame(NamedTuple):
    """A rough centre and scale of η."""

    centre: float
    scale: float

    @staticmethod
    def of(tasks: TaskSource) -> "Frame":
        design = tasks.design
        return Frame(
            *design.family.frame(design.target_mean, design.target_spread, lambda: tasks.sample.batch.rows.targets())
        )


class Problem:
    """The objective over the vector that `Unknowns` lays out. Some terms and the precisions are refitted in turn."""

    def __init__(self, tasks: TaskSource, frame: Frame, structure: Structure) -> None:
        self.tasks = tasks
        self.frame = frame
        self.structure = structure
        design = tasks.design
        groups = [group for term in structure.terms if isinstance(term, ColumnTerm) for group in term.penalty_groups]
        counts, self._guesses = zip((design.dim, 0.5), *groups, strict=True)
        self.basis, self._origin, self.scale = _standard_basis(design, frame, sum(counts[1:]))
        # The columns whose weights vary: a constant column other than the intercept tells nothing.
        columns = np.flatnonzero(self.basis.any(axis=0))
        varies = columns == design.intercept if structure.covariance == "intercept" else columns < design.dim
        varies &= ~np.isin(columns, design.static_covariates)
        # A task has too few rows in each of so many categories to show how its effects go together.
        crowded = [each.columns for each in design.categories if len(each.shares) > _MOST_CORRELATED_LEVELS]
        apart = np.isin(columns, np.r_[tuple(crowded)] if crowded else [])
        for levels in crowded:
            # With less than a row in each, its own effects could not be told from noise either.
            if structure.rows_a_task < levels.stop - levels.start:
                varies &= (columns < levels.start) | (columns >= levels.stop)
        self.varying = np.flatnonzero(varies)
        self.basis = self.basis[:, columns]
        self._spread = self.basis[: design.dim, self.varying]
        slopes = columns[varies] != design.intercept
        correlated = ~apart[varies] & (structure.covariance == "full")
        self.unknowns = Unknowns(len(columns), slopes, design.family, structure.flat, correlated, structure.searched)
        owners = np.digitize(columns, np.cumsum(counts))
        self._groups = [(owners == group) & (columns != design.intercept) for group in range(len(counts))]
        # The intercept's hyperprior is weak and fixed. The slopes' and the terms' are learned.
        self.precisions = np.full(len(columns), 1e-8 if structure.flat else 0.25 / self.unknowns.unit**2)
        self._latest: tuple[Floats, Evidence] | None = None
        # On a cluster, a worker's memory of the modes would make the result depend on which worker had the block.
        warm = structure.warm and tasks.in_memory and not design.family.is_quadratic()
        self._latest_modes: dict[Batch, Floats] | None = {} if warm else None
        # Why the latest refit of a term stopped short, if it did.
        self.failure: str | None = None

    @property
    def needs_one_refit(self) -> bool:
        """A sample has all but fixed the variances, and given those, one regression finds the rest."""
        refitted = [term for term in self.structure.terms if isinstance(term, RefittedTerm)]
        exact = self.unknowns.family.is_quadratic() and len(refitted) == 1 and refitted[0].refits_exactly
        return exact and self.structure.settled and not self.structure.flat

    @cached_property
    def _holds_noise(self) -> bool:
        """Among very many tasks with local trends. The noise is hard to tell from those, and the sample set both."""
        varying = list(filter(is_varying, self.structure.terms))
        only_states = bool(varying) and not any(term.own_size for term in varying)
        many = self.tasks.census.tasks > MANY_TASKS and self.structure.settled and not self.structure.flat
        return many and only_states and self.unknowns.family.is_quadratic() and not self.tasks.sample.batch.weighted

    def scaled_start(self) -> Floats:
        """For a normal target, the best mean under the guessed variances, and then those scaled to its residuals."""
        unknowns = self.unknowns
        vector = unknowns.start()
        if not unknowns.family.is_quadratic():
            return vector
        evidence = self.evidence(vector, informative=True)
        change = np.linalg.solve(self.mean_precision(evidence), evidence.by_mean)
        vector[: unknowns.width] = change
        # The slope in the logarithm of all variances together is half of the squared distance less the rows.
        rows = self.tasks.census.rows
        distance = rows + 2 * evidence.by_shape[0] + np.vdot(evidence.by_root, unknowns.root(vector))
        distance -= change @ (2 * evidence.by_mean - evidence.information @ change)
        log_factor = math.log(np.clip((distance + unknowns.width) / rows, 1e-3, 10.0))
        vector[unknowns.width :][: len(unknowns.slopes)] += log_factor / 2
        unknowns.shape(vector)[0] += log_factor
        return vector

    def start_from(self, other: "Problem", vector: Floats) -> Floats:
        """This problem's vector with the entries that it shares with another's. Further columns come last."""
        start = self.unknowns.start()
        width = min(self.unknowns.width, other.unknowns.width)
        rest = min(len(start) - self.unknowns.width, len(vector) - other.unknowns.width)
        start[:width] = vector[:width]
        start[self.unknowns.width :][:rest] = vector[other.unknowns.width :][:rest]
        self.precisions[:width] = other.precisions[:width]
        if other.tasks is self.tasks and other._latest_modes:
            self._latest_modes = dict(other._latest_modes)
        return start

    def terms(self, vector: Floats) -> tuple[Term, ...]:
        found = {id(term): term.with_parameters(values) for term, values in self.unknowns.term_parameters(vector)}
        return tuple(found.get(id(term), term) for term in self.structure.terms)

    def parameters(self, vector: Floats) -> Parameters:
        unknowns = self.unknowns
        return Parameters(
            unknowns.family.with_shape(unknowns.shape(vector), self.scale),
            self._origin + self.basis @ vector[: unknowns.width],
            self._spread @ unknowns.root(vector),
            (Exposure(), *self.terms(vector)),
            self._latest_modes,
        )

    def so_far(self, vector: Floats, effort: Effort) -> FitSoFar:
        return FitSoFar(self.tasks, self.parameters(vector), self.scale, self.scale * self.unknowns.unit, effort)

    def _nearby(self, vector: Floats) -> Nearby:
        family, shape = self.unknowns.family, self.unknowns.shape(vector)
        count = sum(len(values) for _, values in self.unknowns.term_parameters(vector))
        steps = TERM_STEP * np.eye(count, len(vector), len(vector) - count)
        return Nearby(
            tuple(
                (family.with_shape(shape - step, self.scale), family.with_shape(shape + step, self.scale))
                for step in SHAPE_STEP * np.eye(len(shape))
            ),
            tuple(tuple(filter(is_varying, self.terms(vector + step))) for step in steps),
            family.log_noise_slope(shape) if isinstance(family, Normal) else 1.0,
        )

    def evidence(self, vector: Floats, informative: bool = False) -> Evidence:
        """One pass over the tasks, with the derivatives in standardised units."""
        latest = self._latest
        # The search then ends after a step or two, and its last pass can serve the prior too.
        informative |= self.needs_one_refit
        if latest and np.array_equal(vector, latest[0]) and (latest[1].information.ndim or not informative):
            return latest[1]
        with np.errstate(all="ignore"):
            if self._holds_noise:
                raw = self.tasks.sum(filtered_evidence, self.parameters(vector))
            else:
                raw = self.tasks.sum(batch_evidence, self.parameters(vector), self._nearby(vector), informative)
            information = self.basis.T @ raw.information @ self.basis if raw.information.ndim else raw.information
            evidence = raw._replace(
                by_mean=raw.by_mean @ self.basis, by_root=self._spread.T @ raw.by_root, information=information
            )
        self._latest = vector.copy(), evidence
        return evidence

    def refit_terms(self, vector: Floats) -> Floats:
        """Refit each term that asks for it together with the mean weights, and give the vector with those."""
        vector, terms, self.failure = vector.copy(), list(self.structure.terms), None
        for index, term in enumerate(terms):
            if isinstance(term, RefittedTerm):
                if (refit := self._trusted_refit(term, vector)) is None:
                    self.failure = f"the {term.form} could not be told from the weights"
                    continue
                terms[index], change, failure = refit
                vector[: self.unknowns.width] += change
                self.structure = replace(self.structure, terms=tuple(terms))
                self.failure = self.failure or failure
        self._latest = None
        return vector

    def _trusted_refit(self, term: RefittedTerm, vector: Floats) -> Refit | None:
        """Newton's step, with Levenberg's damping as far as it would move a row's η too far.

        On days when all series are closed, a count's density has hardly any curvature. A full step then overshoots, and
        leaves terms of any size that cancel in the training rows alone.
        """
        at, mean, scale = self.parameters(vector), vector[: self.unknowns.width], self.scale * self.unknowns.unit
        exact = self.unknowns.family.is_quadratic()
        for damping in (0.0,) if exact else _DAMPINGS:
            precisions = self.precisions + damping * self.tasks.census.rows
            # The hyperprior's pull stays the same.
            centre = mean * (self.precisions / precisions)
            refit = term.refit(SharedSystem(self.tasks, at, self.basis, centre, precisions, scale, self.structure.flat))
            if exact:
                return refit if np.abs(refit[1]).max(initial=0) < _LARGEST_CHANGE else None
            if np.abs(at.widened(self.tasks.sample.batch).X @ (self.basis @ refit[1])).max() < _LARGEST_MOVE * scale:
                return refit
        return None

    def loss(self, vector: Floats) -> tuple[float, Floats]:
        if (self.structure.searched or self.structure.has_refits) and self.unknowns.is_absurd(vector):
            return 1e100, np.zeros(len(vector))
        value, gradient = self.unknowns.log_posterior(vector, self.precisions, *self.evidence(vector)[:4])
        if self._holds_noise:
            self.unknowns.shape(gradient)[:] = 0.0
        # A trial step far out can overflow. The line search must see that as a bad point.
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (-value, -gradient) if finite else (1e100, np.zeros(len(vector)))

    def fits_exactly(self, vector: Floats) -> bool:
        return self.unknowns.family.is_quadratic() and self.unknowns.shape(vector)[0] < -14

    def mean_precision(self, evidence: Evidence) -> Floats:
        precision = evidence.information + np.diag(self.precisions + 1e-12 * np.diag(evidence.information))
        # The information is a difference of large sums, which rounding can leave slightly indefinite.
        if scipy.linalg.lapack.dpotrf(precision)[1]:
            sizes, directions = np.linalg.eigh(precision)
            precision = (directions * np.maximum(sizes, max(self.precisions.min(), 1e-12 * sizes[-1]))) @ directions.T
        return precision

    def learn_precisions(self, vector: Floats, evidence: Evidence) -> None:
        """MacKay's evidence updates for how large the shared weights of each group are."""
        if self.unknowns.flat:
            return
        natural_mean = evidence.by_mean + evidence.information @ vector[: self.unknowns.width]
        for _ in range(10):
            covariance = np.linalg.inv(self.mean_precision(evidence))
            mean, determined = covariance @ natural_mean, 1 - self.precisions * np.diag(covariance)
            for group, guess in zip(self._groups, self._guesses, strict=True):
                # One pseudo-observation of the guessed size keeps the estimate finite.
                square = (guess * self.unknowns.unit) ** 2 / max(group.sum(), 1)
                self.precisions[group] = (determined[group].sum() + 1) / (np.square(mean[group]).sum() + square)

    def prior(self, vector: Floats, convergence: Convergence) -> GaussianPrior:
        evidence = self.evidence(vector, informative=True)
        at = self.parameters(vector)
        root, mean_share = at.root, None
        dim = len(self._spread)
        precision = self.mean_precision(evidence)
        if not self.unknowns.flat:
            # A new task inherits the uncertainty about the mean, which matters when tasks are few.
            mean_root = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(self.varying, self.varying)]))
            rotation, triangle = np.linalg.qr(np.vstack([self.unknowns.root(vector).T, mean_root]))
            root, mean_share = self._spread @ triangle.T, rotation[len(triangle) :].T
        contrasts = self.tasks.design.contrasts(self.basis[:dim].T)
        errors = np.sqrt(np.einsum("ij,ij->j", contrasts, np.linalg.solve(precision, contrasts)))
        weights = RandomEffects(at.mean[:dim], np.ascontiguousarray(root), errors, mean_share)
        terms = self.terms(vector)
        by_term = np.split(at.mean[dim:], np.cumsum([shared_width(term) for term in terms], dtype=np.int64))
        further = [term.finished(values) for term, values in zip(terms, by_term, strict=False)]
        excess, weight = evidence.dispersion
        return GaussianPrior(
            (weights, *filter(None, further), Exposure()),
            float(min(4 + 2 * weight / excess, _MOST_DF) if excess > 0 else _MOST_DF),
            float(evidence.log_likelihood),
            family=at.family,
            convergence=convergence,
        )


def shared_width(term: Term) -> int:
    return sum(count for count, _ in term.penalty_groups) if isinstance(term, ColumnTerm) else 0


def _standard_basis(design: Design, frame: Frame, further: int) -> tuple[Floats, Floats, float]:
    """RandomEffects are origin + basis @ (standardised weights). Also gives the target's scale."""
    intercept = design.intercept
    centre, scale = frame
    sizes = design.spreads
    if intercept is None:
        sizes, scale = np.hypot(design.means, sizes), math.hypot(centre, scale)
    basis = np.diag(np.append(1 / np.where(sizes > 0, sizes, np.inf), np.ones(further)))
    origin = np.zeros(len(basis))
    if intercept is not None:
        constant = design.means[intercept]
        basis[intercept, : design.dim] = -design.means * np.diag(basis)[: design.dim] / constant
        basis[intercept, intercept], origin[intercept] = 1 / constant, centre / constant
    return basis * scale, origin, scale
