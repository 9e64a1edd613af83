"""Each task's window under each regime: how likely it is, and what it says of other times.

With the newest row first, tasks whose rows lie at the same distances share one Cholesky factor a regime, whatever
their lengths. On a regular grid that is all tasks.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Ints, indices_within, owners_of, rows_of
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.numerics.triangular import factorise_each, invert_each, whiten_each
from lifelong_dask.models.series.regimes.dynamics import covariances, variograms

# The variance of a jump, where that of a step's error is 1.
JUMP = 100.0
# Bounds the arrays of regimes by rows by tasks.
_MOST_ENTRIES = 2**21
# Bounds the factors of patterns that are worked on together, which should fit the processor's cache.
_MOST_STACKED_ENTRIES = 2**17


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
        pattern = np.fmax.reduce(ages[tasks], axis=0) if len(tasks) > 1 else ages[tasks[0]]
        yield pattern[~np.isnan(pattern)], tasks


def condition(
    regimes: Floats, seasonal_periods: Sequence[float], ages: Floats, changes: Floats, asked: Asked | None, jumps: bool
) -> Conditioned:
    """`ages` and `changes` are of the rows before the newest, against that one."""
    count, queries = len(regimes) * (3 if jumps else 1), len(asked.ahead) if asked else 0
    result = Conditioned(*np.zeros((2, count, len(ages))), *np.zeros((2, count, queries)))
    for times, tasks in _stacks(ages, len(regimes)):
        length = times.shape[1]
        factors = covariances(regimes, times, None, seasonal_periods).reshape(len(times) * len(regimes), length, length)
        factorise_each(factors)
        stack = _Stack(regimes, seasonal_periods, times, factors, invert_each(factors) if jumps else None)
        for part in np.array_split(tasks, 1 + tasks.shape[1] * factors[..., :1].size // _MOST_ENTRIES, axis=1):
            _fill(result, stack, part, changes[part, :length], asked)
    return result


def _stacks(ages: Floats, regimes: int) -> Iterator[tuple[Floats, Ints]]:
    """Times of shape (patterns, rows), with tasks of shape (patterns, tasks), the shortest first.

    A pattern comes alone with all its tasks. But those that only one task has come with others of their length, which
    saves the many calls that irregular times would take.
    """
    lone: dict[int, list[int]] = defaultdict(list)
    for pattern, tasks in patterns(ages):
        if len(tasks) == 1:
            lone[len(pattern)].append(tasks[0])
        else:
            yield -pattern[None], tasks[None, np.argsort(np.isnan(ages[tasks]).sum(axis=1))[::-1]]
    for length, found in lone.items():
        step = max(_MOST_STACKED_ENTRIES // (regimes * (length + 1) ** 2), 1)
        for first in range(0, len(found), step):
            tasks = np.array(found[first : first + step])
            yield -ages[tasks, :length], tasks[:, None]


class _Stack(NamedTuple):
    """The first axis of the factors and their inverses runs over the patterns, and within each over the regimes."""

    regimes: Floats
    seasonal_periods: Sequence[float]
    times: Floats
    factors: Floats
    inverses: Floats | None


def _fill(result: Conditioned, stack: _Stack, tasks: Ints, changes: Floats, asked: Asked | None) -> None:
    """Arrays are by version, factor, task and row."""
    regimes, seasonal_periods, times, factors, inverses = stack
    seen, versions, length = ~np.isnan(changes[0]), 1 if inverses is None else 3, times.shape[1]
    white = np.empty((versions, len(factors), *seen.shape))
    white[0] = np.repeat(np.nan_to_num(changes), len(regimes), axis=0) if len(times) > 1 else np.nan_to_num(changes)
    whiten_each(factors, white[0])
    white[0] *= seen
    log_density, squares, shifts = np.zeros((3, *white.shape[:3]))
    log_density[:] = -np.log(np.diagonal(factors, axis1=1, axis2=2)) @ seen.T
    squares[:] = np.einsum("ktn,ktn->kt", white[0], white[0])
    if inverses is not None:
        room = np.empty((length, length)), np.empty((2, length))
        _take_out_shocks(inverses, white[0] @ inverses, seen.sum(axis=1), white, log_density, squares, shifts, *room)

    def by_regime(values: Floats) -> Floats:
        """From (versions, factors, tasks, …) to (versions × regimes, all patterns' tasks, …)."""
        split = values.reshape(len(values), len(times), len(regimes), *values.shape[2:]).swapaxes(1, 2)
        return split.reshape(len(values) * len(regimes), tasks.size, *values.shape[3:])

    order = tasks.ravel()
    result.log_density[:, order], result.squares[:, order] = by_regime(log_density), by_regime(squares)
    if asked is None:
        return
    rows, counts = rows_of(asked.starts, order), np.diff(asked.starts)[order]
    owners = owners_of(counts)
    if len(times) == 1:
        distinct, indices = np.unique(asked.ahead[rows], return_inverse=True)
        ahead = distinct[None]
    else:
        ahead, indices = np.zeros((len(times), counts.max())), indices_within(counts)
        ahead[owners, indices] = asked.ahead[rows]
    cross = covariances(regimes, ahead, times, seasonal_periods).reshape(len(factors), ahead.shape[1], length)
    whiten_each(factors, cross)
    cross = cross.transpose(0, 2, 1)
    unconditional = 2 * (regimes @ variograms(ahead, seasonal_periods).swapaxes(0, 1)).reshape(
        len(factors), 1, ahead.shape[1]
    )
    variances = by_regime((unconditional - seen @ np.square(cross))[None])
    result.means[:, rows] = by_regime(white @ cross + shifts[..., None])[:, owners, indices]
    result.variances[:, rows] = np.tile(np.maximum(variances[:, owners, indices], 0.0), (versions, 1))


@kernel
def _take_out_shocks(
    inverses: Floats,
    duals: Floats,
    sizes: Ints,
    white: Floats,
    log_density: Floats,
    squares: Floats,
    shifts: Floats,
    steps: Floats,
    precisions: Floats,
) -> None:
    """Fills version 1 without each task's likeliest lasting jump, and version 2 without its likeliest outlier.

    A jump just after a row moves it and all older ones. So does an outlier in the newest row, but not for good, and
    `shifts` takes it back. Whitened, an outlier is a column of the inverse factor, and a jump is a column of `steps`.
    """
    for regime in range(len(inverses)):
        spikes, done = inverses[regime], 0
        precisions.fill(1 / JUMP)
        for task in range(len(sizes)):
            size, dual = sizes[task], duals[regime, task]
            for row in range(done, size):
                step = 0.0
                for index in range(len(spikes) - 1, -1, -1):
                    step += spikes[row, index]
                    steps[row, index] = step
                    precisions[0, index] += step * step
                    precisions[1, index] += spikes[row, index] * spikes[row, index]
            done = size
            # Each is the squares that the shock explains, its projection and precision, and its place.
            jump = outlier = (0.0, 0.0, 1 / JUMP, 0)
            later = 0.0
            for index in range(size - 1, -1, -1):
                later += dual[index]
                if later * later >= jump[0] * precisions[0, index]:
                    jump = (later * later / precisions[0, index], later, precisions[0, index], index)
                if dual[index] ** 2 >= outlier[0] * precisions[1, index]:
                    outlier = (dual[index] ** 2 / precisions[1, index], dual[index], precisions[1, index], index)
            newest = size > 0 and later * later / precisions[0, 0] >= outlier[0]
            if newest:
                outlier = (later * later / precisions[0, 0], later, precisions[0, 0], 0)
                shifts[2, regime, task] = later / precisions[0, 0]
            for version in (1, 2):
                explained, projection, precision, index = jump if version == 1 else outlier
                shapes = steps if version == 1 or newest else spikes
                log_density[version, regime, task] -= np.log(JUMP * precision) / 2 + np.log(size + 1)
                squares[version, regime, task] = max(squares[0, regime, task] - explained, 0.0)
                before, after, shock = white[0, regime, task], white[version, regime, task], projection / precision
                for row in range(len(after)):
                    after[row] = before[row] - shock * shapes[row, index] if row < size else 0.0


def one_step_variances(regimes: Floats, seasonal_periods: Sequence[float], length: int) -> Floats:
    """Of a row, given a full window of rows before it."""
    return factorise_each(covariances(regimes, np.arange(1.0, length)[None], None, seasonal_periods)[0])[:, -1, -1] ** 2
