"""Labelled rows for a prior that exists: read with its columns, their types and their roles."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions, FormatOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.evaluation import TaskScores, score_tasks
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.ingestion.inputs import Inputs
from lifelong_dask.io.ingestion.sharding import Loaded, staged
from lifelong_dask.io.readers.reader import file_chunks, reading_options, table_files
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.arrivals import checked_table, tidied
from lifelong_dask.predict.model import Model


def later_rows(
    model: Model, source: Sequence[str], task: str | None, formats: FormatOptions, cluster: Cluster, scored: bool = True
) -> tuple[TaskData, list[str]]:
    """The rows, and notes on reading them."""
    recipe, store = model.encoding.recipe, Store.latest(source[0]) if len(source) == 1 else None
    rows, notes = (store, []) if store else staged(_inputs(model, source, task, formats), cluster)
    if unfit := rows.schema.unfit(model.encoding.labelled_kinds):
        raise InputError(f"{source[0]} lacks the prior's columns {listing(unfit)}, or has other types for them.")
    optional = {
        "weight": recipe.roles.weight if recipe.roles.weight in rows.schema.kinds else None,
        "past": tuple(model.leading_among(lambda name: rows.schema.kinds.get(name) == "number", notes)),
    }
    recipe = recipe.changed(roles=recipe.roles.model_copy(update=optional))
    if not rows.summary.tasks:
        raise InputError(f"No row of {source[0]} has a value for the target {recipe.target!r}.")
    notes += _seen_in_training(model, rows) if scored else ()
    data = Dataset(rows, recipe, []).on(cluster.workers_for(rows.cells))
    if tidier := later_tidier(recipe, rows.summary):
        notes += tidier.notes(rows.schema.kinds[recipe.roles.time or ""])
        data = data.changed(partial(tidied, model, tidier=tidier))
    return data, notes


def _seen_in_training(model: Model, rows: Store | Loaded) -> Iterator[str]:
    if seen := [Path(file.path).name for file in rows.sources if file.short_hash in model.files]:
        yield (
            f"The model was learned from {listing(seen, 3)}, so its errors on those rows look smaller than they will "
            "be."
        )


def _inputs(model: Model, source: Sequence[str], task: str | None, formats: FormatOptions) -> Inputs:
    recipe, form, kinds, notes = model.encoding.recipe, model.form, model.encoding.labelled_kinds, list[str]()
    files, task = table_files(source, notes), task or form.task_column
    options = reading_options(ColumnOptions(**formats.model_dump(include=set(FormatOptions.model_fields))), form)
    sheet = next(file_chunks(files[0], [task, *kinds, *model.leading], options, [])).sheet
    task = None if not sheet.task_columns(task) and (len(files) > 1 or form.only_task) else task
    kinds |= {name: "number" for name in (recipe.roles.weight, *model.leading) if name and sheet.has(name)}
    parts = tuple(sheet.task_columns(task)) if task else ()
    schema = Schema(name="later", task=task, target=recipe.target, kinds=kinds, listed=True, roles=recipe.roles)
    alike = {name: getattr(form, name) for name in ("local_time", "time_code", "only_task", "wide")}
    schema = schema.model_copy(update={**alike, "task_parts": parts})
    return Inputs("later", options.model_copy(update={"task": task}), files, notes=notes, schema=schema)


def score_table(table: Table, model: Model, level: float, share: float = 1.0, plotted: float = 0.0) -> TaskScores:
    return score_tasks(checked_table(table, model), model.only(table.tasks), level, share, plotted)
