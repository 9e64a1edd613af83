"""Arrays and data frames as typed columns. The caller's objects are never changed."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from lifelong_dask.data.limits import MAX_FEATURES
from lifelong_dask.data.table import Column
from lifelong_dask.errors import DataWarning, InputError
from lifelong_dask.model.model import Model
from lifelong_dask.model.notes import unfamiliar_notes
from lifelong_dask.options import FormatOptions
from lifelong_dask.phrases import plural
from lifelong_dask.readers.formats import frame_sheet
from lifelong_dask.readers.parsing import infer_kind, task_ids
from lifelong_dask.readers.reader import Chunk
from lifelong_dask.records.base import ColumnKind


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=4)


def _unmasked(values: Any) -> Any:
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.ma.filled(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """The frame, and whether its columns had names. Others are called x0, x1 and so on."""
    if issparse(X):
        raise InputError("X must be dense. Convert it with X.toarray().")
    if not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        array = np.asarray(_unmasked(X))
        if array.ndim != 2 or array.dtype.kind == "c":
            raise InputError(f"X must be real and have two dimensions, rows and features; it has shape {array.shape}.")
        X = pd.DataFrame(array, copy=False)
    if set(X.columns) != set(range(X.shape[1])):
        return X, True
    X = X[sorted(X.columns)]
    return X.set_axis([f"x{place}" for place in range(X.shape[1])], axis="columns"), False


def training_columns(frame: pd.DataFrame) -> dict[str, Column]:
    if frame.shape[1] > MAX_FEATURES:
        raise InputError(f"X has {frame.shape[1]:,} features; the limit is {MAX_FEATURES:,}.")
    chunk = Chunk(frame_sheet(frame, "X"), FormatOptions())
    kinds: dict[str, ColumnKind] = {
        name: "text" if isinstance(dtype, pd.CategoricalDtype) else infer_kind([chunk.reading(name).tally()])
        for name, dtype in zip(chunk.sheet.names, frame.dtypes, strict=True)
    }
    return chunk.columns(kinds)


def model_columns(model: Model, X: Any) -> tuple[dict[str, Column], int]:
    """The model's columns, by name if both sides have names and otherwise by place, and the number of rows."""
    names = model.form.inputs or model.encoding.recipe.features
    if X is None or (not isinstance(X, pd.DataFrame) and np.shape(X) == (0,)):
        X = np.empty((0, len(names)))
    frame, named = as_frame(X)
    if not (named and model.form.named_inputs):
        if frame.shape[1] != len(names):
            raise InputError(f"X has {plural(frame.shape[1], 'feature')}, but the model was fitted with {len(names)}.")
        if model.form.named_inputs and len(frame):
            warn(["X does not have valid feature names, so its columns are taken in the order of training."])
        frame = frame.set_axis(names, axis="columns")
    options = FormatOptions().after(model.form.missing, model.form.categorical)
    columns = Chunk(frame_sheet(frame, "X"), options).columns({f.name: f.kind for f in model.encoding.features})
    warn(unfamiliar_notes(model.unfamiliar(columns)))
    return columns, len(frame)


def as_series(values: Any, name: str, rows: int) -> pd.Series:
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        array = np.asarray(_unmasked(values), dtype=object if isinstance(values, list | tuple) else None)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.ndim != 1:
            raise InputError(f"{name} must have one value a row; it has shape {array.shape}.")
        values = pd.Series(array)
    if len(values) != rows:
        raise InputError(f"X has {plural(rows, 'row')}, but {name} has {len(values):,}.")
    return (values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values).infer_objects()


def ids_of(tasks: Any, X: Any, rows: int) -> pa.Array:
    """`tasks` holds an id for each row, or names the column of X that does."""
    if isinstance(tasks, str):
        if not isinstance(X, pd.DataFrame):
            raise InputError("tasks can name a column only if X is a data frame. Give an id for each row.")
        return task_ids(frame_sheet(X, "X"), tasks)
    return task_ids(frame_sheet(as_series(tasks, "tasks", rows).to_frame("tasks"), "The input"), "tasks")


def target_column(y: pd.Series, kind: ColumnKind) -> Column:
    """Class labels are taken as they are, so that NA or 007 can be one."""
    sheet = frame_sheet(y.to_frame("y"), "The input")
    return (
        Column.of_text(sheet.cells[0].text())
        if kind == "text"
        else Chunk(sheet, FormatOptions()).columns({"y": kind})["y"]
    )


def label_type(y: pd.Series) -> str:
    found = pd.api.types.infer_dtype(y, skipna=True)
    return {
        "boolean": "bool",
        "integer": "int64",
        "floating": "float64",
        "mixed-integer-float": "float64",
    }.get(found, "object")


def class_labels(model: Model) -> NDArray[Any]:
    """In the type that they were given in; for a prior from a file of text, in the type that they look like."""
    classes = model.encoding.recipe.classes
    assert classes
    if classes == ("False", "True") and model.form.label_type in ("bool", None):
        return np.array([False, True])
    whole = all(isinstance(label, float) and label.is_integer() for label in classes)
    return np.array(
        classes,
        dtype=model.form.label_type or ("int64" if whole else "object" if isinstance(classes[0], str) else None),
    )


def task_key(task: Any) -> str:
    """An id as `fit` spelled it."""
    if type(task) is int or (isinstance(task, str) and task.isascii()):
        return str(task).strip()
    return str(ids_of(pd.Series([task]), None, 1)[0])


def one_task(rows: int) -> Column:
    """The ids of rows that all belong to one task. No task of a user has an empty id."""
    return Column("text", np.zeros(rows, dtype=np.int32), np.array([""], dtype=object))
