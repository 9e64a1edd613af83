"""Cutting training tasks into episodes: some rows to show, and others to be asked about."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Ints, indices_within, owners_of
from lifelong_dask.core.numerics.hashing import draw, shuffled_positions
from lifelong_dask.data.batch import Batch

# How many rows an episode shows where it does not show the usual number.
_OTHER_SIZES = np.array([0, 1, 2, 3, 4, 6, 10, 20, 40])
# Where the usual number is a short support, a whole window joins those so many times.
_WHOLE_WINDOWS = 4
# Origins lie in this share of the last window, or within so many horizons.
_RECENT_SHARE, _RECENT_HORIZONS = 0.75, 4
# Without a time: the rows that an episode asks about, and the most episodes from one task.
_ASKED_AT_RANDOM = 8
_MOST_SHUFFLES = 12


def cut_in_time(batch: Batch, support: int | None, horizon: int, length: int, most_rows: int) -> tuple[Batch, Batch]:
    """At recent origins, and after the first `support` rows, as a task that is seen from its start would be."""
    owners, indices = owners_of(batch.sizes), indices_within(batch.sizes)
    recent = batch.sizes[owners] - indices <= max(int(_RECENT_SHARE * length), _RECENT_HORIZONS * horizon)
    origins = np.flatnonzero((recent & (indices > 0)) | (indices == support) | (batch.sizes[owners] == 1))
    draws = draw(batch.task_keys[owners[origins]] + indices[origins].astype(np.uint64), "episodes")
    order = np.argsort(draws)
    asked = np.minimum(batch.sizes[owners] - indices, horizon)[origins[order]]
    count = max(1, int(np.searchsorted(np.cumsum(asked), most_rows)))
    origins, draws, asked = origins[order[:count]], draws[order[:count]], asked[:count]
    other = np.append(_OTHER_SIZES, [length] * _WHOLE_WINDOWS) if support else _OTHER_SIZES
    shown = _sizes(draws, np.full(count, support or length), other.astype(np.int64))
    shown = np.minimum(np.where(indices[origins] == support, length, shown), np.minimum(indices[origins], length))
    return _runs(batch, origins - shown, shown), _runs(batch, origins, asked)


def cut_at_random(batch: Batch, support: int | None, most_rows: int) -> tuple[Batch, Batch]:
    shuffles = int(np.clip(most_rows // np.minimum(batch.sizes, _ASKED_AT_RANDOM).sum(), 1, _MOST_SHUFFLES))
    # A long task gives several episodes in one shuffle's time, so that all its rows are asked about.
    repeats = np.clip(shuffles * batch.sizes // (4 * _ASKED_AT_RANDOM), shuffles, most_rows // _ASKED_AT_RANDOM)
    share = min(1.0, most_rows / int(repeats @ np.minimum(batch.sizes, _ASKED_AT_RANDOM)))
    repeats = np.ceil(share * repeats).astype(np.int64)
    tasks = owners_of(repeats)
    keys = draw(batch.task_keys[tasks] + indices_within(repeats).astype(np.uint64), "episodes")
    sizes = batch.sizes[tasks]
    usual = np.minimum(sizes // 2, _OTHER_SIZES[-1]) if support is None else np.full(len(tasks), support)
    shown = np.minimum(_sizes(keys, usual, _OTHER_SIZES), sizes - 1)
    asked = np.minimum(sizes - shown, _ASKED_AT_RANDOM)
    # Each episode takes a stretch of its task's rows, in a shuffled order that wraps around.
    shuffled = np.empty(len(batch.y), dtype=np.int64)
    shuffled[
        np.repeat(batch.starts[:-1], batch.sizes) + shuffled_positions(batch.task_keys, batch.sizes, "episodes")
    ] = np.arange(len(batch.y))
    first = (keys >> np.uint64(32)).astype(np.int64)

    def taken(firsts: Ints, counts: Ints) -> Batch:
        episodes = owners_of(counts)
        rows = batch.starts[tasks[episodes]] + (firsts[episodes] + indices_within(counts)) % sizes[episodes]
        return Batch.of_rows(batch.rows.take(shuffled[rows]), counts)

    return taken(first, shown), taken(first + shown, asked)


def _sizes(draws: np.ndarray, usual: Ints, other: Ints) -> Ints:
    """Three episodes in four show the usual number of rows."""
    turns = (draws % np.uint64(4 * len(other))).astype(np.int64)
    return np.where(turns < len(other), other[turns % len(other)], usual)


def _runs(batch: Batch, firsts: Ints, sizes: Ints) -> Batch:
    return Batch.of_rows(batch.rows.take(np.repeat(firsts, sizes) + indices_within(sizes)), sizes)
