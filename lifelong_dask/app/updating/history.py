"""What the checks of an update need from the store's blocks. It is picked where those lie."""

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


def recent_rows(block: Table, schema: Schema, wanted: Wanted) -> tuple[Texts, Table]:
    """The block's ids, and some rows of the tasks that arrive."""
    table = with_keys(block.select_rows(~np.isin(block.sources, wanted.replaced)), wanted.arriving)
    if not (schema.roles.time and len(table)):
        return block.tasks, with_keys(table, wanted.judged)
    table = table.in_order_of(schema.roles.time).last_rows(_MOST_ROWS)
    kept = np.repeat(np.isin(table.keys, wanted.judged), table.sizes) | among_last(table.sizes, _FEW_ROWS)
    kept |= table.columns[schema.roles.time].values >= wanted.since
    values = pd.Series(table.columns[schema.target].values).dropna()
    by_task = values.groupby(owners_of(table.sizes)[values.index])
    kept[[*by_task.idxmin(), *by_task.idxmax()]] = True
    return block.tasks, table.select_rows(kept)


def sources_at(block: Table, time: str, when: float) -> Ints:
    return block.sources[block.columns[time].values == when]
