"""What the checks of an update need from the store's blocks. It is picked where those lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Ints, Keys, Texts, among_last, owners_of
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Table
from lifelong_dask.io.store.draft import with_keys

# A task that the model judges shows so many rows, and any other so many and its extremes.
_MOST_ROWS, _FEW_ROWS = 2_000, 6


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
    # Some rows of the tasks that arrive.
    rows: Table
    # The file of each row that has the store's latest time.
    last_sources: Ints

    @staticmethod
    def concatenate(parts: Sequence["Recalled"]) -> "Recalled":
        ids, rows, last_sources = zip(*parts, strict=True)
        return Recalled(np.concatenate(ids), Table.concatenate(rows), np.concatenate(last_sources))


def recalled(block: Table, schema: Schema, wanted: Wanted) -> Recalled:
    time = schema.roles.time
    last_sources = block.sources[block.columns[time].values == wanted.end] if time else block.sources[:0]
    return Recalled(block.tasks, _recent_rows(block, schema, wanted), last_sources.astype(np.int64))


def _recent_rows(block: Table, schema: Schema, wanted: Wanted) -> Table:
    table = with_keys(block.select_rows(~np.isin(block.sources, wanted.replaced)), wanted.arriving)
    if not (schema.roles.time and len(table)):
        return with_keys(table, wanted.judged)
    table = table.in_order_of(schema.roles.time).last_rows(_MOST_ROWS)
    kept = np.repeat(np.isin(table.keys, wanted.judged), table.sizes) | among_last(table.sizes, _FEW_ROWS)
    kept |= table.columns[schema.roles.time].values >= wanted.since
    values = pd.Series(table.columns[schema.target].values).dropna()
    by_task = values.groupby(owners_of(table.sizes)[values.index])
    kept[[*by_task.idxmin(), *by_task.idxmax()]] = True
    return table.select_rows(kept)
