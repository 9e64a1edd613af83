"""A batch of encoded tasks, which computes once whatever methods ask of it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from lifelong_dask.core.numerics.arrays import (
    Floats,
    Ints,
    Keys,
    Mask,
    among_last,
    count_by_task,
    scores_by_task,
    starts_of,
    sum_by_task,
)
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.data.families.base import Targets
from lifelong_dask.data.statistics import Spectrum, Statistics

_Result = TypeVar("_Result")
# Bounds every array of shape (tasks, d, d).
_PART_ENTRIES = 2**22
_SMALL_CELLS = 2**18
HEAD_TASKS = 2_000


class Memo:
    """Remembers functions of an immutable object for as long as the object lives."""

    @lazy
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    def cached(self, function: Callable[..., _Result], *arguments: Hashable) -> _Result:
        key = (function, *arguments)
        if key not in self._memo:
            self._memo[key] = function(self, *arguments)
        return self._memo[key]

    def latest(self, function: Callable[..., _Result], *arguments: Any, slot: Hashable = None) -> _Result:
        """The same, but only the latest call of each function is remembered, in each slot."""
        entry = self._memo.get(key := ("latest", function, slot))
        if entry is None or entry[0] != arguments:
            entry = self._memo[key] = arguments, function(self, *arguments)
        return entry[1]


@dataclass(frozen=True)
class RawRows:
    """Some rows of raw columns, which are copied only when they are read."""

    source: Mapping[str, Any]
    indices: Ints

    def __getitem__(self, rows: Ints | Mask | slice) -> "RawRows":
        return RawRows(self.source, self.indices[rows])

    def columns(self) -> dict[str, Any]:
        return {name: column.take(self.indices) for name, column in self.source.items()}


class Observations(NamedTuple):
    """Arrays with one entry a row: the design matrix X (rows, d) and the encoded target y."""

    X: Floats
    y: Floats
    # What a table has no column for is None. Within a task, rows that a prior learns from are in order of time.
    weight: Floats | None = None
    offset: Floats | None = None
    time: Floats | None = None
    # Hashes: of the row's level in each grouping, of shape (rows, groupings), and of the row's task.
    groups: Keys | None = None
    task: Keys | None = None
    # How unlike the training rows each row is. See `encoding.novelty`.
    novelty: Floats | None = None
    raw: RawRows | None = None
    trials: Floats | None = None
    # The past covariates as they were given, of shape (rows, columns).
    past: Floats | None = None

    def targets(self) -> Targets:
        """As a likelihood takes them. Successes become a share, and each trial weighs as a row."""
        rows = len(self.y)
        offset = np.zeros(rows) if self.offset is None else self.offset
        weight = np.ones(rows) if self.weight is None else self.weight
        if self.trials is None:
            return Targets(self.y, offset, weight)
        return Targets(self.y / self.trials, offset, weight * self.trials)

    def take(self, rows: Ints | Mask | slice) -> "Observations":
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return Observations._make(None if array is None else _taken(array, rows) for array in self)


def _taken(array: Any, rows: Any) -> Any:
    """For a matrix of few columns, `take` is several times as quick as an index."""
    return array.take(rows, axis=0) if isinstance(array, np.ndarray) and not isinstance(rows, slice) else array[rows]


def _joined(arrays: Sequence[Any]) -> Any:
    if isinstance(arrays[0], RawRows):
        return RawRows(arrays[0].source, np.concatenate([each.indices for each in arrays]))
    return None if arrays[0] is None else np.concatenate(arrays)


class Batch(Memo):
    """Tasks with adjacent rows. Rows and statistics are fetched only if a method needs them."""

    def __init__(
        self,
        sizes: Ints,
        dim: int,
        rows: Callable[[], Observations],
        statistics: Callable[[], Statistics] | None = None,
        weighted: bool = False,
    ) -> None:
        self.sizes = sizes
        self.starts = starts_of(sizes)
        self.dim = dim
        self.weighted = weighted
        self._fetch_rows = rows
        self._fetch_statistics = statistics

    @staticmethod
    def of(X: Floats, y: Floats, sizes: Ints) -> "Batch":
        rows = Observations(np.ascontiguousarray(X, dtype=np.float64), np.ascontiguousarray(y, dtype=np.float64))
        return Batch.of_rows(rows, np.asarray(sizes, dtype=np.int64))

    @staticmethod
    def of_rows(rows: Observations, sizes: Ints) -> "Batch":
        return Batch(sizes, rows.X.shape[1], lambda: rows, weighted=rows.weight is not None)

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        """Their tasks one after the other. All have rows of one table."""
        if len(parts) == 1:
            return parts[0]
        rows = Observations._make(map(_joined, zip(*(part.rows for part in parts), strict=True)))
        return Batch.of_rows(rows, np.concatenate([part.sizes for part in parts]))

    @staticmethod
    def of_statistics(statistics: Statistics, sizes: Ints) -> "Batch":
        def no_rows() -> NoReturn:
            raise AssertionError("This batch has statistics only.")

        return Batch(sizes, statistics.rows.shape[1] - 1, no_rows, lambda: statistics)

    def __len__(self) -> int:
        return len(self.sizes)

    @lazy
    def rows(self) -> Observations:
        return self._fetch_rows()

    @property
    def X(self) -> Floats:
        return self.rows.X

    @property
    def y(self) -> Floats:
        return self.rows.y

    @lazy
    def targets(self) -> Targets:
        return self.rows.targets()

    @lazy
    def statistics(self) -> Statistics:
        if self._fetch_statistics is not None:
            return self._fetch_statistics()
        if self.rows.weight is None:
            return Statistics.of(self.X, self.y, self.starts)
        roots = np.sqrt(self.rows.weight * np.repeat(self.sizes / np.where(self.mass, self.mass, 1.0), self.sizes))
        return Statistics.of(self.X * roots[:, None], self.y * roots, self.starts)

    @lazy
    def mass(self) -> Floats:
        """How many rows each task's rows count as."""
        return sum_by_task(self.rows.targets().weight, self.starts) if self.weighted else self.sizes.astype(np.float64)

    def last_times(self, earlier: Floats) -> Floats:
        """The time of each task's last row. A task without one keeps its earlier value."""
        time = self.rows.time
        if time is None or not len(time):
            return earlier
        return np.where(self.sizes > 0, time[self.starts[1:] - 1], earlier)

    @property
    def task_keys(self) -> Keys:
        """The hash of each task's id, and 0 for a task without rows."""
        assert self.rows.task is not None
        return np.where(self.sizes > 0, np.append(self.rows.task, np.uint64(0))[self.starts[:-1]], np.uint64(0))

    @lazy
    def gaps(self) -> Floats:
        """The time since the row before in the same task, and zero for a task's first row."""
        assert self.rows.time is not None
        gaps = np.diff(self.rows.time, prepend=0.0)
        gaps[self.starts[:-1][self.sizes > 0]] = 0.0
        return gaps

    @lazy
    def typical_gap(self) -> float | None:
        """None if no task has rows at two times."""
        return float(np.median(self.gaps[self.gaps > 0])) if (self.gaps > 0).any() else None

    @lazy
    def spectrum(self) -> Spectrum:
        return self.statistics.spectrum()

    @lazy
    def moments(self) -> Floats:
        return self.statistics.moments()

    def per_row(self, function: Callable[..., Floats], *arguments: Hashable) -> Floats:
        """A cached array with one entry a row, which views of this batch share."""
        return self.cached(function, *arguments)

    def between(self, first: int, last: int) -> "Batch":
        return self if (first, last) == (0, len(self)) else _View(self, first, last)

    def head(self, count: int = HEAD_TASKS) -> "Batch":
        """The first tasks, detached so that only they are ever decomposed."""
        view = self.between(0, min(count, len(self)))
        return Batch(view.sizes, self.dim, lambda: view.rows, lambda: view.statistics, self.weighted)

    def spans(self, small: bool = False) -> list[tuple[int, int]]:
        """Runs of tasks few enough for a d × d matrix each. The rows of a small one also fit the processor's cache."""
        step = max(1, _PART_ENTRIES // (self.dim + 1) ** 2)
        if small:
            step = max(1, min(step, _SMALL_CELLS * len(self) // max(int(self.starts[-1]) * (self.dim + 1), 1)))
        return [(first, min(first + step, len(self))) for first in range(0, max(len(self), 1), step)]

    def parts(self) -> Iterator["Batch"]:
        return (self.between(*span) for span in self.spans())

    def select_rows(self, keep: Mask) -> "Batch":
        """The same tasks with some of their rows, possibly none."""
        return Batch.of_rows(self.rows.take(keep), count_by_task(keep, self.starts))

    def last_rows(self, count: int) -> "Batch":
        """Of each task."""
        return self if self.sizes.max(initial=0) <= count else self.select_rows(among_last(self.sizes, count))

    def scores(self, weights: Floats) -> Floats:
        return scores_by_task(self.X, self.starts, np.ascontiguousarray(weights))


class _View(Batch):
    """Consecutive tasks of another batch, which shares its decompositions."""

    def __init__(self, whole: Batch, first: int, last: int) -> None:
        span = slice(whole.starts[first], whole.starts[last])
        super().__init__(
            whole.sizes[first:last],
            whole.dim,
            lambda: whole.rows.take(span),
            lambda: whole.statistics.between(first, last),
            whole.weighted,
        )
        self._whole, self._tasks, self._span = whole, (first, last), span

    @lazy
    def spectrum(self) -> Spectrum:
        return self._whole.spectrum.between(*self._tasks)

    def per_row(self, function: Callable[..., Floats], *arguments: Hashable) -> Floats:
        return self._whole.per_row(function, *arguments)[self._span]
