"""PL-L: the subspace in which ridge regression does best on the observed tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import TaskSource
from lifelong_dask.methods.base import Adapted, Prior, Settings, Starts
from lifelong_dask.methods.subspace_objective import SubspaceObjective, subspace_weights
from lifelong_dask.methods.subspace_solvers import curvilinear, newton

_CLOSE_RIVAL = 0.005


@dataclass(frozen=True)
class SubspacePrior(Prior):
    subspace: Floats
    C: float

    def adapt(self, support: Block) -> Adapted:
        return Adapted(subspace_weights(support, self.subspace, self.C) @ self.subspace.T)


def fit_pl_l(tasks: TaskSource, settings: Settings, starts: Starts) -> SubspacePrior:
    objective = SubspaceObjective(tasks, settings.C, settings.sigma)
    candidates = [start.subspace for start in starts if isinstance(start, SubspacePrior)]
    if starts.neighbour is None:
        candidates.append(spectral_start(tasks, settings))
    if len(candidates) > 1:
        candidates.sort(key=lambda M: objective.value_and_gradient(M)[0])
    if settings.solver == "curvilinear":
        M, convergence = curvilinear(objective, candidates[0])
    else:
        metric = tasks.shared_sum(_gram_sum) / tasks.census.tasks
        metric = metric + np.diag(1 / settings.C + 1e-12 * np.diag(metric))
        M, convergence = newton(objective, candidates[0], metric)
    return SubspacePrior(np.ascontiguousarray(M), settings.C, convergence=convergence)


def revise_path(tasks: TaskSource, chain: Sequence[Settings], priors: list[Prior]) -> None:
    """Go back down the path while the next C's subspace is a close rival, which may lie in a deeper basin."""
    for step in reversed(range(len(chain) - 1)):
        settings, own, rival = chain[step], priors[step].convergence, priors[step + 1]
        assert own is not None
        assert isinstance(rival, SubspacePrior)
        excess = (
            SubspaceObjective(tasks, settings.C, settings.sigma).value_and_gradient(rival.subspace)[0] - own.objective
        )
        if excess > _CLOSE_RIVAL * own.objective:
            return
        revised = fit_pl_l(tasks, settings, Starts(neighbour=rival))
        if revised.convergence and revised.convergence.objective < own.objective:
            priors[step] = revised


def spectral_start(tasks: TaskSource, settings: Settings) -> Floats:
    """The leading directions of the tasks' own ridge weights."""
    _, directions = np.linalg.eigh(tasks.shared_sum(_weight_scatter, settings.C))
    return np.ascontiguousarray(directions[:, ::-1][:, : settings.k])


def _weight_scatter(block: Block, C: float) -> Floats:
    weights = block.spectrum.ridge(np.zeros(block.dim), C)
    return weights.T @ weights


def _gram_sum(block: Block) -> Floats:
    features = block.statistics.rows[:, :-1]
    return features.T @ features
