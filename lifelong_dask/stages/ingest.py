"""Sharding tables, other stores and synthetic environments into a store."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.cluster.shuffle import Piece, group_by_task
from lifelong_dask.cluster.workers import InProcess
from lifelong_dask.core.limits import MAX_FEATURES, MAX_TASK_ROWS
from lifelong_dask.core.schema import Schema
from lifelong_dask.datasets.formats import estimated_cells
from lifelong_dask.datasets.reader import (
    DECIDING_CELLS,
    Chunk,
    Rows,
    file_chunks,
    infer_schema,
    schema_rows,
    wanted_names,
)
from lifelong_dask.datasets.sheet import TOTAL
from lifelong_dask.datasets.synthetic import Environment
from lifelong_dask.errors import InputError
from lifelong_dask.phrases import listing
from lifelong_dask.settings import IngestSettings, SynthSettings
from lifelong_dask.stages.describe import store_info
from lifelong_dask.stages.inputs import Inputs, Ledger, continued, locate, stamp
from lifelong_dask.stages.pieces import row_group_pieces, spool
from lifelong_dask.stages.writing import BlockWriter, Draft
from lifelong_dask.store.blocks import BlockRef, read_block
from lifelong_dask.store.files import absolute, check_output, replacing
from lifelong_dask.store.tasks import Store, check_new_store

_BLOCKS = TypeAdapter(list[BlockRef])
DEFAULT_BLOCK_ROWS = IngestSettings.model_fields["block_rows"].default


@dataclass(frozen=True)
class Ingested:
    store: Store
    added: Sequence[Path] = ()
    replaced: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)


def ingest(settings: IngestSettings) -> dict[str, Any]:
    root = absolute(settings.out)
    earlier = Store.latest(root)
    if earlier and not settings.append:
        raise InputError(f"{settings.out} is a store already. Add to it with --append, or choose another place.")
    with Cluster(settings) as cluster:
        result = shard(locate(settings.source, settings, earlier), root, earlier, cluster, settings.block_rows)
    return store_info(result.store) | {"notes": result.notes}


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
        if ledger.renamed:
            # Otherwise a later change to the file would be added beside its rows, not in their place.
            earlier = Store.commit(
                root, earlier, earlier.manifest.model_copy(update={"sources": tuple(ledger.sources.values())})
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


def synth(settings: SynthSettings) -> dict[str, Any]:
    if settings.dim > MAX_FEATURES or settings.rows > MAX_TASK_ROWS:
        raise InputError(f"The limits are {MAX_FEATURES:,} features and {MAX_TASK_ROWS:,} rows a task.")
    environment = Environment(**settings.model_dump(include=set(Environment.model_fields)))
    schema, rows = environment.table_schema, settings.tasks * settings.rows
    if settings.out.lower().endswith(".parquet"):
        _write_parquet(environment, schema, settings.out)
        return {"path": settings.out, "tasks": settings.tasks, "rows": rows, "truth": environment.truth()}
    root = absolute(settings.out)
    if Store.latest(root):
        raise InputError(f"{settings.out} is a store already. Choose another place.")
    check_new_store(root)
    with Cluster(settings) as cluster, Draft(root, None, schema, settings.block_rows) as draft:
        workers, step = (
            cluster.workers_for(rows * len(schema.kinds)),
            max(1, draft.writer.block_rows // settings.rows),
        )
        check_visible(workers, draft.staging)
        spans = [(first, min(first + step, settings.tasks)) for first in range(0, settings.tasks, step)]
        blocks = workers.map(_synthesise, spans, environment, draft.writer)
        return store_info(draft.commit(workers, list(itertools.chain(*blocks)), truth=environment.truth()))


def _synthesise(span: tuple[int, int], environment: Environment, writer: BlockWriter) -> list[BlockRef]:
    return writer.write_rows(environment.table(*span))


def _write_parquet(environment: Environment, schema: Schema, location: str) -> None:
    if "://" in location:
        raise InputError("A Parquet file is written to a local path; only a store can be a URL.")
    check_output(location)
    layout = pa.schema([("task", pa.string()), *((name, pa.float64()) for name in schema.kinds)])
    with replacing(Path(location)) as draft, pq.ParquetWriter(draft, layout, use_dictionary=False) as file:
        for rows in environment.shuffled(3_000_000 // len(layout)):
            file.write_table(
                pa.table([rows.tasks, *(column.values for column in rows.columns.values())], schema=layout)
            )
