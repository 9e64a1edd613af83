"""The support and query files of `predict`, as one stream of typed rows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import QueryOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Column, Rows
from lifelong_dask.data.workers import Workers
from lifelong_dask.io.cluster.shuffle import Kinds, Piece
from lifelong_dask.io.ingestion.pieces import spool
from lifelong_dask.io.ingestion.spooling import PART_ROWS, Part, Spooler
from lifelong_dask.io.readers.formats import FilePart, estimated_cells
from lifelong_dask.io.readers.parsing import trimmed
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.readers.reader import Chunk, file_chunks, part_chunks, table_files
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.manifest import BlockRef
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.totals import total_keys

# Support and query rows travel together. This column holds a query row's place, and NaN for a support row.
QUERY_ROW = "\0place"
# With totals: which one a query row belongs to.
TOTAL = "\0total"


class QueryFiles:
    """The support and query files as one stream of typed rows."""

    def __init__(
        self, model: Model, settings: QueryOptions, added: tuple[str, ...], total_by: Sequence[str] | None
    ) -> None:
        self._total_by = total_by
        self._model = model.without_tasks()
        self._settings = settings
        self._task = settings.task or model.form.task_column
        self._target = model.encoding.target
        self.notes: list[str] = []
        self._features: Kinds = model.encoding.kinds
        self._weight = model.encoding.recipe.roles.weight
        self._answers: Kinds = {
            name: kind for name, kind in model.encoding.labelled_kinds.items() if name not in self._features
        } | ({self._weight: "number"} if self._weight else {})
        self.kinds: Kinds = self._features | self._answers | model.leading | {QUERY_ROW: "number"}
        self.kinds |= {} if total_by is None else {TOTAL: "text"}
        self._queries = table_files([settings.query], self.notes)
        self.store = Store.latest(settings.support) if settings.support else None
        self._files = table_files([settings.support], self.notes) if settings.support and not self.store else []
        self.cells = sum(map(estimated_cells, [*self._queries, *self._files])) + (self.store.cells if self.store else 0)
        self._in_folder = bool(self._files) and path_of(settings.support or "").is_dir()
        first = next(self._chunks(self._queries[0], labelled=False))
        self._header, self._query_lacks_task = first.sheet.names, self._task_of(first) is None
        if taken := [name for name in added if name in self._header and total_by is None]:
            raise InputError(f"{settings.query} has a column {taken[0]!r} already, which the output adds. Rename it.")
        # As they are read. Each query row's place is in one of them.
        self.parts = [Part(FilePart.whole(path), number, number, {}) for number, path in enumerate(self._queries)]

    def _wanted(self, labelled: bool) -> list[str]:
        names = [name for name in self.kinds if labelled or name != self._target.name]
        return [self._task, *names, *(self._total_by or ())]

    def _chunks(self, path: Path, labelled: bool = True) -> Iterator[Chunk]:
        return file_chunks(path, self._wanted(labelled), self._settings, self.notes)

    def query_chunks(self, part: Part) -> Iterator[tuple[int, Chunk]]:
        """Each with the place of its first row."""
        place = part.number * PART_ROWS
        for chunk in part_chunks(part.file, self._wanted(labelled=False), self._settings, self.notes, part.source, {}):
            yield place, chunk
            place += len(chunk.sheet)

    def _task_of(self, chunk: Chunk) -> str | None:
        return self._task if self._settings.task or chunk.sheet.task_columns(self._task) else None

    def pieces(self, folder: str, readers: Workers) -> list[tuple[Piece, int]]:
        """For workers, with their numbers of rows. Files are spooled to the folder, and a store is read where it is."""
        if self._one_task:
            return list(spool(self.rows(), folder, self.kinds))
        support, query = (
            Spooler(self._wanted(name == "support"), self.kinds, self._settings, f"{folder}/{name}", rows_of)
            for name, rows_of in (("support", self._support_rows), ("query", self._query_rows))
        )
        self.parts = query.parts(dict(enumerate(self._queries)), readers)
        of_support = support.pieces(support.parts(dict(enumerate(self._files)), readers), readers, self.notes)
        return [*self._blocks(), *of_support, *query.pieces(self.parts, readers, self.notes)]

    @property
    def files(self) -> list[Path]:
        return [*self._queries, *self._files]

    def rows(self) -> Iterator[Rows]:
        """A file without the task column is about one task, so the other file may name no more than one."""
        anonymous, names = False, set[str]()
        queries = (self._query_rows(chunk, place) for part in self.parts for place, chunk in self.query_chunks(part))
        for rows in itertools.chain(self._support(), queries):
            if len(rows) and rows.tasks[0].as_py() == "":
                anonymous = True
            elif len(names) < 2:
                names.update(pc.unique(rows.tasks)[:2].to_pylist())
            if anonymous and len(names) > 1:
                raise InputError(
                    f"One file has no column {self._task!r}, but the other has several tasks "
                    f"({listing(sorted(names), 2)}). "
                    "Add the column, or name it with --task."
                )
            yield replace(rows, tasks=pc.utf8_slice_codeunits(rows.tasks, 0, 0)) if self._one_task else rows
        if anonymous and not names:
            self.notes.append(
                f"There is no column {self._task!r}, so all rows count as one task. --task names another column."
            )

    @cached_property
    def _one_task(self) -> bool:
        if self._model.form.only_task:
            return False
        if self._query_lacks_task:
            return True
        return (
            len(self._files) == 1 and not self._in_folder and self._task_of(next(self._chunks(self._files[0]))) is None
        )

    def _blocks(self) -> list[tuple[Piece, int]]:
        if (store := self.store) is None:
            return []
        if unfit := store.schema.unfit(self._model.encoding.labelled_kinds):
            raise InputError(
                f"The store {store.root} lacks the prior's columns {listing(unfit)}, or has other types for them."
            )
        leading = self._model.leading_among(lambda name: store.schema.kinds.get(name) == "number", self.notes)
        wanted = [name for name in self.kinds if name in leading or name not in self._model.leading]
        read = partial(_stored_support, self._model.without_tasks(), self.kinds, wanted, store.root, store.schema)
        return [(partial(read, block), block.rows) for block in store.blocks]

    def _support(self) -> Iterator[Rows]:
        yield from (read() for read, _ in self._blocks())
        yield from (self._support_rows(chunk) for path in self._files for chunk in self._chunks(path))

    def _support_rows(self, chunk: Chunk, *_: object) -> Rows:
        kinds = self._model.encoding.labelled_kinds | self._model.leading_among(chunk.sheet.has, self.notes)
        weighted = self._weight and chunk.sheet.has(self._weight)
        # In a folder, a file without the task column is the task of its name.
        rows = chunk.rows(
            self._task_of(chunk), kinds | self._answers if weighted else kinds, None if self._in_folder else ""
        )
        return _placed(self._model, self.kinds, rows, np.nan, chunk.sheet.where)

    def _query_rows(self, chunk: Chunk, place: int, *_: object) -> Rows:
        if chunk.sheet.names != self._header:
            raise InputError(f"{chunk.sheet.file} has other columns than the query's first file.")
        rows = chunk.rows(self._task_of(chunk), self._features, "")
        if self._total_by is not None:
            cells = [trimmed(chunk.sheet.column(name).text()) for name in self._total_by]
            rows.columns[TOTAL] = total_keys(cells, len(rows))
        return _placed(self._model, self.kinds, rows, place + np.arange(len(rows)), chunk.sheet.where)


def _stored_support(model: Model, kinds: Kinds, wanted: list[str], root: str, schema: Schema, block: BlockRef) -> Rows:
    rows = Rows.of_table(read_block(block, root, schema))
    rows = replace(rows, columns={name: rows.columns[name] for name in wanted if name in rows.columns})
    return _placed(model, kinds, rows, np.nan, lambda name, _: f"{root}, column {name!r}")


def _placed(model: Model, kinds: Kinds, rows: Rows, indices: Any, where: Callable[[str, int], str]) -> Rows:
    """Checked, and with all columns: a query row has no target, and a row without a weight counts once."""
    count = len(rows)
    columns = {name: Column.blank(kind, count) for name, kind in kinds.items() if name not in rows.columns}
    columns[QUERY_ROW] = Column("number", np.zeros(count) + indices)
    if weight := model.encoding.recipe.roles.weight:
        columns[weight] = Column("number", np.ones(count))
    columns |= model.encoding.checked(rows.columns, where)
    return replace(rows, columns={name: columns[name] for name in kinds})
