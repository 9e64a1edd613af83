"""Arrays and data frames as typed columns. The caller's objects are never changed."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from lifelong_dask.core.errors import DataWarning, InputError
from lifelong_dask.core.options import FormatOptions, QuantileOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.duplicates import last_in_each_file
from lifelong_dask.data.encoding.novelty import surprise_notes
from lifelong_dask.data.encoding.roles import usable_rows
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.table import Column, Rows, Table, plain_name, spelled
from lifelong_dask.data.task_names import joined_ids
from lifelong_dask.io.readers.formats import as_pandas, frame_sheet, series_sheet
from lifelong_dask.io.readers.parsing import as_whole_numbers, task_ids
from lifelong_dask.io.readers.reader import Chunk, reading_options
from lifelong_dask.io.readers.sheet import Sheet, cell_text
from lifelong_dask.predict.arrivals import fresh_rows, tidied
from lifelong_dask.predict.model import Model

# The column that numbers the rows of X.
ROW = "\0row"


def warn(notes: Iterable[str], stacklevel: int = 4) -> None:
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=stacklevel)


def new_rows(model: Model, given: Table, skip_late: bool) -> Table:
    """Warns of the rows that it leaves out."""
    table, notes = fresh_rows(model, given, skip_late)
    warn([*model.known.notes_on_new(table.tasks), *notes], stacklevel=5)
    return table


def _unmasked(values: Any) -> Any:
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.ma.filled(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)


def _by_column(array: NDArray[Any]) -> NDArray[Any]:
    """With each column's values adjacent. In stretches that fit the cache, the copy is several times as fast."""
    if array.flags.f_contiguous:
        return array
    columns = np.empty(array.shape, array.dtype, order="F")
    for first in range(0, len(array), step := 1_024):
        columns[first : first + step] = array[first : first + step]
    return columns


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """The frame, and whether its columns had names. Others are called x0, x1 and so on."""
    if issparse(X):
        raise InputError("X must be dense, not sparse. Convert it with X.toarray().")
    X = as_pandas(X)
    if not isinstance(X, pd.DataFrame):
        array = np.asarray(_unmasked(X))
        if array.dtype.kind == "c":
            raise InputError("Complex data not supported: X must be real.")
        if array.ndim != 2:
            raise InputError(
                f"X must have two dimensions, rows and features; it has shape {array.shape}. Reshape your data."
            )
        X = pd.DataFrame(_by_column(array), copy=False)
    if set(X.columns) != set(range(X.shape[1])):
        return X, True
    X = X[sorted(X.columns)]
    return X.set_axis([f"x{index}" for index in range(X.shape[1])], axis="columns"), False


def task_argument(tasks: Any, X: Any) -> Any:
    """A list of X's columns as one name with commas. A list with an entry for each row holds ids."""
    names = [plain_name(str(name)) for name in getattr(X, "columns", ())]
    listed = isinstance(tasks, list | tuple) and 0 < len(tasks) <= len(names) and len(tasks) != len(X)
    if listed and all(isinstance(name, str) for name in tasks) and any(plain_name(name) in names for name in tasks):
        return ",".join(tasks)
    return tasks


def task_sheet(X: pd.DataFrame, task: str) -> Sheet:
    """Just the columns that may name the task, or if there are none all of X, for the error to list."""
    wanted = {plain_name(name) for name in (task, *task.split(","))}
    alike = [name for name in X.columns.tolist() if plain_name(str(name)) in wanted]
    if len(alike) == len(wanted) == 1:
        return series_sheet(X[alike[0]], alike[0], "X")
    return frame_sheet(X[list(dict.fromkeys(alike))] if len(alike) >= max(len(wanted) - 1, 1) else X, "X")


def chunk_of(model: Model, X: Any, title: str = "X") -> Chunk:
    return Chunk(frame_sheet(as_frame(X)[0], title), reading_options(FormatOptions(), model.form))


def where_in_input(name: str, row: int) -> str:
    return f"Column {name!r}, row {row + 1}"


def model_columns(model: Model, X: Any, labelled: tuple[Any, Any] | None = None) -> tuple[dict[str, Column], int]:
    """The model's columns, by name if both sides have names and otherwise by position, and the number of rows.

    `labelled` holds the rows' targets and their weights.
    """
    encoding, form = model.encoding, model.form
    names = form.inputs or tuple(encoding.kinds)
    if X is None or (isinstance(X, list | tuple | np.ndarray) and np.shape(X) == (0,)):
        X = np.empty((0, len(names)))
    frame, named = as_frame(X)
    if not (named and form.named_inputs):
        if frame.shape[1] != len(names):
            raise InputError(
                f"X has {frame.shape[1]} features, but the model is expecting {len(names)} features as input."
            )
        if form.named_inputs and len(frame):
            warn(["X does not have valid feature names, so its columns are taken in the order of training."])
        frame = frame.set_axis(names, axis="columns")
    chunk = chunk_of(model, frame)
    columns = chunk.columns(encoding.kinds)
    if labelled:
        y, weights = labelled
        y = as_series([] if y is None else y, "y", len(frame), X)
        columns[encoding.target.name] = target_column(y, encoding.target.kind)
        if censored := encoding.recipe.roles.censored:
            columns |= chunk.columns({censored: encoding.raw_kinds[censored]})
        if len(frame):
            notes: list[str] = []
            columns |= {name: Column.blank(kind, len(frame)) for name, kind in model.leading.items()}
            columns |= chunk.columns(model.leading_among(chunk.sheet.has, notes))
            warn(notes)
        weight = encoding.recipe.roles.weight
        if weights is not None and weight is None:
            raise InputError("The prior was fitted without weights, so it takes none. Give sample_weight to fit too.")
        if weight and weights is not None:
            columns[weight] = target_column(as_series(weights, "sample_weight", len(frame), X), "number")
        elif weight and not form.inputs and chunk.sheet.has(weight):
            columns |= chunk.columns({weight: "number"})
    columns = model.encoding.checked(columns, where_in_input)
    warn(surprise_notes(model.surprises(columns)))
    return columns, len(frame)


def labelled_table(
    model: Model,
    X: Any,
    y: Any,
    ids: Column | None,
    weights: Any = None,
    key: Mapping[str, ColumnKind] | None = None,
    numbered: bool = False,
) -> Table:
    """Without `ids`, all rows are of one task. Of rows with the same `key`, the last counts."""
    columns, rows = model_columns(model, X, (y, weights))
    recipe = model.encoding.recipe
    if numbered:
        if recipe.roles.aggregate or recipe.roles.absent == "zero":
            raise InputError("This model joins or fills in periods, so a row of X has no residual of its own.")
        columns[ROW] = Column("number", np.arange(rows, dtype=np.float64))
    if missing := int(columns[recipe.target].missing.sum()):
        warn([f"Left out {plural(missing, 'row')} with no target."])
    if further := {name: kind for name, kind in (key or {}).items() if name not in columns and rows}:
        columns |= chunk_of(model, X).columns(further)
    table = grouped(ids or one_task(rows), columns, list(key or ()) if rows else [])
    table = usable_rows(table, recipe.target, recipe.roles)
    if tidier := later_tidier(recipe, table):
        warn(tidier.notes(model.encoding.kinds[recipe.roles.time or ""]))
    return tidied(model, table, tidier)


def grouped(ids: Column, columns: dict[str, Column], key: Sequence[str]) -> Table:
    if not key:
        return Table.group(ids, columns)
    for name in key:
        if (empty := columns[name].missing).any():
            raise InputError(f"{where_in_input(name, int(empty.argmax()))}: the key is empty. Fill it in.")
    tasks = pa.array(ids.decoded(), pa.large_string())
    return last_in_each_file(Rows(tasks, columns, np.zeros(len(tasks), dtype=np.int32)), key).group()


def with_key(model: Model, names: Sequence[str]) -> Model:
    """A column that the model does not use is compared as text."""
    kinds, form = model.encoding.kinds | model.form.key, model.form
    spelling = {plain_name(name): name for name in kinds}
    wanted = [name for name in names if plain_name(name) not in map(plain_name, form.task_names)]
    key = {(name := spelling.get(plain_name(each), each)): kinds.get(name, "text") for each in wanted}
    if form.key and key != form.key:
        raise InputError(f"The model knows its rows by the key {listing(form.key)}, so it cannot use {listing(names)}.")
    return replace(model, form=form.model_copy(update={"key": key}))


def given_ids(model: Model, X: Any, tasks: Any = None) -> Column | None:
    """From `tasks`, or else from the task column of X in any spelling. None if there is neither."""
    if tasks is None:
        names = set(map(plain_name, model.form.task_names)) - set(map(plain_name, model.form.inputs))
        names = names or set(map(plain_name, model.form.task_parts))
        if not any(isinstance(name, str) and plain_name(name) in names for name in getattr(X, "columns", ())):
            only_task = None if X is None else model.form.only_task
            return one_task(len(as_frame(X)[0]), only_task) if only_task else None
        tasks = model.form.task_column
    return ids_of(tasks, X, len(as_frame(X)[0]))


def _check_index(values: pd.Series, name: str, X: Any) -> None:
    """Rows are paired by position, as in scikit-learn. An index that says otherwise is likely a mistake."""
    if not isinstance(X, pd.DataFrame) or X.index.equals(values.index):
        return
    message = f"X and {name} have different indexes, and rows are paired by position."
    advice = f"Align them with {name}.loc[X.index], or pass {name}.to_numpy() if the positions are right."
    plain = pd.RangeIndex(len(X))
    if X.index.equals(plain) or values.index.equals(plain) or not X.index.isin(values.index).all():
        warn([f"{message} {advice}"])
    else:
        raise InputError(f"{message} {advice}")


def as_series(values: Any, name: str, rows: int, X: Any = None) -> pd.Series:
    indexed = isinstance(values, pd.Series | pd.DataFrame)
    values = as_pandas(values)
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
    if indexed:
        _check_index(values, name, X)
    return (values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values).infer_objects()


def ids_of(tasks: Any, X: Any, rows: int) -> Column:
    """`tasks` holds an id for each row, or names the column or columns of X that do."""
    if isinstance(tasks := task_argument(tasks, X), str):
        if not isinstance(X, pd.DataFrame):
            raise InputError("tasks can name a column only if X is a data frame. Give an id for each row.")
        return Column.of_text(task_ids(task_sheet(X, tasks), tasks))
    series = as_series(tasks, "tasks", rows, X)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu":
        # Each number is spelled once, and not once a row.
        indices, numbers = pd.factorize(series.to_numpy())
        return Column.of_text(pa.array(numbers).cast(pa.string())).take(indices)
    return Column.of_text(task_ids(series_sheet(series, "tasks", "The input"), "tasks"))


def target_column(y: pd.Series, kind: ColumnKind) -> Column:
    """Class labels are taken as they are, so that NA or 007 can be one."""
    sheet = series_sheet(y, "y", "The input")
    return (
        Column.of_text(sheet.cells[0].text())
        if kind == "text"
        else Chunk(sheet, FormatOptions()).columns({"y": kind})["y"]
    )


def listed_classes(classes: Sequence[Any], y: Any) -> list[str | None]:
    """As text. `cross_val_predict` replaces the labels by their indices in sorted order, so then these are too."""
    coded = isinstance(y, np.ndarray) and y.dtype.kind == "i" and np.isin(y, range(len(classes))).all()
    if coded and all(isinstance(label, str) for label in classes) and not np.isin(y.astype(str), classes).all():
        warn([f"y holds numbers, which are taken as indices among the sorted classes {listing(sorted(classes))}."])
        return [str(sorted(classes).index(label)) for label in classes]
    return list(map(cell_text, classes))


def shape_options(monotone: Any, slopes: Any) -> dict[str, list[str]]:
    """The estimators' `monotone` and `slopes` as the command line has them."""
    monotone, slopes = ({} if given is None else given for given in (monotone, slopes))
    if not isinstance(monotone, Mapping) or not all(sign in (-1, 0, 1) for sign in monotone.values()):
        raise InputError(f"monotone gives columns a 1 or a -1, as in {{'price': -1}}, and cannot be {monotone!r}.")
    if not isinstance(slopes, Mapping):
        raise InputError(f"slopes gives columns a grouping, as in {{'price': 'brand'}}, and cannot be {slopes!r}.")
    return {
        "increasing": [name for name, sign in monotone.items() if sign > 0],
        "decreasing": [name for name, sign in monotone.items() if sign < 0],
        "slopes": [f"{name}:{grouping}" for name, grouping in slopes.items()],
    }


def total_keys(X: Any, by: list[str]) -> tuple[Column, pd.DataFrame]:
    """Which total each row belongs to, and a row for each total with its values of the columns."""
    frame = as_frame(X)[0]
    names = list(dict.fromkeys(spelled(name, list(map(str, frame.columns))) for name in by))
    groups = frame.groupby(names or np.zeros(len(frame)), dropna=False, observed=True)
    totals = groups.size().index.to_frame(index=False)[names] if names else pd.DataFrame(index=[0])
    return Column("text", groups.ngroup().to_numpy(), np.arange(len(totals)).astype(object)), totals


def with_whole_ids(model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    """Ids that were given as integers come back as such, so that the frame joins with the user's."""
    whole = [name for name in model.form.whole_ids if frame[name].str.fullmatch(r"0|-?[1-9]\d{0,17}").all()]
    return frame.astype(dict.fromkeys(whole, "int64"))


def label_type(y: pd.Series) -> str:
    found = pd.api.types.infer_dtype(y, skipna=True)
    return {"boolean": "bool", "integer": "int64", "floating": "float64", "mixed-integer-float": "float64"}.get(
        found, "object"
    )


def class_labels(model: Model) -> NDArray[Any]:
    """In the order of their codes, and in the type that they were given in or else look like."""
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
    """An id as `fit` spelled it. A tuple has a value for each of the columns that name a task together."""
    if isinstance(task, tuple):
        return str(joined_ids([as_whole_numbers(pa.array([task_key(part)])) for part in task])[0])
    if type(task) is int or (isinstance(task, str) and task.isascii()):
        return str(task).strip()
    return str(ids_of(pd.Series([task]), None, 1).labels[0])


def one_task(rows: int, name: str = "") -> Column:
    """The ids of rows that all belong to one task. No task of a user has an empty id."""
    return Column("text", np.zeros(rows, dtype=np.int32), np.array([name], dtype=object))


def levels_of(quantiles: Any) -> tuple[float, ...]:
    return QuantileOptions.checked(quantiles=None if quantiles is None else np.ravel(quantiles).tolist()).quantiles
