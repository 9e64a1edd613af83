"""An estimator's arguments as a table of tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from lifelong_dask.data.table import Column, Table, plain_name
from lifelong_dask.encoding.data import MemoryData, TaskData
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.errors import InputError
from lifelong_dask.estimators.inputs import (
    as_frame,
    as_series,
    ids_of,
    label_type,
    target_column,
    training_columns,
)
from lifelong_dask.model.learning import Request
from lifelong_dask.model.model import Model
from lifelong_dask.readers.parsing import spells_missing
from lifelong_dask.records.base import TaskKind
from lifelong_dask.records.prior import Form
from lifelong_dask.records.schema import Schema


@dataclass(frozen=True)
class Training:
    data: MemoryData
    schema: Schema
    recipe: Recipe
    form: Form
    notes: list[str]

    @staticmethod
    def of(X: Any, y: Any, tasks: Any, kind: TaskKind, standardize: bool, intercept: bool) -> "Training":
        if tasks is None:
            raise InputError(
                "fit needs the task of each row: fit(X, y, tasks=ids), or tasks='column' for a column of X."
            )
        frame, named = as_frame(X)
        if not len(frame):
            raise InputError("X has no rows.")
        ids, y = ids_of(tasks, frame, len(frame)), as_series(y, "y", len(frame))
        task = tasks if isinstance(tasks, str) else getattr(tasks, "name", None)
        task = task if isinstance(task, str) else "task"
        # A frame often still holds the columns that the ids and the target were taken from.
        leftovers = [name for name in frame.columns if named and _is_copy(frame[name], name, tasks, y)]
        notes = [
            f"Column {name!r} of X is the target or the task, so it is no feature."
            for name in leftovers
            if not isinstance(tasks, str) or name == y.name
        ]
        columns = training_columns(frame.drop(columns=leftovers))
        target = y.name if isinstance(y.name, str) else "y"
        while plain_name(target) in map(plain_name, columns):
            target += "'"
        labels = label_type(y) if kind == "classification" else None
        table = Table.group(
            Column.of_text(ids),
            columns | {target: target_column(y, "text" if labels in ("bool", "object") else "number")},
        )
        data = MemoryData(table, target)
        kinds = {name: column.kind for name, column in table.columns.items()}
        schema = Schema(name="X", task=task, target=target, kinds=kinds, kind=kind, listed=not named)
        recipe, left_out = Recipe.of(schema, data.summary)
        recipe = recipe.model_copy(update={"standardize": standardize, "intercept": intercept})
        # So that the command line, too, takes a label such as NA for a label.
        categorical = (target,) if any(map(spells_missing, map(str, recipe.classes or ()))) else ()
        form = Form(
            task_column=task, categorical=categorical, inputs=tuple(columns), named_inputs=named, label_type=labels
        )
        return Training(data, schema, recipe, form, [*notes, *left_out])

    @contextmanager
    def on(self, client: Any, request: Request) -> Iterator[TaskData]:
        if client is None:
            yield self.data
            return
        from lifelong_dask.ingestion.dataset import placed

        with placed(self.data, self.schema, self.recipe, request, client) as data:
            yield data

    def finish(self, model: Model) -> Model:
        return replace(model, notes=(*self.notes, *model.notes), form=self.form).observe(self.data.collect())


def _is_copy(column: Any, name: Any, tasks: Any, y: pd.Series) -> bool:
    if isinstance(tasks, str) and plain_name(str(name)) == plain_name(tasks):
        return True
    others = [other for other in (tasks, y) if isinstance(other, pd.Series) and other.name == name]
    return any(
        column.astype(object).reset_index(drop=True).equals(o.astype(object).reset_index(drop=True)) for o in others
    )
