"""Parts of the linear predictor η that all tasks share, beside the mean of their weights."""

import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.families.base import Family
from lifelong_dask.methods.base import Parts
from lifelong_dask.methods.pl_f.drift import Drift
from lifelong_dask.methods.pl_f.posterior import Mode, find_modes, leverages, skew_correction
from lifelong_dask.numerics.arrays import Floats


class SharedEffect(ABC):
    @abstractmethod
    def offset(self, batch: Batch) -> Floats:
        """What it adds to each row's η."""

    def variance(self, batch: Batch) -> Floats | float:
        """The variance of that offset's error, as far as a task's own rows cannot correct it."""
        return 0.0

    def task_columns(self, batch: Batch) -> Floats:
        """Standard deviations, of shape (rows, c), of errors that are the same in all rows of a task."""
        return np.empty((len(batch.y), 0))

    @property
    def task_column_count(self) -> int:
        return 0

    @abstractmethod
    def explain(self, batch: Batch) -> Parts: ...


class ColumnEffect(SharedEffect):
    """An effect that is learned as further columns, whose weights are the same for all tasks."""

    @abstractmethod
    def columns(self, batch: Batch) -> Floats:
        """Of shape (rows, size), for training rows."""

    @property
    @abstractmethod
    def penalty_groups(self) -> tuple[tuple[int, float], ...]:
        """For each run of its columns that shares a hyperprior: their number, and a guess at their joint size."""

    @abstractmethod
    def refit(self, weights: Floats) -> Self:
        """The effect with these weights on its columns."""


class LevelEffect(SharedEffect):
    """An effect with a value for each of many levels or times. It is an offset, refitted in turn with the rest."""

    @abstractmethod
    def probe(self, batch: Batch) -> Floats:
        """A draw of the offset's error, independent between tasks.

        Without it the rest of the model would take the offset for exact, and its own variances would shrink.
        """

    @abstractmethod
    def refit(self, system: "SharedSystem") -> tuple[Self, Floats]:
        """The effect, and the change in the standardised mean weights, that together fit best."""


@dataclass(frozen=True)
class Parameters:
    """One value of everything that PL-F learns. The mean covers the effects' columns too; the root does not."""

    family: Family = field(compare=False)
    mean: Floats = field(compare=False)
    root: Floats = field(compare=False)
    drift: Drift | None = field(compare=False)
    column_effects: tuple[ColumnEffect, ...] = field(compare=False)
    level_effects: tuple[LevelEffect, ...] = field(compare=False)
    # Lets a worker see that a call is about the same parameters as the last.
    token: uuid.UUID = field(default_factory=uuid.uuid4)


class SharedSystem(NamedTuple):
    """The fit so far, as a level effect needs it."""

    tasks: TaskSource
    parameters: Parameters
    # Takes standardised mean weights to the columns' own units.
    basis: Floats
    # The standardised mean, and its hyperprior's precisions.
    mean: Floats
    precisions: Floats
    # A typical size of η, and whether the hyperprior is flat.
    scale: float
    flat: bool


def widened(batch: Batch, effects: tuple[ColumnEffect, ...]) -> Batch:
    """With the effects' columns after its own."""
    return batch.latest(_widened, effects) if effects else batch


def _widened(batch: Batch, effects: tuple[ColumnEffect, ...]) -> Batch:
    X = np.hstack([batch.X, *(effect.columns(batch) for effect in effects)])
    return Batch.of_rows(batch.rows._replace(X=X), batch.sizes)


def shared_offset(batch: Batch, at: Parameters) -> Floats:
    """All of η but the tasks' own parts."""
    offset = widened(batch, at.column_effects).X @ at.mean
    if batch.rows.offset is not None:
        offset += batch.rows.offset
    for effect in at.level_effects:
        offset += effect.offset(batch)
    return offset


def modes_at(batch: Batch, at: Parameters) -> Mode:
    drift = at.drift.state_space(batch) if at.drift else None
    return find_modes(at.family, batch, batch.X @ at.root, shared_offset(batch, at), drift)


def eta_gradient(batch: Batch, at: Parameters, mode: Mode) -> Floats:
    """The derivative of the log marginal likelihood in each row's offset."""
    if at.family.normal:
        return mode.slope
    return mode.slope + mode.covariance.solve(skew_correction(at.family, batch, mode, leverages(mode)))[0]
