"""An estimator's arguments as a table of tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.app.estimators.inputs import (
    as_frame,
    as_series,
    grouped,
    ids_of,
    label_type,
    target_column,
    task_argument,
    task_sheet,
    where_in_input,
)
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.prior import Form
from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import check_values
from lifelong_dask.data.encoding.spelling import id_notes
from lifelong_dask.data.panel.reading import read_panel
from lifelong_dask.data.table import Column, plain_name
from lifelong_dask.data.workers import InProcess
from lifelong_dask.io.ingestion.sharding import Loaded
from lifelong_dask.io.readers.calendars import read_holidays
from lifelong_dask.io.readers.formats import as_pandas, frame_sheet
from lifelong_dask.io.readers.parsing import spells_missing
from lifelong_dask.io.readers.reader import Chunk, infer_schema
from lifelong_dask.io.readers.sheet import Cells, cell_text
from lifelong_dask.predict.model import Model
from lifelong_dask.train.notes import outlier_note

_UNREAD = Cells(pa.array([0]))


@dataclass(frozen=True)
class Training:
    dataset: Dataset
    form: Form
    # In the order of the input.
    ids: Column
    targets: Column

    @staticmethod
    def of(
        X: Any, y: Any, tasks: Any, weights: Any, options: ColumnOptions, holidays: Any = None, **scaling: bool
    ) -> "Training":
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        if tasks is None and not options.time:
            raise InputError(
                "fit needs the task of each row: fit(X, y, tasks=ids), or tasks='column' for a column of X."
            )
        frame, named = as_frame(X)
        if not len(frame):
            raise InputError("X has no rows.")
        only_task = str(getattr(y, "name", None) or "y") if tasks is None else None
        tasks = np.full(len(frame), only_task) if only_task else task_argument(tasks, frame)
        ordered = as_pandas(y)
        if (
            options.family == "ordinal"
            and not options.classes
            and getattr(getattr(ordered, "dtype", None), "ordered", False)
        ):
            options = options.model_copy(update={"classes": tuple(map(cell_text, ordered.dtype.categories))})
        ids = ids_of(tasks, frame if isinstance(tasks, str) else X, len(frame))
        y = as_series(y, "y", len(frame), X)
        task = tasks if isinstance(tasks, str) else getattr(tasks, "name", None)
        task = task if isinstance(task, str) and task else "task"
        # A frame often still holds the columns that the ids and the target were taken from.
        leftovers = [name for name in frame.columns if named and _is_copy(frame[name], name, as_pandas(tasks), y)]
        parts, whole = [], [task] if pd.api.types.is_integer_dtype(getattr(tasks, "dtype", None)) else []
        if isinstance(tasks, str):
            naming = task_sheet(frame, tasks)
            parts = found if len(found := naming.task_columns(tasks)) > 1 else []
            whole = [name for name in parts or [task] if pa.types.is_integer(naming.column(name).array.type)]
        # One of several columns that name the task may be a grouping as well.
        unused = set(map(plain_name, parts)) - set(map(plain_name, options.groupings))
        leftovers += [name for name in frame.columns if plain_name(str(name)) in unused]
        notes = [
            f"Column {name!r} of X is the target or the task, so it is no feature."
            for name in leftovers
            if not isinstance(tasks, str) or name == y.name
        ]
        frame = frame.drop(columns=leftovers)
        sheet = frame_sheet(frame, "X")
        # The target and the weights join the columns, so that the schema is made as that of a file is.
        labels = label_type(y) if options.kind == "classification" else None
        target = _unused(y.name if isinstance(y.name, str) and y.name else "y", sheet.names)
        given = {target: target_column(y, "text" if labels in ("bool", "object") else "number")}
        if weights is not None:
            options = options.model_copy(update={"weight": _unused("sample_weight", [*sheet.names, target])})
            given[options.weight or ""] = target_column(as_series(weights, "sample_weight", len(frame), X), "number")
        kinds: dict[str, ColumnKind] = {name: column.kind for name, column in given.items()}
        kinds |= {name: "text" for name, dtype in zip(sheet.names, frame.dtypes, strict=True) if dtype == "category"}
        of_task = set(map(plain_name, (task, *parts)))
        key = tuple(name for name in options.key if plain_name(name) not in of_task)
        calendar = None if holidays is None else read_holidays(as_pandas(holidays))
        options = options.model_copy(update={"target": target, "key": key, "holidays": calendar})
        chunk = Chunk(
            replace(sheet, names=[*sheet.names, *given], cells=[*sheet.cells, *[_UNREAD] * len(given)]), options
        )
        schema = infer_schema(iter([chunk]), options, "X", given=kinds)[0]
        schema = schema.model_copy(
            update={"task": task, "task_parts": tuple(parts), "listed": not named, "only_task": only_task}
        )
        read = {name: kind for name, kind in schema.kinds.items() if name not in given}
        columns = chunk.columns(read, schema) | given
        check_values(columns, target, schema.roles, where_in_input)
        rows = Loaded(schema, grouped(ids, columns, schema.key))
        recipe, left_out = Recipe.of(schema, rows.summary, partial(rows.map, InProcess()))
        dataset = Dataset(rows, recipe.changed(**scaling), [*notes, *left_out, *id_notes(ids.labels)])
        if weights is not None and not dataset.in_memory.summary.tasks:
            raise InputError("Every weight is zero, which leaves no row to learn from.")
        form = {
            # So that the command line, too, takes a label such as NA for a label.
            "categorical": (target,) if any(map(spells_missing, map(str, recipe.classes or ()))) else (),
            "inputs": tuple(sheet.names),
            "named_inputs": named,
            "label_type": labels,
            "whole_ids": tuple(whole),
        }
        return Training(dataset, Form.of(schema).model_copy(update=form), ids, columns[target])

    @property
    def data(self) -> MemoryData:
        return self.dataset.in_memory

    def finish(self, model: Model) -> Model:
        notes = [*self.dataset.notes, *model.notes]
        if model.outliers:
            rows = np.flatnonzero(np.isin(self.targets.values, [value for _, value in model.outliers]))
            found = zip(rows.tolist(), self.ids.take(rows).decoded(), self.targets.values[rows], strict=True)
            indices = [f"row {row + 1} (task {task!r}, {y:g})" for row, task, y in found if (task, y) in model.outliers]
            notes.append(outlier_note(self.dataset.recipe.target, indices, model.family))
        table, recipe = next(self.dataset.source.tables()), model.encoding.recipe
        if recipe.panel:
            table = read_panel(MemoryData(table, recipe.target, self.data.summary, recipe.roles), recipe).data.collect()
        return replace(model, notes=tuple(notes), form=self.form).observe(table)


def _is_copy(column: Any, name: Any, tasks: Any, y: pd.Series) -> bool:
    if isinstance(tasks, str) and plain_name(str(name)) == plain_name(tasks):
        return True
    others = [other for other in (tasks, y) if isinstance(other, pd.Series) and other.name == name]
    return any(
        column.astype(object).reset_index(drop=True).equals(o.astype(object).reset_index(drop=True)) for o in others
    )


def _unused(name: str, columns: Iterable[str]) -> str:
    while plain_name(name) in map(plain_name, columns):
        name += "'"
    return name
