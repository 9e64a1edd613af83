"""The file that says what the features will be in the periods to come."""

from lifelong_dask.data.table import Column, Rows
from lifelong_dask.encoding.novelty import surprise_notes
from lifelong_dask.errors import InputError
from lifelong_dask.model.forecasting import Future, clock_of
from lifelong_dask.model.model import Model
from lifelong_dask.options import FormatOptions
from lifelong_dask.readers.reader import file_chunks, reading_options, table_files


def read_future(model: Model, location: str, options: FormatOptions, notes: list[str]) -> Future:
    clock_of(model)
    task, kinds, parts = model.form.task_column, model.encoding.kinds, []
    named = False
    for path in table_files([location], notes):
        for chunk in file_chunks(path, [task, *kinds], reading_options(options, model.form), notes):
            named = bool(chunk.sheet.task_columns(task))
            wanted = model.given_in_future(lambda name: chunk.sheet.find(name) is not None)  # noqa: B023
            rows = chunk.rows(task if named else None, wanted, "")
            parts.append(Rows(rows.tasks, model.checked(rows.columns, chunk.sheet.where), rows.sources))
    if len({tuple(part.columns) for part in parts}) > 1:
        raise InputError(f"The files in {location} do not all have the same columns.")
    rows = Rows.concatenate(parts)
    notes += surprise_notes(model.surprises(rows.columns))
    return Future(Column.of_text(rows.tasks) if named else None, rows.columns)
