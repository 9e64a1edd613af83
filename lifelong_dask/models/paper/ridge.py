"""Ridge regression toward a prior vector, and the three baselines that are built on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.prior import MeanRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import COLD, FINE_C, LeastSquaresPrior, Prior, PriorSummary, Settings, Starts
from lifelong_dask.models.mixed.without_transfer import without_transfer


@dataclass(frozen=True)
class MeanPrior(LeastSquaresPrior):
    """A task gets argmin ‖w − mean‖² + (C/m)‖y − Xw‖². With C = 0 it gets the mean itself."""

    mean: Floats
    C: float

    @property
    def dim(self) -> int:
        return len(self.mean)

    def solve(self, support: Batch) -> Floats:
        return support.spectrum.ridge(self.mean, self.C) if self.C else np.tile(self.mean, (len(support), 1))

    def summary(self) -> PriorSummary:
        return PriorSummary(self.mean)

    def to_record(self) -> MeanRecord:
        return MeanRecord(mean=self.mean.tolist(), C=self.C, convergence=self.convergence)

    @staticmethod
    def from_record(record: MeanRecord) -> "MeanPrior":
        return MeanPrior(np.array(record.mean), record.C, convergence=record.convergence)

    def leave_one_out(self, batch: Batch) -> Prediction:
        """In closed form, from each row's leverage."""
        if batch.weighted:
            return super().leave_one_out(batch)
        scores = batch.X @ self.mean
        spectrum = batch.spectrum
        for task in np.flatnonzero(batch.sizes > 1).tolist() if self.C else ():
            span = slice(*batch.starts[task : task + 2])
            of_task = spectrum.between(task, task + 1)
            size, X = batch.sizes[task], batch.X[span]
            # The m − 1 rows that remain each weigh C/(m − 1).
            C = self.C * size / (size - 1)
            damped = np.square(X @ of_task.rows[:, :-1].T) @ (C / (1 + C * of_task.values))
            leverage = C / size * (np.square(X).sum(axis=1) - damped)
            scores[span] = batch.y[span] - (batch.y[span] - X @ of_task.ridge(self.mean, C)[0]) / (1 - leverage)
        return Prediction.bare(scores)


@dataclass(frozen=True)
class Ridge(Settings):
    """No transfer: every task is shrunk toward zero."""

    C: float = 1.0
    # The paper's penalty grows with a task's rows, so its best C holds for one size of support. A prior's does not.
    gaussian: bool = False

    method = "ridge"
    grids: ClassVar = {"C": FINE_C}
    options: ClassVar[Mapping[str, Sequence[str | bool]]] = {"gaussian": (False, True)}

    @classmethod
    def check(cls, design: Design) -> None:
        """Plain ridge serves every table, unlike the baselines that are built on it."""
        if cls is not Ridge:
            super().check(design)

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> Prior:
        if self.gaussian or not tasks.design.family.fits_by_least_squares():
            return without_transfer(tasks, self.C)
        return MeanPrior(np.zeros(tasks.design.dim), self.C)


class AdaptiveRidge(Ridge):
    """Every task is shrunk toward the mean of the observed tasks' ridge weights."""

    method = "arr"
    options: ClassVar = {}

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> MeanPrior:
        return MeanPrior(tasks.shared_sum(_ridge_weights, self.C) / tasks.census.tasks, self.C)


class Pooled(Ridge):
    """One ridge model of all rows, which no task adapts."""

    method = "pooled"
    options: ClassVar = {}

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> MeanPrior:
        moments = tasks.shared_sum(pooled_moments) / tasks.census.rows
        penalised = moments[:-1, :-1] + np.eye(tasks.design.dim) / self.C
        return MeanPrior(np.linalg.solve(penalised, moments[:-1, -1]), 0.0)


def pooled_moments(batch: Batch) -> Floats:
    """[X y]ᵀ[X y] over all rows."""
    statistics = batch.statistics
    rows = statistics.rows * np.repeat(np.sqrt(batch.mass), statistics.ranks)[:, None]
    return rows.T @ rows


def _ridge_weights(batch: Batch, C: float) -> Floats:
    return batch.spectrum.ridge(np.zeros(batch.dim), C).sum(axis=0)
