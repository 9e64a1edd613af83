"""Files about periods to come: what the features will be, and what was forecast."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.phrases import several
from lifelong_dask.core.records.prior import Form
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.novelty import surprise_notes, surprises
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.table import Column, Rows
from lifelong_dask.io.readers.reader import Chunk, file_chunks, reading_options, table_files
from lifelong_dask.io.readers.sheet import Sheet
from lifelong_dask.io.store.spreadsheets import as_given
from lifelong_dask.predict.forecast.dates import Roster, Schedule, Start, frequency_of
from lifelong_dask.predict.forecast.forecaster import Plan
from lifelong_dask.predict.forecast.future import FutureTable
from lifelong_dask.predict.model import Model


def future_chunks(
    recipe: Recipe, form: Form, location: str, options: FormatOptions, notes: list[str]
) -> Iterator[Chunk]:
    wanted = [form.task_column, *recipe.features, *recipe.roles.columns]
    for path in table_files([location], notes):
        yield from file_chunks(path, wanted, reading_options(options, form), notes)


def read_future(encoding: Encoding, form: Form, chunks: Iterable[Chunk], notes: list[str]) -> FutureTable:
    """Of files or of a data frame. It must have the time."""
    frequency_of(recipe := encoding.recipe)
    parts, others, task = [], [], None
    for chunk in chunks:
        task = form.task_column if chunk.sheet.task_columns(form.task_column) else None
        given = {
            name: kind for name, kind in encoding.kinds.items() if name == recipe.roles.time or chunk.sheet.has(name)
        }
        rows = chunk.rows(task, given, "")
        parts.append(replace(rows, columns=encoding.checked(rows.columns, chunk.sheet.where)))
        others.append(_other_columns(chunk.sheet, [*given, *chunk.sheet.task_columns(form.task_column)]))
    if len({(*part.columns, *rest) for part, rest in zip(parts, others, strict=True)}) > 1:
        raise InputError("The files of the future do not all have the same columns.")
    rows = Rows.concatenate(parts)
    notes += surprise_notes(surprises(encoding, rows.columns))
    return FutureTable(
        recipe,
        Column.of_text(rows.tasks) if task else None,
        rows.columns,
        {name: Column.concatenate([rest[name] for rest in others]) for name in others[0]},
    )


def _other_columns(sheet: Sheet, read: list[str]) -> dict[str, Column]:
    taken = set(map(sheet.find, read))
    named = enumerate(zip(sheet.names, sheet.cells, strict=True))
    return {
        name: Column.of_text(cells.text())
        for index, (name, cells) in named
        if name and index not in taken and not cells.fault
    }


def planned(
    encoding: Encoding,
    form: Form,
    roster: Roster,
    horizon: int | None,
    start: Start | None,
    futures: tuple[Iterable[Chunk] | None, Iterable[Chunk] | None],
    notes: list[str],
) -> Plan:
    """A forecast's dates and its one or two futures, checked against each other. It takes no fitted model."""
    schedule = Schedule.of(roster, encoding.recipe, horizon, start)
    if not schedule.sizes(roster).any():
        raise InputError("Every series is closed in the periods to come. Give a longer --horizon.")
    notes += schedule.notes(roster, form.noun)
    notes += schedule.holiday_notes(roster, encoding.recipe)
    future, other = (None if chunks is None else read_future(encoding, form, chunks, notes) for chunks in futures)
    if other and not (future and set(other.covariates) == set(future.covariates)):
        raise InputError("--compare is a second future, so it needs a --future with the same covariates.")
    for table in filter(None, (future, other)):
        notes += table.notes(roster, schedule, form.noun)
    new = future.new_series(roster, schedule) if future else None
    if other and new and set(new[0].labels) != set(other.new_series(roster, schedule)[0].labels):
        raise InputError(f"--compare and --future must name the same new {several(form.noun)}.")
    return Plan(schedule, future, other, new if new and len(new[1]) else None)


def _undefused(chunk: Chunk, task: str) -> Chunk:
    """Our CSV files have a mark before an id such as -north, which a spreadsheet would take for a formula."""
    sheet, names = chunk.sheet, chunk.sheet.task_columns(task)
    cells = [
        replace(each, array=pa.array(as_given(each.array.to_pandas()))) if name in names and each.is_text else each
        for name, each in zip(sheet.names, sheet.cells, strict=True)
    ]
    return replace(chunk, sheet=replace(sheet, cells=cells))


def read_forecasts(model: Model, location: str, options: FormatOptions, notes: list[str]) -> pd.DataFrame:
    """What `forecast` or `predict` wrote, as task, time, prediction, lower and upper."""
    time, task, frames = model.encoding.recipe.roles.time, model.form.task_column, []
    if not time or model.class_names:
        raise InputError("--forecasts is for a prior of a quantity with a time.")
    for path in table_files([location], notes):
        for chunk in file_chunks(path, [task, time, "prediction"], reading_options(options, model.form), notes):
            names = ["prediction", *(name for name in ("lower", "upper") if chunk.sheet.has(name))]
            rows = _undefused(chunk, task).rows(
                task, {time: model.encoding.kinds[time]} | dict.fromkeys(names, "number")
            )
            for name in (name for name in (time, "prediction") if rows.columns[name].missing.any()):
                raise InputError(
                    f"{chunk.sheet.where(name, int(rows.columns[name].missing.argmax()))}: the cell is empty."
                )
            values = {name: rows.columns[name].values for name in names}
            frames.append(pd.DataFrame({"task": rows.tasks.to_pylist(), "time": rows.columns[time].values, **values}))
    return pd.concat(frames, ignore_index=True).reindex(columns=["task", "time", "prediction", "lower", "upper"])
