"""What the checks of an update need from the store's blocks. It is picked where those lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Ints, Keys, Texts
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.faults import frame_of, ranges_of
from lifelong_dask.io.store.draft import with_keys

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
    rows: Table
    # Of those tasks' earlier rows, so that many series take little memory.
    ranges: pd.DataFrame
    # The file of each row that has the store's latest time.
    last_sources: Ints

    @staticmethod
    def concatenate(parts: Sequence["Recalled"]) -> "Recalled":
        ids, rows, ranges, last_sources = zip(*parts, strict=True)
        return Recalled(np.concatenate(ids), Table.concatenate(rows), pd.concat(ranges), np.concatenate(last_sources))


def recalled(block: Table, schema: Schema, wanted: Wanted) -> Recalled:
    table = with_keys(block.select_rows(~np.isin(block.sources, wanted.replaced)), wanted.arriving)
    if not (time := schema.roles.time):
        return Recalled(block.tasks, with_keys(table, wanted.judged), pd.DataFrame(), np.empty(0, dtype=np.int64))
    table = table.in_order_of(time).last_rows(_MOST_ROWS)
    kept = np.repeat(np.isin(table.keys, wanted.judged), table.sizes) | (table.columns[time].values >= wanted.since)
    ranges = ranges_of(frame_of(table, time, schema.target)[~kept])
    last_sources = block.sources[block.columns[time].values == wanted.end].astype(np.int64)
    return Recalled(block.tasks, table.select_rows(kept), ranges, last_sources)
