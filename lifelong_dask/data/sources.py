"""What a method sees of its tasks: a sum over batches, wherever those batches are."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.sums import add, total
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.workers import IN_TURN, Workers

if TYPE_CHECKING:
    from lifelong_dask.data.encoding.encoder import Encoding

_Sum = TypeVar("_Sum")
_Result = TypeVar("_Result")


class Categories(NamedTuple):
    """The indicators of a feature that has one for every category. The data tell only their weights' differences."""

    columns: slice
    factors: tuple[float, ...]
    shares: tuple[float, ...]


@dataclass(frozen=True)
class Design:
    """The encoded columns as they looked in training, for methods that must not depend on units."""

    family: Family
    means: Floats
    spreads: Floats  # 0 for a constant column
    continuous: Mask
    target_mean: float = 0.0
    target_spread: float = 1.0
    # The first and the last time, if rows have one.
    period: tuple[float, float] | None = None
    groupings: int = 0
    categories: tuple[Categories, ...] = ()
    # The number of classes, or 0. The encoded target times its unit, plus its origin, is the user's.
    classes: int = 0
    target_origin: float = 0.0
    target_unit: float = 1.0
    frequency: Frequency | None = None
    # How many rows ahead are predicted.
    horizon: int = DEFAULT_HORIZON
    # The encoding that it is of, which only an ensemble reads.
    encoding: "Encoding | None" = None
    # The columns that never change within a task, and pairs of a column and a grouping by which its weight varies.
    static_covariates: tuple[int, ...] = ()
    slopes: tuple[tuple[int, int], ...] = ()

    def contrasts(self, weights: Floats) -> Floats:
        """Along the last axis, with each category's weight taken against the average category's."""
        weights = weights.copy()
        for columns, factors, shares in self.categories:
            average = weights[..., columns] @ np.multiply(factors, shares)
            weights[..., columns] -= average[..., None] / np.where(factors, factors, np.inf)
        return weights

    @property
    def dim(self) -> int:
        return len(self.means)

    @property
    def intercept(self) -> int | None:
        constants = np.flatnonzero((self.spreads == 0) & (self.means != 0))
        return int(constants[-1]) if len(constants) else None


@dataclass(frozen=True)
class Census:
    tasks: int
    rows: float
    inverse_rows: float

    @staticmethod
    def of(sizes: Ints | Floats) -> "Census":
        return Census(len(sizes), float(sizes.sum()), float((1.0 / sizes).sum()))

    def __add__(self, other: "Census") -> "Census":
        return Census(self.tasks + other.tasks, self.rows + other.rows, self.inverse_rows + other.inverse_rows)

    @property
    def harmonic_rows(self) -> float:
        return self.tasks / self.inverse_rows

    @property
    def kappa(self) -> float:
        return 1.0 / (self.tasks * math.sqrt(self.harmonic_rows))

    @property
    def alpha(self) -> float:
        return 1.0 / math.sqrt(self.tasks) + self.kappa


class TaskSource(Protocol):
    in_memory: bool

    @property
    def design(self) -> Design: ...

    @property
    def census(self) -> Census: ...

    @property
    def sample(self) -> "MemoryTasks":
        """A random sample of bounded size in memory, which is all tasks unless they are many."""

    def sample_of(self, most_tasks: int) -> "MemoryTasks":
        """The first tasks of that sample, if there is one, which may be had at less cost."""

    def sum(self, term: Callable[..., _Sum], *arguments: Any) -> _Sum:
        """Add `term(batch, *arguments)` over all batches, in a fixed order."""

    def shared_sum(self, term: Callable[..., _Sum], *arguments: Hashable) -> _Sum:
        """The same, for a term that other fits on these tasks are likely to ask for again."""

    def each(self, function: Callable[..., _Result], items: Sequence[Any], here: Workers = IN_TURN) -> list[_Result]:
        """`function(item, tasks)` for each item: fits that do not depend on each other.

        They run `here`, unless they are better spread over a cluster.
        """

    def head(self) -> Batch:
        """Some of the first tasks."""

    def batches(self) -> Iterator[Batch]:
        """The batches one by one, for methods that are sequential by definition."""


def batch_sum(batch: Batch, term: Callable[..., _Sum], *arguments: Any) -> _Sum:
    return total(term(part, *arguments) for part in batch.parts())


class MemoryTasks:
    """Tasks in one batch in memory, optionally as the continuation of a smaller set."""

    in_memory = True

    def __init__(
        self,
        batch: Batch,
        design: Design,
        earlier: "MemoryTasks | None" = None,
        sample: Callable[..., "MemoryTasks"] | None = None,
    ) -> None:
        self.batch = batch
        self.design = design
        self._earlier = earlier
        self._sample = sample
        self._sums: dict[Hashable, Any] = {}

    @cached_property
    def census(self) -> Census:
        return Census.of(self.batch.mass)

    @cached_property
    def sample(self) -> "MemoryTasks":
        return self._sample() if self._sample else self

    def sample_of(self, most_tasks: int) -> "MemoryTasks":
        return self._sample(most_tasks) if self._sample else self

    @cached_property
    def _parts(self) -> list[Batch]:
        """Kept, so that what they compute serves the next pass too."""
        return list(self.batch.parts())

    @cached_property
    def _added(self) -> Batch:
        return self.batch.between(len(self._earlier.batch) if self._earlier else 0, len(self.batch))

    def sum(self, term: Callable[..., _Sum], *arguments: Any) -> _Sum:
        return total(term(part, *arguments) for part in self._parts)

    def shared_sum(self, term: Callable[..., _Sum], *arguments: Hashable) -> _Sum:
        key = (term, *arguments)
        if key not in self._sums:
            added = batch_sum(self._added, term, *arguments)
            self._sums[key] = add(self._earlier.shared_sum(term, *arguments), added) if self._earlier else added
        return self._sums[key]

    def each(self, function: Callable[..., _Result], items: Sequence[Any], here: Workers = IN_TURN) -> list[_Result]:
        return here.map(function, items, self)

    def head(self) -> Batch:
        return next(self.batches()).head()

    def batches(self) -> Iterator[Batch]:
        return self.batch.parts()

    def nested(self, counts: Sequence[int]) -> list["MemoryTasks"]:
        """The first tasks, for each of the rising counts. Their shared sums are prefix sums."""
        sets: list[MemoryTasks] = []
        for count in counts:
            sets.append(MemoryTasks(self.batch.between(0, count), self.design, sets[-1] if sets else None))
        return sets


class ViewedTasks:
    """The same tasks, with each batch changed by `view(batch, *arguments)` where it lies."""

    def __init__(self, tasks: TaskSource, design: Design, view: Callable[..., Batch], *arguments: Hashable) -> None:
        self._tasks = tasks
        self._view = (view, *arguments)
        self.design = design
        self.census = tasks.census
        self.in_memory = tasks.in_memory

    @property
    def sample(self) -> MemoryTasks:
        """Its batch remembers it, so that fits with the same view share their first stages."""
        return self._tasks.sample.batch.cached(_viewed_once, self._view, _Unkeyed(self.design))

    def sample_of(self, most_tasks: int) -> MemoryTasks:
        return _viewed_once(self._tasks.sample_of(most_tasks).batch, self._view, _Unkeyed(self.design))

    def sum(self, term: Callable[..., _Sum], *arguments: Any) -> _Sum:
        return self._tasks.sum(_on_view, self._view, term, *arguments)

    shared_sum = sum

    def each(self, function: Callable[..., _Result], items: Sequence[Any], here: Workers = IN_TURN) -> list[_Result]:
        return here.map(function, items, self)

    def head(self) -> Batch:
        return _on_view(self._tasks.head(), self._view, Batch.head)

    def batches(self) -> Iterator[Batch]:
        view, *arguments = self._view
        return (cast(Any, view)(batch, *arguments) for batch in self._tasks.batches())


@dataclass(frozen=True)
class _Unkeyed:
    design: Design = field(compare=False)


def _viewed_once(batch: Batch, view: tuple[Any, ...], unkeyed: _Unkeyed) -> MemoryTasks:
    return MemoryTasks(view[0](batch, *view[1:]), unkeyed.design)


def _on_view(batch: Batch, view: tuple[Any, ...], term: Callable[..., _Sum], *arguments: Any) -> _Sum:
    return term(batch.latest(*view), *arguments)
