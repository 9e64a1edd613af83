"""Sharding table files, or another store, into a store."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.cluster.shuffle import Piece, group_by_task
from lifelong_dask.data.table import Rows
from lifelong_dask.data.workers import InProcess
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.inputs import Inputs, continued
from lifelong_dask.ingestion.pieces import row_group_pieces, spool
from lifelong_dask.options import DEFAULT_BLOCK_ROWS
from lifelong_dask.phrases import listing
from lifelong_dask.readers.formats import estimated_cells
from lifelong_dask.readers.reader import DECIDING_CELLS, Chunk, file_chunks, infer_schema, schema_rows, wanted_names
from lifelong_dask.readers.sheet import TOTAL
from lifelong_dask.store.blocks import read_block
from lifelong_dask.store.draft import BlockWriter, Draft
from lifelong_dask.store.ledger import Ledger, stamp
from lifelong_dask.store.manifest import BlockRef
from lifelong_dask.store.tasks import Store, check_new_store

_BLOCKS = TypeAdapter(list[BlockRef])


@dataclass(frozen=True)
class Ingested:
    store: Store
    added: Sequence[Path] = ()
    replaced: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)


def shard(
    inputs: Inputs, root: str, earlier: Store | None, cluster: Cluster, block_rows: int = DEFAULT_BLOCK_ROWS
) -> Ingested:
    if earlier is None:
        check_new_store(root)
    if inputs.store:
        if earlier:
            raise InputError("A store can be copied to a new place, but not appended to another store.")
        return Ingested(_copy(inputs.store, root, cluster, block_rows))
    options, notes = inputs.options, list(inputs.notes)
    ledger = Ledger.of(earlier, inputs.files, options.task is None)
    notes += ledger.notes()
    if earlier and not ledger.fresh:
        schema = continued(earlier.schema, options)
        if schema.key != earlier.schema.key:
            raise InputError(f"{root} was made with another key. To change it, ingest all files anew.")
        if ledger.renamed or schema.roles != earlier.schema.roles:
            # Otherwise a later change to the file would be added beside its rows, not in their place.
            earlier = Store.commit(
                root,
                earlier,
                earlier.manifest.model_copy(update={"sources": tuple(ledger.sources.values()), "table": schema}),
            )
        return Ingested(earlier, notes=notes)

    def chunks(files: dict[int, Path], wanted: Sequence[str], log: list[str]) -> Iterator[Chunk]:
        return itertools.chain.from_iterable(
            file_chunks(path, wanted, options, log, number) for number, path in files.items()
        )

    cells = sum(map(estimated_cells, ledger.fresh.values()))
    small = cluster.fits_in_memory(cells)
    schema = continued(earlier.schema, options) if earlier else inputs.schema
    stream = chunks(ledger.fresh, schema.wanted if schema else wanted_names(options), notes)
    if schema is None:
        schema, stream = infer_schema(stream, options, inputs.name, math.inf if small else DECIDING_CELLS)
        schema = schema.model_copy(update={"catalogue": inputs.catalogue})
    with Draft(root, earlier, schema, block_rows) as draft:
        if small:
            table = Rows.concatenate([schema_rows(chunk, schema, notes) for chunk in stream]).group()
            if totals := list(filter(TOTAL.fullmatch, table.tasks)):
                notes.append(f"{listing(totals, 3)} was read as a task. If those rows are subtotals, remove them.")
            blocks = draft.writer.write(table)
        else:
            del stream
            check_visible(cluster.dask(), draft.staging)
            direct = {number: row_group_pieces(path, schema, options, number) for number, path in ledger.fresh.items()}
            for number in filter(direct.get, direct):
                check_visible(cluster.dask(), str(ledger.fresh[number].resolve()))
            streamed = chunks({n: path for n, path in ledger.fresh.items() if not direct[n]}, schema.wanted, notes)
            spooled = spool((schema_rows(chunk, schema, notes) for chunk in streamed), draft.staging, schema.kinds)
            blocks = _shuffle_into_blocks(
                [*(p for pieces in direct.values() for p in pieces or ()), *spooled], draft.writer, cluster
            )
        for number, path in ledger.fresh.items():
            if stamp(path) != ledger.sources[number].stamp:
                raise InputError(f"{path} changed while it was being read. Run the command again once it is complete.")
        workers = cluster.workers_for(earlier.cells) if earlier else InProcess()
        check_visible(workers, draft.staging)
        store = draft.commit(workers, blocks, list(ledger.sources.values()), ledger.replaced)
    added = [path for number, path in ledger.fresh.items() if number not in ledger.replaced]
    return Ingested(
        store,
        added,
        [ledger.fresh[number] for number in sorted(ledger.replaced & set(ledger.fresh))],
        list(dict.fromkeys(notes)),
    )


@dataclass(frozen=True)
class _WriteBlocks:
    writer: BlockWriter

    def __call__(self, rows: Rows) -> str:
        return _BLOCKS.dump_json(self.writer.write_rows(rows)).decode()


def _shuffle_into_blocks(pieces: Sequence[tuple[Piece, int]], writer: BlockWriter, cluster: Cluster) -> list[BlockRef]:
    if not pieces:
        return []
    partitions = -(-sum(rows for _, rows in pieces) // writer.block_rows)
    readers = [piece for piece, _ in pieces]
    answers = group_by_task(
        cluster.dask(), readers, writer.schema.kinds, partitions, _WriteBlocks(writer), writer.token
    )
    return [block for answer in answers for block in _BLOCKS.validate_json(answer)]


def _copy(source: Store, root: str, cluster: Cluster, block_rows: int) -> Store:
    workers = cluster.workers_for(source.cells)
    with Draft(root, None, source.schema, block_rows) as draft:
        check_visible(workers, source.root)
        check_visible(workers, draft.staging)
        copies = workers.map(_copy_block, source.blocks, source.root, draft.writer)
        return draft.commit(
            workers, list(itertools.chain(*copies)), source.manifest.sources, truth=source.manifest.truth
        )


def _copy_block(block: BlockRef, root: str, writer: BlockWriter) -> list[BlockRef]:
    return writer.write(read_block(block, root, writer.schema))
