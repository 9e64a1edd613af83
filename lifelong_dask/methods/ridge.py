"""Ridge regression toward a prior vector, and the three baselines that are built on it."""

from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import TaskSource
from lifelong_dask.methods.base import Adapted, Prior, Settings, Starts


@dataclass(frozen=True)
class MeanPrior(Prior):
    """A task gets argmin ‖w − mean‖² + (C/m)‖y − Xw‖². With C = 0 it gets the mean itself."""

    mean: Floats
    C: float

    def adapt(self, support: Block) -> Adapted:
        if self.C == 0:
            return Adapted(np.tile(self.mean, (len(support), 1)))
        return Adapted(support.spectrum.ridge(self.mean, self.C))

    def leave_one_out(self, block: Block) -> Floats:
        """Each row's score from its task's other rows, without a refit."""
        scores = block.X @ self.mean
        spectrum = block.spectrum
        for task in np.flatnonzero(block.sizes > 1).tolist() if self.C else ():
            span = slice(*block.starts[task : task + 2])
            own = spectrum.between(task, task + 1)
            size, X = block.sizes[task], block.X[span]
            # The m − 1 rows that remain each weigh C/(m − 1).
            C = self.C * size / (size - 1)
            damped = np.square(X @ own.rows[:, :-1].T) @ (C / (1 + C * own.values))
            leverage = C / size * (np.square(X).sum(axis=1) - damped)
            scores[span] = block.y[span] - (block.y[span] - X @ own.ridge(self.mean, C)[0]) / (1 - leverage)
        return scores


def fit_ridge(tasks: TaskSource, settings: Settings, starts: Starts) -> MeanPrior:
    return MeanPrior(np.zeros(tasks.design.dim), settings.C)


def fit_arr(tasks: TaskSource, settings: Settings, starts: Starts) -> MeanPrior:
    return MeanPrior(tasks.shared_sum(_ridge_weights, settings.C) / tasks.census.tasks, settings.C)


def fit_pooled(tasks: TaskSource, settings: Settings, starts: Starts) -> MeanPrior:
    moments = tasks.shared_sum(pooled_moments) / tasks.census.rows
    penalised = moments[:-1, :-1] + np.eye(tasks.design.dim) / settings.C
    return MeanPrior(np.linalg.solve(penalised, moments[:-1, -1]), 0.0)


def pooled_moments(block: Block) -> Floats:
    """[X y]ᵀ[X y] over all rows."""
    statistics = block.statistics
    rows = statistics.rows * np.repeat(np.sqrt(block.sizes), statistics.ranks)[:, None]
    return rows.T @ rows


def _ridge_weights(block: Block, C: float) -> Floats:
    return block.spectrum.ridge(np.zeros(block.dim), C).sum(axis=0)
