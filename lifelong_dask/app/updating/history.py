"""What the checks of an update need from the store's blocks. It is picked where those lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Ints, Keys, Texts, count_by_task
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.faults import frame_of, ranges_of
from lifelong_dask.io.store.blocks import read_block, read_ids
from lifelong_dask.io.store.draft import with_keys
from lifelong_dask.io.store.manifest import BlockRef

# A series is judged from so many of its latest rows.
_MOST_ROWS = 2_000


class Wanted(NamedTuple):
    arriving: Keys
    judged: Keys
    # The earliest time among the new rows, and the files whose rows are about to go.
    since: float
    replaced: list[int]
    # The store's latest time.
    end: float


class Recalled(NamedTuple):
    ids: Texts
    # The rows of the tasks that the model judges, and of the other arriving ones those that new rows may repeat.
    rows: list[Table]
    # Of those tasks' earlier rows, so that many series take little memory.
    ranges: pd.DataFrame
    # The file of each row that has the store's latest time.
    last_sources: Ints

    @staticmethod
    def concatenate(parts: Sequence["Recalled"]) -> "Recalled":
        ids, rows, ranges, last_sources = zip(*parts, strict=True)
        tables = [table for some in rows for table in some]
        return Recalled(np.concatenate(ids), tables, pd.concat(ranges), np.concatenate(last_sources))


def recent_hashes(block: BlockRef, root: str, schema: Schema, wanted: Wanted) -> Keys:
    """Of the stored rows that new ones may repeat."""
    table = with_keys(_staying(read_block(block, root, schema), wanted), wanted.arriving)
    return keyed_rows(table.select_rows(table.columns[schema.roles.time or ""].values >= wanted.since), table.columns)


def judged_tasks(arrived: Table, most: int, *stored: Keys) -> Keys:
    """A random sample of each file's tasks. Those come first that have a row which is neither stored nor in an
    earlier file.
    """
    seen, samples = list(stored), [np.empty(0, dtype=np.uint64)]
    for number in np.unique(arrived.sources):
        rows = arrived.select_rows(arrived.sources == number)
        hashes = keyed_rows(rows, rows.columns)
        repeated = pd.Index(hashes).isin(np.concatenate(seen) if seen and len(rows) > most else [])
        is_repeated = count_by_task(~repeated, rows.starts) == 0
        samples.append(rows.keys[np.lexsort((rows.keys, is_repeated))[:most]])
        seen.append(hashes)
    return np.concatenate(samples)


def recalled(block: BlockRef, root: str, schema: Schema, wanted: Wanted) -> Recalled:
    if schema.roles.time:
        return _of_series(read_block(block, root, schema), schema.roles.time, schema.target, wanted)
    ids, keys = read_ids(block, root)
    # Without a time most new rows are of new tasks, and most blocks need not be read.
    needed = [read_block(block, root, schema)] if np.isin(keys, wanted.judged).any() else []
    rows = [with_keys(_staying(table, wanted), wanted.judged) for table in needed]
    return Recalled(ids, rows, pd.DataFrame(), np.empty(0, dtype=np.int64))


def _staying(table: Table, wanted: Wanted) -> Table:
    return table.select_rows(~np.isin(table.sources, wanted.replaced))


def _of_series(block: Table, time: str, target: str, wanted: Wanted) -> Recalled:
    table = with_keys(_staying(block, wanted), wanted.arriving).in_order_of(time).last_rows(_MOST_ROWS)
    kept = np.repeat(np.isin(table.keys, wanted.judged), table.sizes) | (table.columns[time].values >= wanted.since)
    ranges = ranges_of(frame_of(table, time, target)[~kept])
    last_sources = block.sources[block.columns[time].values == wanted.end].astype(np.int64)
    return Recalled(block.tasks, [table.select_rows(kept)], ranges, last_sources)
