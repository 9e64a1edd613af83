"""Rows that stand for the same observation: by a key, or by their whole content."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lifelong_dask.core.numerics.arrays import Keys, Mask
from lifelong_dask.core.numerics.hashing import mix, text_keys
from lifelong_dask.data.table import Column, Rows, Table, row_keys


def _identities(tasks: Keys, columns: Mapping[str, Column], names: Iterable[str]) -> Keys:
    return mix(row_keys({name: columns[name] for name in names})) ^ tasks


def keyed_rows(table: Table, key: Iterable[str]) -> Keys:
    """A hash of each row's task and key."""
    return _identities(np.repeat(table.keys, table.sizes), table.columns, key)


def _is_last(identities: Keys, ranks: NDArray[Any]) -> Mask:
    """Of equal ranks, the later row counts."""
    # Most tables repeat no row, and a plain sort shows that in a tenth of the time.
    if np.diff(np.sort(identities)).all():
        return np.ones(len(identities), dtype=bool)
    order = np.lexsort((ranks, identities))
    last = np.empty(len(order), dtype=bool)
    last[order] = np.append(identities[order][1:] != identities[order][:-1], True)
    return last


def last_in_each_file(rows: Rows, key: Sequence[str]) -> Rows:
    """Of rows in the order of their files."""
    if not key:
        return rows
    identities = _identities(text_keys(rows.tasks), rows.columns, key) + mix(rows.sources.astype(np.uint64))
    return rows.take(np.flatnonzero(_is_last(identities, rows.sources)))


def latest_rows(table: Table, key: Sequence[str]) -> Table:
    """Of the rows of a task with the same key, the one from the latest file."""
    if not key:
        return table
    return table.select_rows(_is_last(keyed_rows(table, key), table.sources))


def overlaps(table: Table) -> tuple[tuple[int, int, int, int], ...]:
    """See `BlockRef.overlaps`."""
    if table.sources.min() == table.sources.max():
        return ((int(table.sources[0]), table.rows, 0, 0),)
    identities = _identities(np.repeat(table.keys, table.sizes), table.columns, table.columns)
    first_anywhere = _is_last(identities, -table.sources)
    first_in_file = _is_last(identities + mix(table.sources.astype(np.uint64)), table.sources)
    masks = (np.ones(table.rows), first_in_file & ~first_anywhere, ~first_in_file)
    counts = np.column_stack([np.bincount(table.sources, mask) for mask in masks]).astype(np.int64)
    return tuple((file, rows, known, repeated) for file, (rows, known, repeated) in enumerate(counts.tolist()) if rows)
