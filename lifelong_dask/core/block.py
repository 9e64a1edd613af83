"""A block of encoded tasks, which computes what methods ask of it once."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from lifelong_dask.core.arrays import Floats, Ints, Mask, count_by_task, scores_by_task, starts_of
from lifelong_dask.core.statistics import Spectrum, Statistics
from lifelong_dask.core.threads import lazy

_Result = TypeVar("_Result")
# Bounds every array of shape (tasks, d, d).
_PIECE_ENTRIES = 2**22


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


class Block(Memo):
    """Tasks with adjacent rows. Rows and statistics are fetched only if a method needs them."""

    def __init__(
        self,
        sizes: Ints,
        dim: int,
        rows: Callable[[], tuple[Floats, Floats]],
        statistics: Callable[[], Statistics] | None = None,
    ) -> None:
        self.sizes, self.dim, self.starts = sizes, dim, starts_of(sizes)
        self._fetch_rows, self._fetch_statistics = rows, statistics

    @staticmethod
    def of(X: Floats, y: Floats, sizes: Ints) -> "Block":
        rows = np.ascontiguousarray(X, dtype=np.float64), np.ascontiguousarray(y, dtype=np.float64)
        return Block(np.asarray(sizes, dtype=np.int64), X.shape[1], lambda: rows)

    def __len__(self) -> int:
        return len(self.sizes)

    @lazy
    def _rows(self) -> tuple[Floats, Floats]:
        return self._fetch_rows()

    @property
    def X(self) -> Floats:
        return self._rows[0]

    @property
    def y(self) -> Floats:
        return self._rows[1]

    @lazy
    def statistics(self) -> Statistics:
        if self._fetch_statistics is not None:
            return self._fetch_statistics()
        return Statistics.of(self.X, self.y, self.starts)

    @lazy
    def spectrum(self) -> Spectrum:
        return self.statistics.spectrum()

    @lazy
    def moments(self) -> Floats:
        return self.statistics.moments()

    def per_row(self, function: Callable[..., Floats], *arguments: Hashable) -> Floats:
        """A cached array with one entry a row, which views of this block share."""
        return self.cached(function, *arguments)

    def between(self, first: int, last: int) -> "Block":
        return self if (first, last) == (0, len(self)) else _View(self, first, last)

    def head(self, count: int = 2_000) -> "Block":
        """The first tasks, detached so that only they are ever decomposed."""
        view = self.between(0, min(count, len(self)))
        return Block(view.sizes, self.dim, lambda: (view.X, view.y), lambda: view.statistics)

    def spans(self) -> list[tuple[int, int]]:
        """Runs of tasks few enough for a d × d matrix each."""
        step = max(1, _PIECE_ENTRIES // (self.dim + 1) ** 2)
        return [(first, min(first + step, len(self))) for first in range(0, max(len(self), 1), step)]

    def pieces(self) -> Iterator["Block"]:
        return (self.between(*span) for span in self.spans())

    def select_rows(self, keep: Mask) -> "Block":
        """The same tasks with some of their rows, possibly none."""
        return Block.of(self.X[keep], self.y[keep], count_by_task(keep, self.starts))

    def without_empty_tasks(self) -> "Block":
        return self if self.sizes.all() else Block.of(self.X, self.y, self.sizes[self.sizes > 0])

    def scores(self, weights: Floats) -> Floats:
        return scores_by_task(self.X, self.starts, np.ascontiguousarray(weights))


class _View(Block):
    """Consecutive tasks of another block, which shares its decompositions."""

    def __init__(self, whole: Block, first: int, last: int) -> None:
        span = slice(whole.starts[first], whole.starts[last])
        super().__init__(
            whole.sizes[first:last],
            whole.dim,
            lambda: (whole.X[span], whole.y[span]),
            lambda: whole.statistics.between(first, last),
        )
        self._whole, self._tasks, self._span = whole, (first, last), span

    @lazy
    def spectrum(self) -> Spectrum:
        return self._whole.spectrum.between(*self._tasks)

    def per_row(self, function: Callable[..., Floats], *arguments: Hashable) -> Floats:
        return self._whole.per_row(function, *arguments)[self._span]
