"""Each task's window under each regime: how likely it is, and what it says of other times.

With the newest row first, tasks whose rows lie at the same distances share one Cholesky factor a regime, whatever
their lengths. On a regular grid that is all tasks.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.methods.series.dynamics import covariances, variograms
from lifelong_dask.numerics.arrays import Floats, Ints, rows_of
from lifelong_dask.numerics.compiling import kernel

# The variance of a jump, where that of a step's error is 1.
JUMP = 100.0
# Bounds the arrays of regimes by rows by tasks.
_MOST_ENTRIES = 2**21


class Asked(NamedTuple):
    """Each task's queries, in steps from its newest row."""

    ahead: Floats
    starts: Ints


class Conditioned(NamedTuple):
    """The first axis is the regime. With jumps, the regimes come three times.

    That is as they are, with the likeliest lasting jump, and with the likeliest outlier.
    """

    # By task: the log density of its window but for the term with the squares, and the whitened sum of squares.
    log_density: Floats
    squares: Floats
    # By query: the mean less the task's newest value, and the variance in units of the task's scale.
    means: Floats
    variances: Floats


def patterns(ages: Floats) -> Iterator[tuple[Floats, Ints]]:
    """From ages of shape (tasks, rows), with NaN after the oldest: each pattern of them, and its tasks."""
    regular = ((ages == np.arange(1, ages.shape[1] + 1)) | np.isnan(ages)).all(axis=1)
    keys = np.zeros(len(ages), dtype=np.int64)
    keys[~regular] = 1 + pd.factorize(np.array([row.tobytes() for row in ages[~regular]], dtype=object))[0]
    order = np.argsort(keys, kind="stable")
    for tasks in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        pattern = np.fmax.reduce(ages[tasks], axis=0)
        yield pattern[~np.isnan(pattern)], tasks


def condition(
    regimes: Floats, cycles: Sequence[float], ages: Floats, changes: Floats, asked: Asked | None, jumps: bool
) -> Conditioned:
    """`ages` and `changes` are of the rows before the newest, against that one."""
    count, queries = len(regimes) * (1 + 2 * jumps), len(asked.ahead) if asked else 0
    result = Conditioned(*np.zeros((2, count, len(ages))), *np.zeros((2, count, queries)))
    for pattern, tasks in patterns(ages):
        factors = np.linalg.cholesky(covariances(regimes, -pattern, None, cycles))
        spikes = _solved(factors, np.eye(len(pattern))) if jumps else None
        for part in np.array_split(tasks, 1 + len(tasks) * factors[..., :1].size // _MOST_ENTRIES):
            _fill(result, regimes, cycles, pattern, factors, spikes, part, changes[part, : len(pattern)].T, asked)
    return result


def _fill(
    result: Conditioned,
    regimes: Floats,
    cycles: Sequence[float],
    pattern: Floats,
    factors: Floats,
    spikes: Floats | None,
    tasks: Ints,
    changes: Floats,
    asked: Asked | None,
) -> None:
    count, seen = len(regimes), ~np.isnan(changes)
    sizes = seen.sum(axis=0)
    white = _solved(factors, np.nan_to_num(changes)) * seen
    log_density = -np.log(np.diagonal(factors, axis1=1, axis2=2)) @ seen
    squares = np.einsum("knt,knt->kt", white, white)
    versions = [(white, np.zeros(squares.shape))]
    result.log_density[:count, tasks], result.squares[:count, tasks] = log_density, squares
    if spikes is not None:
        # A jump just after a row moves it and all older ones. So does an outlier in the newest row, but not for good.
        steps = np.cumsum(spikes[:, :, ::-1], axis=2)[:, :, ::-1]
        for version, shapes in enumerate((steps, np.concatenate([steps[:, :, :1], spikes], axis=2)), 1):
            found = _likeliest_shock(white, shapes, seen)
            span = slice(version * count, (version + 1) * count)
            result.log_density[span, tasks] = log_density + found.log_factor - np.log(sizes + 1)
            result.squares[span, tasks] = np.maximum(squares - found.explained, 0.0)
            versions.append((found.rest, found.size * (found.place == 0) * (shapes is not steps)))
    if asked is None:
        return
    rows = rows_of(asked.starts, tasks)
    owners = np.repeat(np.arange(len(tasks)), np.diff(asked.starts)[tasks])
    times, places = np.unique(asked.ahead[rows], return_inverse=True)
    cross = _solved(factors, covariances(regimes, -pattern, times, cycles))
    variances = 2 * (regimes @ variograms(times, cycles))[:, None, :] - seen.T @ np.square(cross)
    for version, (white, shift) in enumerate(versions):
        span = slice(version * count, (version + 1) * count)
        result.means[span, rows] = (white.transpose(0, 2, 1) @ cross)[:, owners, places] + shift[:, owners]
        result.variances[span, rows] = np.maximum(variances[:, owners, places], 0.0)


class _Shock(NamedTuple):
    """By regime and task."""

    place: Ints
    size: Floats
    # The whitened rows without it, the change in their log density, and the squares that it explains.
    rest: Floats
    log_factor: Floats
    explained: Floats


def _likeliest_shock(white: Floats, shapes: Floats, seen: Floats) -> _Shock:
    if not white.shape[1]:
        nothing = np.zeros((len(white), white.shape[2]))
        return _Shock(nothing.astype(np.int64), nothing, white, nothing, nothing)
    across = shapes.transpose(0, 2, 1)
    projections, precisions = across @ white, np.square(across) @ seen + 1 / JUMP
    place = (np.square(projections) / precisions).argmax(axis=1)[:, None]
    projection, precision = (np.take_along_axis(array, place, axis=1)[:, 0] for array in (projections, precisions))
    size = projection / precision
    rest = white - np.take_along_axis(shapes, place, axis=2) * seen * size[:, None]
    return _Shock(place[:, 0], size, rest, -np.log(JUMP * precision) / 2, size * projection)


def one_step_variances(regimes: Floats, cycles: Sequence[float], length: int) -> Floats:
    """Of a row, given a full window of rows before it."""
    times = np.arange(1.0, length)
    factors = np.linalg.cholesky(covariances(regimes, times, None, cycles))
    return factors[:, -1, -1] ** 2


def _solved(factors: Floats, columns: Floats) -> Floats:
    """L⁻¹ columns for each factor L. The columns are the same for all factors, or given for each."""
    solved = np.array(np.broadcast_to(columns, (len(factors), *columns.shape[-2:])), order="C")
    if solved.shape[1] * solved.shape[2] < 4_000:
        _substitute(factors, solved)
    else:
        for factor, each in zip(factors, solved, strict=True):
            scipy.linalg.blas.dtrsm(1.0, factor.T, each.T, side=1, overwrite_b=True)
    return solved


@kernel
def _substitute(factors: Floats, columns: Floats) -> None:
    """Many small systems, for which calls to BLAS would take longer than the work."""
    for regime in range(len(factors)):
        for row in range(columns.shape[1]):
            for before in range(row):
                entry = factors[regime, row, before]
                for column in range(columns.shape[2]):
                    columns[regime, row, column] -= entry * columns[regime, before, column]
            for column in range(columns.shape[2]):
                columns[regime, row, column] /= factors[regime, row, row]
