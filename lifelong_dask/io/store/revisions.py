"""A file speaks for the periods that it covers: how its new version meets the rows of its earlier ones."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Mask, count_by_task, owners_of
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.table import Table
from lifelong_dask.io.store.manifest import SourceFile

# A series that a new version lacks was a slip of its id, if it has at most so many rows.
_MOST_SLIPS = 2


def earlier_versions(sources: Collection[SourceFile], numbers: Iterable[int]) -> dict[SourceFile, list[int]]:
    """Of those of the numbered files that have any."""
    wanted = set(numbers)
    return {
        file: [other.number for other in sources if other.first_version == file.lineage and other.number < file.number]
        for file in sources
        if file.number in wanted and file.lineage is not None
    }


def revised(table: Table, schema: Schema, versions: Mapping[SourceFile, list[int]], forgotten: bool = False) -> Table:
    """`table` has the rows of all versions. With a key, a row that has not changed keeps its place in the order of
    arrival, so that it does not undo a correction from another file.
    """
    for file, earlier in versions.items():
        if not (len(table) and file.span):
            continue
        time, owners = table.columns[schema.roles.time or ""].values, owners_of(table.sizes)
        new, old = table.sources == file.number, np.isin(table.sources, earlier)
        inside = old & (time >= file.span[0]) & (time <= file.span[1])
        own = pd.Series(np.where(new, time, np.nan)).groupby(owners)
        gone = old & (time >= own.transform("min").to_numpy()) & (time <= own.transform("max").to_numpy())
        slips = (count_by_task(inside, table.starts) == table.sizes) & (table.sizes <= _MOST_SLIPS)
        gone = inside if forgotten else gone | slips[owners]
        if schema.key and not forgotten:
            gone = _but_unchanged(table, gone, new)
        table = table.select_rows(~gone)
    return table


def _but_unchanged(table: Table, gone: Mask, new: Mask) -> Mask:
    contents = keyed_rows(table, table.columns)
    return (gone & ~np.isin(contents, contents[new])) | (new & np.isin(contents, contents[gone]))
