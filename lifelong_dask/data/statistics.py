"""Sufficient statistics in square-root form, and their spectra."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, cross_products, owners_of, rows_of, starts_of
from lifelong_dask.core.numerics.compiling import kernel

# A column with less than this share of its squared length left is a combination of earlier ones.
_RANK_TOLERANCE = 1e-14
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Statistics:
    """For each task, a few rows [R z] with RᵀR = XᵀX/m, Rᵀz = Xᵀy/m and zᵀz = yᵀy/m.

    A task has at most min(m, d + 1) of them. So they never outgrow the data, work on them is the dual
    form wherever rows are fewer than features, and re-encoding is one matrix product.
    """

    rows: Floats
    starts: Ints

    @classmethod
    def of(cls, X: Floats, y: Floats, starts: Ints) -> Self:
        capacity = np.minimum(np.diff(starts), X.shape[1] + 1).sum()
        width = X.shape[1] + 1
        rows, bounds = np.zeros((capacity, width)), np.zeros(len(starts), dtype=np.int64)
        scratch = np.empty((np.diff(starts).max(initial=0), width)), np.empty((width, width)), np.empty(width)
        _compress(np.ascontiguousarray(X), np.ascontiguousarray(y), starts, rows, bounds, *scratch)
        return cls(rows[: bounds[-1]], bounds)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        ranks = np.concatenate([part.ranks for part in parts])
        return cls(np.concatenate([part.rows for part in parts]), starts_of(ranks))

    @classmethod
    def gather(cls, parts: Iterable[Self], sizes: Ints, dim: int) -> Self:
        """As `concatenate`, holding one part at a time. `sizes` are those of all the tasks."""
        rows, ranks, top = np.empty((np.minimum(sizes, dim + 1).sum(), dim + 1)), [], 0
        for part in parts:
            rows[top : top + len(part.rows)] = part.rows
            top += len(part.rows)
            ranks.append(part.ranks)
        return cls(rows[:top], starts_of(np.concatenate(ranks)))

    def merged(self, sizes: Floats, other: "Statistics", other_sizes: Floats) -> "Statistics":
        """The statistics of both sets of rows together, task by task."""
        owners = np.concatenate([owners_of(self.ranks), owners_of(other.ranks)])
        ranks = self.ranks + other.ranks
        counts = np.concatenate([np.repeat(sizes, self.ranks), np.repeat(other_sizes, other.ranks)])
        # Compressing divides by the number of rows that it is given, which is undone here.
        rows = (
            np.concatenate([self.rows, other.rows])
            * np.sqrt(counts * ranks[owners] / (sizes + other_sizes)[owners])[:, None]
        )
        rows = rows[np.argsort(owners, kind="stable")]
        return Statistics.of(rows[:, :-1], rows[:, -1], starts_of(ranks))

    @property
    def ranks(self) -> Ints:
        return np.diff(self.starts)

    def between(self, first: int, last: int) -> "Statistics":
        bounds = self.starts[first : last + 1]
        return Statistics(self.rows[bounds[0] : bounds[-1]], bounds - bounds[0])

    def take(self, tasks: Ints) -> "Statistics":
        return Statistics(self.rows[rows_of(self.starts, tasks)], starts_of(self.ranks[tasks]))

    def moments(self) -> Floats:
        """[X y]ᵀ[X y]/m for each task: G, then h and q in the last row and column."""
        return cross_products(self.rows, self.rows, self.starts)

    def spectrum(self) -> "Spectrum":
        rotated, values = np.empty_like(self.rows), np.empty(len(self.rows))
        ranks = self.ranks
        for rank in np.unique(ranks[ranks > 0]):
            tops = self.starts[:-1][ranks == rank, None]
            for some in np.array_split(tops, 1 + len(tops) * rank * self.rows.shape[1] // _CELLS_AT_ONCE):
                index = some + np.arange(rank)
                rows = self.rows[index]
                features = rows[:, :, :-1]
                values[index], vectors = np.linalg.eigh(features @ features.transpose(0, 2, 1))
                rotated[index] = vectors.transpose(0, 2, 1) @ rows
        return Spectrum(rotated, self.starts, np.maximum(values, 0.0))


@dataclass(frozen=True)
class Spectrum:
    """Statistics [B t] rotated so that B's rows are orthogonal, with squared lengths λ.

    Ridge is then diagonal for every C: A p + b = p + Bᵀ diag(C/(1 + Cλ)) (t − B p).
    """

    rows: Floats
    starts: Ints
    values: Floats

    def between(self, first: int, last: int) -> "Spectrum":
        bounds = self.starts[first : last + 1]
        span = slice(bounds[0], bounds[-1])
        return Spectrum(self.rows[span], bounds - bounds[0], self.values[span])

    def ridge(self, centre: Floats, C: float) -> Floats:
        """Each task's ridge weights, shrunk toward `centre`."""
        weights = np.tile(centre, (len(self.starts) - 1, 1))
        _add_ridge_steps(self.rows, self.starts, self.values, centre, C, weights)
        return weights


@kernel
def _compress(
    X: Floats, y: Floats, starts: Ints, out: Floats, bounds: Ints, rows: Floats, gram: Floats, left: Floats
) -> None:
    """Fills `out` and `bounds`. The arrays after those are room to work in."""
    width = len(gram)
    for task in range(len(starts) - 1):
        top, size = bounds[task], starts[task + 1] - starts[task]
        long = 2 * size > width
        block = rows[:size] if long else out[top : top + size]
        for row in range(size):
            for column in range(width - 1):
                block[row, column] = X[starts[task] + row, column]
            block[row, width - 1] = y[starts[task] + row]
        rank = size
        if long:
            np.dot(block.T, block, gram)
            rank = _pivoted_root(gram, out[top : top + min(size, width)], left)
        scale = 1.0 / np.sqrt(max(size, 1))
        for row in range(top, top + rank):
            for column in range(width):
                out[row, column] *= scale
        bounds[task + 1] = top + rank


@kernel
def _pivoted_root(gram: Floats, root: Floats, left: Floats) -> int:
    """Cholesky that pivots on the share of a column that is left, so that units do not matter."""
    width = len(gram)
    for column in range(width):
        left[column] = gram[column, column]
    for rank in range(len(root)):
        pivot, best = -1, _RANK_TOLERANCE
        for column in range(width):
            if left[column] > best * gram[column, column]:
                pivot, best = column, left[column] / gram[column, column]
        if pivot < 0:
            return rank
        for column in range(width):
            root[rank, column] = gram[pivot, column]
        for earlier in range(rank):
            weight = root[earlier, pivot]
            for column in range(width):
                root[rank, column] -= weight * root[earlier, column]
        scale = 1.0 / np.sqrt(left[pivot])
        for column in range(width):
            root[rank, column] *= scale if left[column] != 0.0 else 0.0
            left[column] -= root[rank, column] ** 2
        left[pivot] = 0.0
    return len(root)


@kernel
def _add_ridge_steps(rows: Floats, starts: Ints, values: Floats, centre: Floats, C: float, weights: Floats) -> None:
    dim = len(centre)
    for task in range(len(weights)):
        for row in range(starts[task], starts[task + 1]):
            residual = rows[row, dim]
            for column in range(dim):
                residual -= rows[row, column] * centre[column]
            step = residual * C / (1.0 + C * values[row])
            for column in range(dim):
                weights[task, column] += step * rows[row, column]
