"""`lifelong synth`: write a synthetic environment whose prior is known."""

import itertools
from pathlib import Path
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.app.commands._descriptions import StoreInfo, store_info, store_view, truth_view
from lifelong_dask.app.commands.options import SynthOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_FEATURES, MAX_TASK_ROWS
from lifelong_dask.core.phrases import plural
from lifelong_dask.io.catalogue.synthetic import Environment
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.readers.formats import format_by_name
from lifelong_dask.io.store.draft import BlockWriter, Draft
from lifelong_dask.io.store.files import absolute, check_output, replacing
from lifelong_dask.io.store.manifest import BlockRef
from lifelong_dask.io.store.tasks import Store, check_new_store


class ParquetInfo(TypedDict):
    path: str
    tasks: int
    rows: int
    truth: dict[str, Any]


def execute(settings: SynthOptions) -> StoreInfo | ParquetInfo:
    if settings.dim > MAX_FEATURES or settings.rows > MAX_TASK_ROWS:
        raise InputError(f"The limits are {MAX_FEATURES:,} features and {MAX_TASK_ROWS:,} rows a task.")
    environment = Environment(**settings.model_dump(include=set(Environment.model_fields)))
    schema, rows = environment.table_schema, settings.tasks * settings.rows
    if settings.out.lower().endswith(".parquet"):
        _write_parquet(environment, settings.out)
        return {"path": settings.out, "tasks": settings.tasks, "rows": rows, "truth": environment.truth()}
    if format_by_name(Path(settings.out)):
        raise InputError(
            f"synth writes a .parquet file or a store, which is a folder, and cannot write {settings.out}."
        )
    root = absolute(settings.out)
    if Store.latest(root):
        raise InputError(f"{settings.out} is a store already. Choose another place.")
    check_new_store(root)
    with Cluster(settings) as cluster, Draft(root, None, schema, settings.block_rows) as draft:
        workers = cluster.workers_for(rows * len(schema.kinds))
        step = max(1, draft.writer.block_rows // settings.rows)
        check_visible(workers, draft.staging)
        spans = [(first, min(first + step, settings.tasks)) for first in range(0, settings.tasks, step)]
        blocks = workers.map(_synthesise, spans, environment, draft.writer)
        return store_info(draft.commit(workers, list(itertools.chain(*blocks)), truth=environment.truth()))


def _synthesise(span: tuple[int, int], environment: Environment, writer: BlockWriter) -> list[BlockRef]:
    return writer.write_rows(environment.table(*span))


def _write_parquet(environment: Environment, location: str) -> None:
    if "://" in location:
        raise InputError("A Parquet file is written to a local path; only a store can be a URL.")
    check_output(location)
    layout = pa.schema([("task", pa.string()), *((name, pa.float64()) for name in environment.table_schema.kinds)])
    with replacing(location) as draft, pq.ParquetWriter(draft, layout, use_dictionary=False) as file:
        for rows in environment.shuffled(3_000_000 // len(layout)):
            file.write_table(
                pa.table([rows.tasks, *(column.values for column in rows.columns.values())], schema=layout)
            )


def view(result: Any) -> View:
    if "blocks" in result:
        yield from store_view(result)
        return
    size = f"{plural(result['tasks'], 'task')}, {plural(result['rows'], 'row')}"
    yield f"{result['path']}: {size}, with the task in 'task' and the target in 'y'."
    yield from truth_view(result["truth"])
