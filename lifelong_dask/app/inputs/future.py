"""Files about periods to come: what the features will be, and what was forecast."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.data.encoding.novelty import surprise_notes
from lifelong_dask.data.table import Column, Rows
from lifelong_dask.io.readers.reader import Chunk, file_chunks, reading_options, table_files
from lifelong_dask.predict.forecast.dates import frequency_of
from lifelong_dask.predict.forecast.future import FutureTable
from lifelong_dask.predict.model import Model


def future_chunks(model: Model, location: str, options: FormatOptions, notes: list[str]) -> Iterator[Chunk]:
    wanted = [model.form.task_column, *model.encoding.kinds]
    for path in table_files([location], notes):
        yield from file_chunks(path, wanted, reading_options(options, model.form), notes)


def read_future(model: Model, chunks: Iterable[Chunk], notes: list[str]) -> FutureTable:
    """Of files or of a data frame. It must have the time."""
    frequency_of(model)
    parts, task = [], None
    for chunk in chunks:
        task = model.form.task_column if chunk.sheet.task_columns(model.form.task_column) else None
        absent = {name for name in model.profiled if chunk.sheet.find(name) is None}
        rows = chunk.rows(task, {name: kind for name, kind in model.encoding.kinds.items() if name not in absent}, "")
        parts.append(replace(rows, columns=model.checked(rows.columns, chunk.sheet.where)))
    if len({tuple(part.columns) for part in parts}) > 1:
        raise InputError("The files of the future do not all have the same columns.")
    rows = Rows.concatenate(parts)
    notes += surprise_notes(model.surprises(rows.columns))
    return FutureTable(model, Column.of_text(rows.tasks) if task else None, rows.columns)


def read_forecasts(model: Model, location: str, options: FormatOptions, notes: list[str]) -> pd.DataFrame:
    """What `forecast` or `predict` wrote, as task, time, prediction, lower and upper."""
    time, task, frames = model.encoding.recipe.roles.time, model.form.task_column, []
    if not time or model.class_names:
        raise InputError("--forecasts is for a prior of a quantity with a time.")
    for path in table_files([location], notes):
        for chunk in file_chunks(path, [task, time, "prediction"], reading_options(options, model.form), notes):
            names = ["prediction", *(name for name in ("lower", "upper") if chunk.sheet.find(name) is not None)]
            rows = chunk.rows(task, {time: model.encoding.kinds[time]} | dict.fromkeys(names, "number"))
            for name in (name for name in (time, "prediction") if rows.columns[name].missing.any()):
                raise InputError(
                    f"{chunk.sheet.where(name, int(rows.columns[name].missing.argmax()))}: the cell is empty."
                )
            values = {name: rows.columns[name].values for name in names}
            frames.append(pd.DataFrame({"task": rows.tasks.to_pylist(), "time": rows.columns[time].values, **values}))
    return pd.concat(frames, ignore_index=True).reindex(columns=["task", "time", "prediction", "lower", "upper"])
