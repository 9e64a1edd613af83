"""Array types, and index arithmetic for ragged arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lifelong_dask.core.numerics.compiling import kernel

Floats = NDArray[np.floating[Any]]  # always float64
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]


def starts_of(sizes: Ints) -> Ints:
    """Where each task's rows begin, and at the end the number of rows."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def owners_of(sizes: Ints) -> Ints:
    """The task of each row."""
    return np.repeat(np.arange(len(sizes)), sizes)


def indices_within(sizes: Ints) -> Ints:
    """Each row's index within its task."""
    return np.arange(sizes.sum()) - np.repeat(starts_of(sizes)[:-1], sizes)


def among_last(sizes: Ints, count: int) -> Mask:
    """Whether each row is one of its task's last."""
    return indices_within(sizes) >= np.repeat(sizes - count, sizes)


def rows_of(starts: Ints, tasks: Ints) -> Ints:
    """The rows of the given tasks, in the order given."""
    sizes = starts[tasks + 1] - starts[tasks]
    return np.repeat(starts[tasks] - starts_of(sizes)[:-1], sizes) + np.arange(sizes.sum())


def indices_among(known: Keys, keys: Keys) -> Ints:
    """Where each key is among the sorted known ones. An unknown key gets the index after the last."""
    indices = np.searchsorted(known, keys)
    return np.where(np.append(known, np.uint64(0))[indices] == keys, indices, len(known))


def count_by_task(mask: Mask, starts: Ints) -> Ints:
    return np.diff(starts_of(mask.astype(np.int64))[starts])


def sum_by_task(values: Floats, starts: Ints) -> Floats:
    _add_by_task(values, starts, sums := np.zeros(len(starts) - 1))
    return sums


@kernel
def _add_by_task(values: Floats, starts: Ints, sums: Floats) -> None:
    for task in range(len(sums)):
        total = 0.0
        for row in range(starts[task], starts[task + 1]):
            total += values[row]
        sums[task] += total


def scores_by_task(X: Floats, starts: Ints, weights: Floats) -> Floats:
    """Each row times the weights of its own task."""
    _score(X, starts, weights, scores := np.empty(len(X)))
    return scores


@kernel
def _score(X: Floats, starts: Ints, weights: Floats, scores: Floats) -> None:
    for task in range(len(weights)):
        for row in range(starts[task], starts[task + 1]):
            total = 0.0
            for column in range(X.shape[1]):
                total += X[row, column] * weights[task, column]
            scores[row] = total


def times_own(X: Floats, starts: Ints, matrices: Floats) -> Floats:
    """Each row of X (rows, a) times the matrix of its own task, from (tasks, a, b)."""
    products = np.zeros((len(X), matrices.shape[2]))
    if matrices.size:
        _multiply(X, starts, matrices, products)
    return products


@kernel
def _multiply(X: Floats, starts: Ints, matrices: Floats, products: Floats) -> None:
    for task in range(len(matrices)):
        first, last = starts[task], starts[task + 1]
        if last > first:
            np.dot(X[first:last], matrices[task], products[first:last])


def cross_products(left: Floats, right: Floats, starts: Ints) -> Floats:
    """leftᵀright over each task's rows, of shape (tasks, a, b)."""
    products = np.zeros((len(starts) - 1, left.shape[1], right.shape[1]))
    if products.size:
        _cross(np.ascontiguousarray(left), np.ascontiguousarray(right), starts, products)
    return products


@kernel
def _cross(left: Floats, right: Floats, starts: Ints, products: Floats) -> None:
    for task in range(len(products)):
        first, last = starts[task], starts[task + 1]
        if last > first:
            np.dot(left[first:last].T, right[first:last], products[task])
