"""An estimator's arguments as a table of tasks, in memory or on a Dask client's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from lifelong_dask.core.schema import Schema, TaskKind
from lifelong_dask.core.table import Column, Table, plain_name
from lifelong_dask.datasets.parsing import spells_missing
from lifelong_dask.encoding.data import MemoryData, TaskData
from lifelong_dask.encoding.recipe import Recipe, target_classes, without_row_ids
from lifelong_dask.errors import InputError
from lifelong_dask.estimators.inputs import (
    as_frame,
    as_series,
    ids_of,
    label_type,
    target_column,
    training_columns,
)
from lifelong_dask.selection.model import Model


@dataclass(frozen=True)
class Training:
    table: Table
    data: MemoryData
    recipe: Recipe
    # What the model keeps of the form that the data came in.
    form: dict[str, Any]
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
        features, dropped = without_row_ids(data.summary, list(columns)) if named else (tuple(columns), [])
        classes = target_classes(target, data.summary.columns[target], kind)
        recipe = Recipe(target=target, features=features, classes=classes, standardize=standardize, intercept=intercept)
        form = {"task_column": task, "inputs": tuple(columns), "named_inputs": named, "label_type": labels}
        # So that the command line, too, takes a label such as NA for a label.
        form["categorical"] = (target,) if any(map(spells_missing, map(str, classes or ()))) else ()
        return Training(table, data, recipe, form, [*notes, *dropped])

    def finish(self, model: Model) -> Model:
        return replace(model, notes=(*self.notes, *model.notes), **self.form)

    @contextmanager
    def on(self, client: Any) -> Iterator[TaskData]:
        """Workers read the rows from a temporary store, which they must be able to see."""
        if client is None:
            yield self.data
            return
        from lifelong_dask.cluster.connection import Cluster
        from lifelong_dask.cluster.workers import InProcess
        from lifelong_dask.settings import ClusterOptions
        from lifelong_dask.stages.dataset import Dataset, scratch_folder
        from lifelong_dask.stages.ingest import DEFAULT_BLOCK_ROWS
        from lifelong_dask.stages.writing import Draft

        kinds = {name: column.kind for name, column in self.table.columns.items()}
        schema = Schema(name="X", task="task", target=self.recipe.target, kinds=kinds, kind=self.recipe.kind)
        with Cluster(ClusterOptions(), client) as cluster, scratch_folder(cluster) as folder:
            workers = cluster.dask()
            with Draft(
                f"{folder}/tasks.zarr",
                None,
                schema,
                min(DEFAULT_BLOCK_ROWS, -(-self.table.rows // workers.threads)),
            ) as draft:
                store = draft.commit(InProcess(), draft.writer.write(self.table))
            yield Dataset(store, self.recipe, []).on(workers)


def _is_copy(column: Any, name: Any, tasks: Any, y: pd.Series) -> bool:
    if isinstance(tasks, str) and plain_name(str(name)) == plain_name(tasks):
        return True
    others = [other for other in (tasks, y) if isinstance(other, pd.Series) and other.name == name]
    return any(
        column.astype(object).reset_index(drop=True).equals(o.astype(object).reset_index(drop=True)) for o in others
    )
