"""Many small systems side by side. The task is the last axis, so one vector instruction serves several tasks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.compiling import kernel

# Few enough for the processor's cache. A power of two would put all rows on the same cache lines.
_MOST_LANES = 120
# A longer task fills the vector instructions by itself, and BLAS serves it better.
_MOST_ROWS = 48


class Lanes(NamedTuple):
    tasks: Ints
    # (columns, rows, tasks). A task with fewer rows than the others is filled up with zeros.
    rows: Floats


def side_by_side(rows: Floats, starts: Ints, scales: Floats) -> Iterator[Lanes]:
    """Each task's rows times its scale, with tasks of about the same length together."""
    sizes = np.diff(starts)
    order = np.argsort(sizes, kind="stable")
    short, long = np.split(order, [np.count_nonzero(sizes <= _MOST_ROWS)])
    for tasks in (*np.array_split(short, max(1, -(-len(short) // _MOST_LANES))), *long[:, None]):
        packed = np.zeros((rows.shape[1], sizes[tasks].max(initial=0), len(tasks)))
        _pack(rows, starts, scales, tasks, packed)
        yield Lanes(tasks, packed)


@kernel
def _pack(rows: Floats, starts: Ints, scales: Floats, tasks: Ints, packed: Floats) -> None:
    for lane in range(len(tasks)):
        task = tasks[lane]
        for row in range(starts[task + 1] - starts[task]):
            for column in range(rows.shape[1]):
                packed[column, row, lane] = scales[task] * rows[starts[task] + row, column]


def whiten(Z: Floats, noise: float, columns: Floats) -> float:
    """Overwrite `columns` with L⁻¹ columns, where LLᵀ = ZZᵀ + noise I in each task. Gives Σ ½ ln det(LLᵀ/noise)."""
    _, rows, lanes = Z.shape
    if lanes == 1 and rows > _MOST_ROWS:
        L, failed = scipy.linalg.lapack.dpotrf(Z[..., 0].T @ Z[..., 0] + noise * np.eye(rows), lower=True)
        # LAPACK gives up where rounding has eaten a pivot. The kernel does not.
        if not failed:
            columns[..., 0] = scipy.linalg.blas.dtrsm(1.0, L, columns[..., 0].T, lower=True).T
            return float(np.log(np.diag(L) / np.sqrt(noise)).sum())
    inverse_pivots = np.empty((rows, lanes))
    _whiten(Z, noise, columns, np.zeros((rows, rows, lanes)), inverse_pivots)
    return -float(np.log(inverse_pivots * np.sqrt(noise)).sum())


@kernel
def _whiten(Z: Floats, noise: float, columns: Floats, L: Floats, inverse_pivots: Floats) -> None:
    effects, rows, lanes = Z.shape
    for i in range(rows):
        for j in range(i + 1):
            for k in range(effects):
                for lane in range(lanes):
                    L[i, j, lane] += Z[k, i, lane] * Z[k, j, lane]
            for k in range(j):
                for lane in range(lanes):
                    L[i, j, lane] -= L[i, k, lane] * L[j, k, lane]
            if j < i:
                for lane in range(lanes):
                    L[i, j, lane] *= inverse_pivots[j, lane]
        for lane in range(lanes):
            # On paper no pivot is below the noise, but rounding can take it there.
            inverse_pivots[i, lane] = 1.0 / np.sqrt(noise + max(L[i, i, lane], 0.0))
        for k in range(len(columns)):
            for j in range(i):
                for lane in range(lanes):
                    columns[k, i, lane] -= L[i, j, lane] * columns[k, j, lane]
            for lane in range(lanes):
                columns[k, i, lane] *= inverse_pivots[i, lane]
