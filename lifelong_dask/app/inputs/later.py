"""Labelled rows for a prior that exists: read with its columns, their types and their roles."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions, FormatOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.evaluation import TaskScores, score_tasks
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.cluster.scratch import scratch_folder
from lifelong_dask.io.ingestion.inputs import Inputs
from lifelong_dask.io.ingestion.sharding import shard
from lifelong_dask.io.readers.reader import file_chunks, reading_options, table_files
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.model import Model


@contextmanager
def later_rows(
    model: Model, source: Sequence[str], task: str | None, formats: FormatOptions, cluster: Cluster
) -> Iterator[tuple[TaskData, list[str]]]:
    """The rows, and notes on reading them."""
    encoding, form = model.encoding, model.form
    recipe = encoding.recipe
    kinds = encoding.labelled_kinds
    roles = recipe.roles
    notes: list[str] = []
    with ExitStack() as stack:
        store = Store.latest(source[0]) if len(source) == 1 else None
        if store is None:
            files = table_files(source, notes)
            task = task or form.task_column
            options = reading_options(
                ColumnOptions(**{name: getattr(formats, name) for name in FormatOptions.model_fields}), form
            )
            sheet = next(file_chunks(files[0], [task, *kinds], options, [])).sheet
            task = None if not sheet.task_columns(task) and len(files) > 1 else task
            options = options.model_copy(update={"task": task})
            if roles.weight and sheet.find(roles.weight) is not None:
                kinds[roles.weight] = "number"
            schema = Schema(
                name="later",
                task=task,
                target=recipe.target,
                kinds=kinds,
                listed=True,
                roles=roles,
                whole_numbers=True,
                local_time=form.local_time,
                task_parts=tuple(sheet.task_columns(task)) if task else (),
            )
            root = f"{stack.enter_context(scratch_folder(cluster))}/tasks.zarr"
            ingested = shard(Inputs("later", options, files, notes=notes, schema=schema), root, None, cluster)
            store, notes = ingested.store, ingested.notes
        if unfit := store.schema.unfit(kinds):
            raise InputError(f"{source[0]} lacks the prior's columns {listing(unfit)}, or has other types for them.")
        if roles.weight not in store.schema.kinds:
            recipe = recipe.changed(roles=roles.model_copy(update={"weight": None}))
        if not store.summary.tasks:
            raise InputError(f"No row of {source[0]} has a value for the target {recipe.target!r}.")
        yield Dataset(store, recipe, []).on(cluster.workers_for(store.cells)), notes


def score_table(table: Table, model: Model, level: float, share: float = 1.0, plotted: float = 0.0) -> TaskScores:
    return score_tasks(checked_table(table, model), model.only(table.tasks), level, share, plotted)
