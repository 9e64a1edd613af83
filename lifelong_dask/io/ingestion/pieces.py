"""Cutting large inputs into pieces that workers can read on their own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Rows
from lifelong_dask.io.cluster.shuffle import Kinds, Piece, Spooled
from lifelong_dask.io.readers.folders import Partition, partition_values
from lifelong_dask.io.readers.formats import format_of, parquet_metadata, parquet_sheets, with_partition
from lifelong_dask.io.readers.reader import Chunk

_PIECE_CELLS = 4_000_000
# However narrow a row is, it takes some hundred bytes on its way into the shuffle.
_PIECE_ROWS = 300_000
# A row group is read whole by one worker only up to this size.
_LARGEST_GROUP_CELLS = 16_000_000


@dataclass(frozen=True)
class RowGroups:
    """Some rows of consecutive row groups of a Parquet file."""

    path: str
    schema: Schema
    options: FormatOptions
    source: int
    partition: Partition
    groups: tuple[int, ...]
    first: int
    stop: int

    def __call__(self) -> Rows:
        sheets = parquet_sheets(self.path, self.groups, self.first, self.stop)
        chunks = (Chunk(with_partition(sheet, self.partition), self.options, self.source) for sheet in sheets)
        return Rows.concatenate([chunk.rows_for(self.schema) for chunk in chunks])


class Parsed(NamedTuple):
    """A file that has been read, and whose rows wait in memory or in a folder."""

    # With their numbers of rows.
    pieces: list[tuple[Piece, int]]
    notes: list[str]

    def numbered(self, source: int) -> list[tuple[Piece, int]]:
        """With the number that the file has got since."""
        return [(partial(_of_source, piece, source), rows) for piece, rows in self.pieces]


def _of_source(piece: Piece, source: int) -> Rows:
    return replace(rows := piece(), sources=np.full(len(rows), source, dtype=np.int32))


def row_group_pieces(path: Path, schema: Schema, options: FormatOptions, source: int) -> list[tuple[Piece, int]] | None:
    """The pieces of a Parquet file with their numbers of rows, or None if the file must be streamed."""
    if format_of(path) != "parquet" or options.drop_rows_without_task or schema.wide:
        return None
    metadata = parquet_metadata(path)
    sizes = np.array([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
    if not sizes.sum() or sizes.max() * metadata.num_columns > _LARGEST_GROUP_CELLS:
        return None
    most = _piece_rows(metadata.num_columns)
    piece = partial(RowGroups, str(path.absolute()), schema, options, source, partition_values(path))
    pieces: list[tuple[Piece, int]] = []
    owners = (np.cumsum(sizes) - sizes) // most
    for run in (np.flatnonzero(owners == owner) for owner in np.unique(owners[sizes > 0])):
        rows = int(sizes[run].sum())
        step = -(-rows // max(round(rows / most), 1))
        pieces += [
            (piece(tuple(run.tolist()), first, first + step), min(step, rows - first)) for first in range(0, rows, step)
        ]
    return pieces


def _piece_rows(columns: int) -> int:
    return max(min(_PIECE_CELLS // columns, _PIECE_ROWS), 1)


def spool(parts: Iterable[Rows], folder: str, kinds: Kinds) -> Iterator[tuple[Piece, int]]:
    for number, batch in enumerate(_batches(parts, _piece_rows(len(kinds)))):
        rows = Rows.concatenate(batch)
        yield Spooled.write(rows, f"{folder}/{number}.parquet", kinds), len(rows)


def _batches(parts: Iterable[Rows], size: int) -> Iterator[Sequence[Rows]]:
    batch, held = [], 0
    for rows in parts:
        batch.append(rows)
        if (held := held + len(rows)) >= size // 2:
            yield batch
            batch, held = [], 0
    if held:
        yield batch
