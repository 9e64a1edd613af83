"""PL-L: the subspace in which ridge regression does best on the observed tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import SubspaceRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.models.base import (
    COLD,
    PAPER_C,
    RANKS,
    SIGMAS,
    LeastSquaresPrior,
    Prior,
    PriorSummary,
    Settings,
    Starts,
)
from lifelong_dask.models.paper.pl_l.objective import SubspaceObjective, subspace_weights
from lifelong_dask.models.paper.pl_l.solvers import curvilinear, newton

_CLOSE_RIVAL = 0.005


@dataclass(frozen=True)
class SubspacePrior(LeastSquaresPrior):
    subspace: Floats  # (d, k), orthonormal
    C: float

    @property
    def dim(self) -> int:
        return len(self.subspace)

    def solve(self, support: Batch) -> Floats:
        return subspace_weights(support, self.subspace, self.C) @ self.subspace.T

    def summary(self) -> PriorSummary:
        return PriorSummary(subspace=self.subspace)

    def to_record(self) -> SubspaceRecord:
        return SubspaceRecord(subspace=self.subspace.tolist(), C=self.C, convergence=self.convergence)

    @staticmethod
    def from_record(record: SubspaceRecord) -> "SubspacePrior":
        return SubspacePrior(np.array(record.subspace), record.C, convergence=record.convergence)


@dataclass(frozen=True)
class PLL(Settings):
    C: float = 1.0
    sigma: float = 10.0
    k: int = 3
    solver: str = "newton"

    method = "pl-l"
    grids: ClassVar = {"k": RANKS, "sigma": SIGMAS, "C": PAPER_C}
    options: ClassVar = {"solver": ("newton", "curvilinear")}
    warm_started = True

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> SubspacePrior:
        """The orthonormal M of shape (d, k) that minimises the mean of ‖yᵢ − XᵢMwᵢ‖²/mᵢ, plus κ/(2σ) Σ ‖wᵢ‖².

        wᵢ is the task's ridge solution within the subspace. The objective is not convex, so the search begins
        at the best of the starts.

        Pentina and Lampert (2014), equations 20 and 21.
        """
        objective = SubspaceObjective(tasks, self.C, self.sigma)
        candidates = [
            M
            for start in (starts.fewer_tasks, starts.neighbour)
            if start and (M := start.summary().subspace) is not None
        ]
        if starts.neighbour is None:
            candidates.append(spectral_start(tasks, self))
        if len(candidates) > 1:
            candidates.sort(key=lambda M: objective.value_and_gradient(M)[0])
        if self.solver == "curvilinear":
            M, convergence = curvilinear(objective, candidates[0])
        else:
            metric = tasks.shared_sum(_gram_sum) / tasks.census.tasks
            metric = metric + np.diag(1 / self.C + 1e-12 * np.diag(metric))
            M, convergence = newton(objective, candidates[0], metric)
        return SubspacePrior(np.ascontiguousarray(M), self.C, convergence=convergence)

    @classmethod
    def fit_chain(cls, tasks: TaskSource, chain: Sequence[Self], fewer_tasks: Sequence[Prior] = ()) -> list[Prior]:
        """Up the grid of C, and back down while the next C's subspace is a close rival with a basin of its own."""
        priors: list[Any] = super().fit_chain(tasks, chain, fewer_tasks)
        for step in reversed(range(len(chain) - 1)):
            settings = chain[step]
            reached = priors[step].convergence.objective
            rival = priors[step + 1]
            objective = SubspaceObjective(tasks, settings.C, settings.sigma)
            if objective.value_and_gradient(rival.subspace)[0] - reached > _CLOSE_RIVAL * reached:
                break
            revised = settings.fit(tasks, Starts(neighbour=rival))
            if revised.convergence and revised.convergence.objective < reached:
                priors[step] = revised
        return priors


def spectral_start(tasks: TaskSource, settings: PLL) -> Floats:
    """The leading directions of the tasks' own ridge weights."""
    _, directions = np.linalg.eigh(tasks.shared_sum(_weight_scatter, settings.C))
    return np.ascontiguousarray(directions[:, ::-1][:, : settings.k])


def _weight_scatter(batch: Batch, C: float) -> Floats:
    weights = batch.spectrum.ridge(np.zeros(batch.dim), C)
    return weights.T @ weights


def _gram_sum(batch: Batch) -> Floats:
    features = batch.statistics.rows[:, :-1]
    return features.T @ features
