"""The effects of the features and the seasons that all tasks share, or all tasks at one level of a grouping.

They are learned from how rows differ from the rows just before them, so that a task's level and its slow changes do
not count as effects. Each weight is shrunk by as much as the data say, by empirical Bayes.
"""

import numpy as np

from lifelong_dask.core.numerics.arrays import (
    Floats,
    Ints,
    Mask,
    cross_products,
    indices_among,
    owners_of,
    starts_of,
    sum_by_task,
)
from lifelong_dask.core.numerics.compiling import kernel
from lifelong_dask.core.records.series import LevelWeightsRecord, SharedEffectsRecord
from lifelong_dask.data.batch import Batch

# The newest row's share in the level that the next row is compared with.
_SMOOTHING = 0.25
_ROUNDS = 3
_SHRINKING_STEPS = 15
# Bounds the matrices that a grouping needs, one a level.
_MOST_ENTRIES = 4_000_000


def shared_effect(effects: SharedEffectsRecord, batch: Batch) -> Floats:
    effect = batch.X @ effects.weights
    for index, grouping in enumerate(effects.groupings):
        if len(grouping.keys) and batch.rows.groups is not None:
            weights = np.vstack([grouping.weights, np.zeros(batch.dim)])
            levels = indices_among(grouping.keys, batch.rows.groups[:, index])
            effect += np.einsum("ij,ij->i", batch.X, weights.take(levels, axis=0))
    return effect


def fit_shared_effects(batch: Batch, response: Floats, closed: Mask | None = None) -> SharedEffectsRecord:
    """Rows that are `closed` are no part of the level, or the days after them would seem to have an effect."""
    changes = np.column_stack([batch.X, response])
    _less_recent_level(changes, batch.starts, np.zeros(len(changes), dtype=bool) if closed is None else closed)
    used = np.flatnonzero(np.abs(changes[:, :-1]).max(axis=0) > 1e-9)
    if not len(used) or not changes[:, -1].any():
        return SharedEffectsRecord(weights=np.zeros(batch.dim))
    X, y = changes[:, used], changes[:, -1]
    groups = [] if batch.rows.groups is None else list(batch.rows.groups.T)
    levels = [np.unique(keys, return_inverse=True) for keys in (np.zeros(len(y), dtype=np.uint64), *groups)]
    weights: list[Floats] = [np.zeros((len(keys), len(used))) for keys, _ in levels]
    parts = np.zeros((len(levels), len(y)))
    for _ in range(_ROUNDS):
        roots = _robust_roots(y - parts.sum(axis=0), batch)
        for index, (keys, codes) in enumerate(levels):
            if len(keys) * len(used) ** 2 <= _MOST_ENTRIES:
                rest = y - parts.sum(axis=0) + parts[index]
                weights[index] = _shrunk(X * roots[:, None], rest * roots, codes)
                parts[index] = np.einsum("ij,ij->i", X, weights[index].take(codes, axis=0))
    shared, *by_level = (each @ np.eye(batch.dim)[used] for each in weights)
    groupings = [
        LevelWeightsRecord(keys=keys[keys > 0], weights=each[keys > 0])
        for (keys, _), each in zip(levels[1:], by_level, strict=True)
    ]
    return SharedEffectsRecord(weights=shared[0], groupings=tuple(groupings))


def _robust_roots(residuals: Floats, batch: Batch) -> Floats:
    """One over each row's standard deviation, which is its task's unless the row is an outlier."""
    sizes = np.abs(residuals)
    by_task = (sum_by_task(sizes, batch.starts) + 2 * sizes.mean() + 1e-9) / (batch.sizes + 1)
    deviations = 1.25 * by_task[owners_of(batch.sizes)]
    return 1 / np.sqrt(deviations * np.maximum(deviations, sizes / 2))


def _shrunk(X: Floats, y: Floats, codes: Ints) -> Floats:
    """Each level's weights, for rows with noise of variance 1. MacKay's updates find each column's variance."""
    rows = np.column_stack([X, y]).take(np.argsort(codes, kind="stable"), axis=0)
    products = cross_products(rows, rows, starts_of(np.bincount(codes)))
    grams, crosses = products[:, :-1, :-1], products[:, :-1, -1:]
    # At the start a weight may be as large as the noise.
    least = len(y) / np.maximum(np.square(X).sum(axis=0), 1e-300)
    variances = least.copy()
    for _ in range(_SHRINKING_STEPS):
        covariances = np.linalg.inv(grams + np.eye(len(variances)) * (1 / variances + 1e-10 * len(y) / least))
        weights = (covariances @ crosses)[:, :, 0]
        determined = (1 - np.einsum("lii->li", covariances) / variances).sum(axis=0)
        variances = np.maximum(np.square(weights).sum(axis=0) / np.maximum(determined, 1e-9), 1e-9 * least)
    return weights


@kernel
def _less_recent_level(columns: Floats, starts: Ints, closed: Mask) -> None:
    """In place. The level is the mean of a task's rows so far, and later their exponentially weighted mean."""
    for task in range(len(starts) - 1):
        for column in range(columns.shape[1]):
            level, count = 0.0, 0
            for row in range(starts[task], starts[task + 1]):
                change = columns[row, column] - level
                columns[row, column] = change if count else 0.0
                if not closed[row]:
                    count += 1
                    level += change * max(_SMOOTHING, 1 / count)
