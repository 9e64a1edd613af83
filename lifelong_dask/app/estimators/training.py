"""An estimator's arguments as a table of tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
    training_columns,
    where_in_input,
)
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.records.prior import Form
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.raw_tasks import MemoryData, TaskData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import assigned_roles, check_values
from lifelong_dask.data.encoding.spelling import id_notes
from lifelong_dask.data.table import Column, plain_name
from lifelong_dask.io.readers.calendars import read_holidays
from lifelong_dask.io.readers.formats import as_pandas
from lifelong_dask.io.readers.parsing import spells_missing
from lifelong_dask.io.readers.sheet import cell_text
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request
from lifelong_dask.train.notes import wild_note


@dataclass(frozen=True)
class Training:
    data: MemoryData
    schema: Schema
    recipe: Recipe
    form: Form
    notes: list[str]
    # In the order of the input.
    ids: Column
    targets: Column

    @staticmethod
    def of(
        X: Any, y: Any, tasks: Any, weights: Any, options: ColumnOptions, holidays: Any = None, **scaling: bool
    ) -> "Training":
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        if tasks is None:
            raise InputError(
                "fit needs the task of each row: fit(X, y, tasks=ids), or tasks='column' for a column of X."
            )
        frame, named = as_frame(X)
        if not len(frame):
            raise InputError("X has no rows.")
        tasks = task_argument(tasks, frame)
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
        parts = task_sheet(frame, tasks).task_columns(tasks) if isinstance(tasks, str) else []
        parts = parts if len(parts) > 1 else []
        # One of several columns that name the task may be a grouping as well.
        unused = set(map(plain_name, parts)) - set(map(plain_name, options.groupings))
        leftovers += [name for name in frame.columns if plain_name(str(name)) in unused]
        notes = [
            f"Column {name!r} of X is the target or the task, so it is no feature."
            for name in leftovers
            if not isinstance(tasks, str) or name == y.name
        ]
        columns, reading = training_columns(frame.drop(columns=leftovers), options)
        inputs = tuple(columns)
        target = _unused(y.name if isinstance(y.name, str) and y.name else "y", columns)
        labels = label_type(y) if options.kind == "classification" else None
        columns[target] = target_column(y, "text" if labels in ("bool", "object") else "number")
        if weights is not None:
            options = options.model_copy(update={"weight": _unused("sample_weight", columns)})
            columns[options.weight or ""] = target_column(as_series(weights, "sample_weight", len(frame), X), "number")
        kinds = {name: column.kind for name, column in columns.items()}
        schema = Schema(
            name="X", task=task, target=target, kinds=kinds, listed=not named, task_parts=tuple(parts), **reading
        )
        schema = assigned_roles(schema, options, None if holidays is None else read_holidays(as_pandas(holidays)))
        check_values(columns, target, schema.roles, where_in_input)
        data = MemoryData(grouped(ids, columns, schema.key), target, roles=schema.roles)
        if weights is not None and not data.summary.tasks:
            raise InputError("Every weight is zero, which leaves no row to learn from.")
        recipe, left_out = Recipe.of(schema, data.summary, data.tables)
        # So that the command line, too, takes a label such as NA for a label.
        categorical = (target,) if any(map(spells_missing, map(str, recipe.classes or ()))) else ()
        form = Form(
            task_column=task,
            categorical=categorical,
            inputs=inputs,
            named_inputs=named,
            label_type=labels,
            task_parts=schema.task_parts,
            local_time=schema.local_time,
            key={name: kinds[name] for name in schema.key},
        )
        if isinstance(tasks, str):
            sheet = task_sheet(frame, tasks)
            whole = [name for name in form.task_names if pa.types.is_integer(sheet.column(name).array.type)]
        else:
            whole = [task] * pd.api.types.is_integer_dtype(getattr(tasks, "dtype", None))
        form = form.model_copy(update={"whole_ids": tuple(whole)})
        notes += [*left_out, *id_notes(ids.labels)]
        return Training(data, schema, recipe.changed(**scaling), form, notes, ids, columns[target])

    @contextmanager
    def on(self, client: Any, request: Request) -> Iterator[TaskData]:
        if client is None:
            yield self.data
            return
        from lifelong_dask.app.inputs.dataset import placed

        with placed(self.data, self.schema, self.recipe, request, client) as data:
            yield data

    def finish(self, model: Model) -> Model:
        notes = [*self.notes, *model.notes]
        if model.wild:
            rows = np.flatnonzero(np.isin(self.targets.values, [value for _, value in model.wild]))
            found = zip(rows.tolist(), self.ids.take(rows).decoded(), self.targets.values[rows], strict=True)
            places = [f"row {row + 1} (task {task!r}, {y:g})" for row, task, y in found if (task, y) in model.wild]
            notes.append(wild_note(self.recipe.target, places, model.family))
        return replace(model, notes=tuple(notes), form=self.form).observe(self.data.collect())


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
