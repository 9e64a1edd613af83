"""What a summand of the linear predictor η tells the fit, the predictions and the saved prior.

A term can have any of three parts, and every method for a part that it lacks has a default:

- an offset that all tasks share;
- own columns, whose weights are standard normal and drawn anew for each task;
- a block of states, which moves through time in each task.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Keys
from lifelong_dask.core.records.base import Record
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import Effort, Parts, PriorSummary
from lifelong_dask.models.mixed.blocks import StateBlock

if TYPE_CHECKING:
    from lifelong_dask.models.mixed.parameters import Parameters


class FitSoFar(NamedTuple):
    """What a term is proposed from."""

    tasks: TaskSource
    parameters: "Parameters"
    # The size of one standardised weight, and of a typical η.
    unit: float
    typical_score: float
    effort: Effort


class SharedError(NamedTuple):
    """An error of the offset, with a standard deviation for each row. Rows with one key have the same error."""

    deviations: Floats
    keys: Keys


class SharedWeights(NamedTuple):
    """The part of a term's random effects that is really an error of the prior: loadings @ (standard normal errors)."""

    loadings: Floats  # (own columns, errors)
    # Tasks with one key have the same error. Of shape (tasks, errors).
    keys: Keys


class Term(ABC):
    # Names the term in a saved prior.
    form: ClassVar[str]
    # The column of `explain` that takes what the own columns add.
    own_part: ClassVar[str] = "task"

    # Predicting

    def offset(self, batch: Batch) -> Floats | float:
        """What it adds to each row's η, whatever the row's task has shown."""
        return 0.0

    def shared_errors(self, batch: Batch) -> list[SharedError]:
        """The errors of that offset which a task's rows cannot correct."""
        return []

    @property
    def own_size(self) -> int:
        return 0

    def own_columns(self, batch: Batch) -> Floats:
        """Of shape (rows, own_size), scaled by how much their weights vary between tasks."""
        return np.empty((len(batch.y), 0))

    def shared_weights(self, batch: Batch) -> SharedWeights:
        return SharedWeights(np.empty((self.own_size, 0)), np.empty((len(batch), 0), dtype=np.uint64))

    def state_block(self) -> StateBlock | None:
        return None

    def explain(self, batch: Batch) -> Parts:
        """The offset, by the encoded column that causes it or else by name."""
        return Parts(np.zeros((1, batch.dim)), {})

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        """The summary of the terms before it, with what this one has learned."""
        return summary

    # Saving

    @abstractmethod
    def to_record(self) -> Record: ...

    @classmethod
    @abstractmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self: ...

    # Fitting

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        """Whether to try it, given PL-F's settings and the table's columns."""
        return False

    @classmethod
    def proposed(cls, fit: FitSoFar) -> Self | None:
        """The term before it is fitted, or None if these tasks give it nothing to learn from."""
        return None

    def initial_parameters(self) -> dict[str, float]:
        """What the search is to learn, as numbers without limits, such as the logarithm of a deviation."""
        return {}

    def with_parameters(self, values: Floats) -> Self:
        return self

    def log_prior(self, values: Floats) -> tuple[float, Floats]:
        """The log hyperprior of the parameters, and its gradient. By default each is normal around its start."""
        excess = (values - list(self.initial_parameters().values())) / 2
        return -float(excess @ excess) / 2, -excess / 2

    def is_doubtful(self, batch: Batch, without: "Parameters") -> bool:
        """Whether it must prove itself against a second fit that lacks it."""
        return False

    def widened_to(self, tasks: TaskSource, unit: float) -> Self:
        """The term for all tasks, after it was fitted to a sample of them."""
        return self

    def finished(self, weights: Floats) -> Self | None:
        """The term that the prior keeps, given its shared columns' weights. None if it came to nothing."""
        return self


class ColumnTerm(Term):
    """An offset that is learned as further columns, whose weights are the same for all tasks."""

    # Whether it can be proposed before anything is fitted, which saves a stage.
    joins_at_once: ClassVar[bool] = False
    initial_weight: ClassVar[float] = 0.0

    @abstractmethod
    def shared_columns(self, batch: Batch) -> Floats:
        """Of shape (rows, columns), for training rows."""

    @property
    @abstractmethod
    def penalty_groups(self) -> tuple[tuple[int, float], ...]:
        """For each run of its columns that shares a hyperprior: their number, and a guess at their joint size."""


class Refit(NamedTuple):
    term: "RefittedTerm"
    # Of the standardised mean weights.
    change: Floats
    # Why its solver stopped short, if it did.
    failure: str | None = None


class RefittedTerm(Term):
    """An offset with a value for each of many levels or times, which is refitted in turn with the rest.

    While the rest is fitted, its probe stands for all of its uncertainty: own columns and states are for predictions.
    """

    # Whether one refit solves its equations, and does not only come closer.
    refits_exactly: ClassVar[bool] = False

    @abstractmethod
    def probe(self, batch: Batch) -> Floats:
        """A draw of the offset's error, independent between tasks.

        Without it the rest of the model would take the offset for exact, and its own variances would shrink.
        """

    @abstractmethod
    def refit(self, system: "SharedSystem") -> Refit:
        """The term, and the change in the mean weights, that together fit best."""


class SharedSystem(NamedTuple):
    """The fit so far, as a refit needs it."""

    tasks: TaskSource
    parameters: "Parameters"
    # Takes standardised mean weights to the columns' units.
    basis: Floats
    # The standardised mean, and its hyperprior's precisions.
    mean: Floats
    precisions: Floats
    # A typical size of η, and whether the hyperprior is flat.
    scale: float
    flat: bool
