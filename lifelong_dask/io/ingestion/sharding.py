"""Sharding table files, or another store, into a store."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import DEFAULT_BLOCK_ROWS
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import last_in_each_file, latest_rows, overlaps
from lifelong_dask.data.encoding.spelling import id_notes
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Rows, Table
from lifelong_dask.data.workers import InProcess, Workers
from lifelong_dask.io.cluster.connection import Cluster, check_visible, readers_of
from lifelong_dask.io.cluster.shuffle import Piece, group_by_task
from lifelong_dask.io.ingestion.inputs import Inputs, continued
from lifelong_dask.io.ingestion.pieces import row_group_pieces
from lifelong_dask.io.ingestion.spooling import Spooler
from lifelong_dask.io.readers.formats import estimated_cells
from lifelong_dask.io.readers.reader import DECIDING_CELLS, Chunk, file_chunks, infer_schema, schema_rows, wanted_names
from lifelong_dask.io.readers.sheet import TOTAL
from lifelong_dask.io.store.blocks import read_all_rows
from lifelong_dask.io.store.draft import NO_ROWS, BlockWriter, Draft, settled
from lifelong_dask.io.store.ledger import Ledger
from lifelong_dask.io.store.manifest import Aside, BlockRef, SourceFile
from lifelong_dask.io.store.tasks import Store, check_new_store

# A shuffle loses the order of a file's rows, which decides between equal keys. This column carries it.
_ORDER = "\0order"
_BLOCKS = TypeAdapter(list[BlockRef])
# From the new rows to those that may join the store, and all that is then set aside.
Intake = Callable[[Table, Ledger, BlockWriter], tuple[Table, tuple[Aside, ...]]]


@dataclass(frozen=True)
class Ingested:
    store: Store
    added: Sequence[Path] = ()
    replaced: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Loaded:
    """Rows that stay in memory, with what a store would know of them."""

    schema: Schema
    table: Table
    sources: tuple[SourceFile, ...] = ()

    @cached_property
    def summary(self) -> Summary:
        return Summary.of(self.table, self.schema.target)

    @property
    def cells(self) -> int:
        return self.table.rows * len(self.schema.kinds)

    @property
    def fingerprint(self) -> str:
        return f"{self.table.fingerprint():016x}"

    def tables(self) -> Iterator[Table]:
        yield self.table

    def map(self, workers: Workers, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self.table, *arguments)]

    def stored(self, cluster: Cluster) -> Store:
        """In a temporary store that the workers can see, with a block for each."""
        block_rows = min(DEFAULT_BLOCK_ROWS, -(-self.table.rows // cluster.dask().threads))
        with Draft(f"{cluster.scratch()}/tasks.zarr", None, self.schema, block_rows) as draft:
            return draft.commit(InProcess(), draft.writer.write(self.table), self.sources)


def staged(inputs: Inputs, cluster: Cluster) -> tuple[Store | Loaded, list[str]]:
    """For one command, with notes. Only tables that need the workers pass through a temporary store."""
    if inputs.store:
        return inputs.store, []
    if cluster.needs_workers(sum(map(estimated_cells, inputs.files))):
        result = shard(inputs, f"{cluster.scratch()}/tasks.zarr", None, cluster)
        return result.store, result.notes
    ledger = Ledger.of(None, inputs.files, inputs.options.task is None)
    notes = [*inputs.notes, *ledger.notes()]
    schema, chunks = _chunks(inputs, ledger.fresh, inputs.schema, notes, math.inf)
    if not len(table := _grouped((schema_rows(chunk, schema, notes) for chunk in chunks), schema, notes)):
        raise InputError(NO_ROWS)
    ledger.check_unchanged(inputs.stamps)
    notes += _overlap_notes(() if schema.key else overlaps(table), ledger.fresh)
    loaded = Loaded(schema, latest_rows(table, schema.key), tuple(ledger.sources.values()))
    settled(schema, loaded.summary.columns[schema.target], None)
    return loaded, list(dict.fromkeys(notes))


def _chunks(
    inputs: Inputs, files: Mapping[int, Path], schema: Schema | None, notes: list[str], deciding: float
) -> tuple[Schema, Iterator[Chunk]]:
    wanted = schema.wanted if schema else wanted_names(inputs.options)
    by_file = (file_chunks(path, wanted, inputs.options, notes, number) for number, path in files.items())
    chunks: Iterator[Chunk] = itertools.chain.from_iterable(by_file)
    if schema is None:
        schema, chunks = infer_schema(chunks, inputs.options, inputs.name, deciding)
        schema = schema.model_copy(update={"catalogue": inputs.catalogue})
    return schema, chunks


def _typed(schema: Schema, chunk: Chunk, place: int, notes: list[str]) -> Rows:
    return schema_rows(chunk, schema, notes)


def _grouped(parts: Iterable[Rows], schema: Schema, notes: list[str]) -> Table:
    table = last_in_each_file(Rows.concatenate(list(parts)), schema.key).group()
    if totals := list(filter(TOTAL.fullmatch, table.tasks)):
        notes.append(f"{listing(totals, 3)} was read as a task. If those rows are subtotals, remove them.")
    notes += id_notes(table.tasks)
    return table


def shard(
    inputs: Inputs,
    root: str,
    earlier: Store | None,
    cluster: Cluster,
    block_rows: int = DEFAULT_BLOCK_ROWS,
    intake: Intake | None = None,
) -> Ingested:
    """An `intake` judges the new rows before they join the store, if they fit in memory."""
    if earlier is None:
        check_new_store(root)
    if inputs.store:
        if earlier:
            raise InputError("A store can be copied to a new place, but not appended to another store.")
        return Ingested(_copy(inputs.store, root, cluster, block_rows))
    options, notes = inputs.options, list(inputs.notes)
    readers = readers_of(inputs.files, cluster)
    ledger = Ledger.of(earlier, inputs.files, options.task is None, inputs.inbox, inputs.named, readers)
    notes += ledger.notes()
    inbox = inputs.inbox or (earlier.manifest.inbox if earlier else None)
    if earlier and continued(earlier.schema, options).key != earlier.schema.key:
        raise InputError(f"{root} was made with another key. To change it, ingest all files anew.")
    if earlier and not ledger.fresh:
        kept = continued(earlier.schema, options)
        # A new name must be recorded, or a later change to the file would be added beside its rows.
        if ledger.renamed or ledger.replaced or kept.roles != earlier.schema.roles:
            with Draft(root, earlier, kept, block_rows) as draft:
                workers = cluster.workers_for(earlier.cells)
                earlier = draft.commit(workers, [], list(ledger.sources.values()), ledger.replaced, inbox=inbox)
        return Ingested(earlier, notes=notes)
    parsed = {number: inputs.parsed[str(path)] for number, path in ledger.fresh.items() if str(path) in inputs.parsed}
    waiting = [piece for number, each in parsed.items() for piece in each.numbered(number)]
    unread = {number: path for number, path in ledger.fresh.items() if number not in parsed}
    notes += [note for each in parsed.values() for note in each.notes]
    small = cluster.fits_in_memory(sum(map(estimated_cells, ledger.fresh.values())))
    known = continued(earlier.schema, options) if earlier else inputs.schema
    # Large files are read again from their start, and give their notes then.
    schema, stream = _chunks(inputs, unread, known, notes if small else [], math.inf if small else DECIDING_CELLS)
    further: dict[str, Any] = {"inbox": inbox}
    if inputs.prior and not earlier:
        further["priors"] = ((root, inputs.prior),)
    with Draft(root, earlier, schema, block_rows) as draft:
        if small:
            parts = (schema_rows(chunk, schema, notes) for chunk in stream)
            table = _grouped(itertools.chain((piece() for piece, _ in waiting), parts), schema, notes)
            if intake:
                table, further["aside"] = intake(draft.writer.remembered(table), ledger, draft.writer)
            with step("writing blocks"):
                blocks = draft.writer.write(table)
        else:
            del stream
            check_visible(cluster.dask(), draft.staging)
            direct = {
                number: None if isinstance(readers, InProcess) else row_group_pieces(path, schema, options, number)
                for number, path in unread.items()
            }
            others = {number: path for number, path in unread.items() if not direct[number]}
            spooler = Spooler(schema.wanted, schema.kinds, options, draft.staging, partial(_typed, schema))
            spooled = spooler.pieces(spooler.parts(others, readers), readers, notes)
            blocks = _shuffle_into_blocks(
                [*waiting, *(p for pieces in direct.values() for p in pieces or ()), *spooled], draft.writer, cluster
            )
        ledger.check_unchanged(inputs.stamps)
        workers = cluster.workers_for(earlier.cells) if earlier else InProcess()
        check_visible(workers, draft.staging)
        store = draft.commit(workers, blocks, list(ledger.sources.values()), ledger.replaced, **further)
    if inputs.inbox:
        store = keyed_by_period(store, cluster, block_rows)
    notes += _overlap_notes((each for block in store.blocks for each in block.overlaps), ledger.fresh)
    added = [path for path in ledger.fresh.values() if path not in ledger.changed]
    return Ingested(store, added, ledger.changed, list(dict.fromkeys(notes)))


def keyed_by_period(store: Store, cluster: Cluster, block_rows: int) -> Store:
    """With a time, a series and a period name a row, unless a file has had several for one."""
    schema, workers = store.schema, cluster.workers_for(store.cells)
    if schema.key or not schema.roles.time or schema.roles.aggregate:
        return store
    # Most stores that have such rows show it in their first block.
    if any(
        any(workers.map(_repeats_a_time, blocks, store.root, schema)) for blocks in (store.blocks[:1], store.blocks[1:])
    ):
        return store
    with Draft(store.root, store, schema.model_copy(update={"key": (schema.roles.time,)}), block_rows) as draft:
        return draft.rewrite_all(workers)


def _repeats_a_time(block: BlockRef, root: str, schema: Schema) -> bool:
    table = read_all_rows(block, root, schema)
    return len(last_in_each_file(Rows.of_table(table), [schema.roles.time or ""])) < table.rows


@dataclass(frozen=True)
class _WriteBlocks:
    writer: BlockWriter

    def __call__(self, rows: Rows) -> str:
        if _ORDER in rows.columns:
            rows = rows.take(np.argsort(rows.columns.pop(_ORDER).values))
        return _BLOCKS.dump_json(self.writer.write_rows(rows)).decode()


@dataclass(frozen=True)
class _Numbered:
    piece: Piece
    number: int

    def __call__(self) -> Rows:
        rows = self.piece()
        order = Column("number", self.number * 2.0**32 + np.arange(len(rows)))
        return replace(rows, columns=rows.columns | {_ORDER: order})


def _overlap_notes(found: Iterable[tuple[int, ...]], fresh: Mapping[int, Path]) -> Iterator[str]:
    counts = {number: np.zeros(3, dtype=np.int64) for number in fresh}
    for number, *of_block in found:
        if number in counts:
            counts[number] += of_block
    for number, totals in counts.items():
        rows, known, repeated = totals.tolist()
        # In a table with few distinct rows, equal ones are ordinary, and a file then repeats its own too.
        if known >= max(3, rows / 20, 3 * repeated):
            yield (
                f"{fresh[number]} repeats {known:,} of its {plural(rows, 'row')} from earlier files, and they count "
                "twice. If exports overlap, ingest anew with --key, which keeps each row once."
            )


def _shuffle_into_blocks(pieces: Sequence[tuple[Piece, int]], writer: BlockWriter, cluster: Cluster) -> list[BlockRef]:
    if not pieces:
        return []
    partitions = -(-sum(rows for _, rows in pieces) // writer.block_rows)
    readers = [piece for piece, _ in pieces]
    kinds = dict(writer.schema.kinds)
    if writer.schema.key:
        readers = [_Numbered(piece, number) for number, piece in enumerate(readers)]
        kinds[_ORDER] = "number"
    answers = group_by_task(cluster.dask(), readers, kinds, partitions, _WriteBlocks(writer), writer.token)
    return [block for answer in answers for block in _BLOCKS.validate_json(answer)]


def _copy(source: Store, root: str, cluster: Cluster, block_rows: int) -> Store:
    workers = cluster.workers_for(source.cells)
    with Draft(root, None, source.schema, block_rows) as draft:
        check_visible(workers, source.root)
        check_visible(workers, draft.staging)
        copies = workers.map(_copy_block, source.blocks, source.root, draft.writer)
        manifest = source.manifest
        aside = [
            item.model_copy(
                update={
                    "blocks": tuple(
                        copy for block in item.blocks for copy in _copy_block(block, source.root, draft.writer)
                    )
                }
            )
            for item in manifest.aside
        ]
        further: dict[str, Any] = {"truth": manifest.truth, "forgotten_tasks": manifest.forgotten_tasks, "aside": aside}
        return draft.commit(workers, list(itertools.chain(*copies)), manifest.sources, **further)


def _copy_block(block: BlockRef, root: str, writer: BlockWriter) -> list[BlockRef]:
    return writer.write(read_all_rows(block, root, writer.schema))
