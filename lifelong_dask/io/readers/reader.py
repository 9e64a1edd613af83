"""From files to typed rows: which columns to take, and the same types for them in every file."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_FEATURES
from lifelong_dask.core.numerics.threads import on_threads
from lifelong_dask.core.options import ColumnOptions, FormatOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.core.records.prior import Form
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.encoding.roles import assigned_roles, check_values
from lifelong_dask.data.panel.codes import find_code
from lifelong_dask.data.table import Column, Rows, plain_name
from lifelong_dask.io.readers.calendars import read_holidays
from lifelong_dask.io.readers.formats import FilePart, folder_tables, format_of, table_stem
from lifelong_dask.io.readers.layouts import long_form, with_layout
from lifelong_dask.io.readers.matlab import MATLAB_TARGET, MATLAB_TASK
from lifelong_dask.io.readers.parsing import Evidence, Reading, as_whole_numbers, infer_kind, task_ids, typed_columns
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.readers.sheet import Sheet

# In data too large for memory, column types are decided on about this many cells and hold for the rest.
DECIDING_CELLS = 3_000_000
_MOST_SEARCHED_BYTES = 2**28


@dataclass
class Chunk:
    """A sheet on its way to typed rows. Chunks of one file share `evidence`."""

    sheet: Sheet
    options: FormatOptions
    source: int = 0
    evidence: Evidence = field(default_factory=dict)
    _readings: dict[str, Reading] = field(default_factory=dict)

    def reading(self, name: str) -> Reading:
        if name not in self._readings:
            self._readings[name] = Reading(self.sheet, name, self.options)
        return self._readings[name]

    def columns(self, kinds: dict[str, ColumnKind], schema: Schema | None = None) -> dict[str, Column]:
        readings = {name: self.reading(name) for name in kinds}
        options = reading_options(self.options, schema) if schema else self.options
        return typed_columns(readings, kinds, self.evidence, options._local_time, options._time_code)

    def rows(
        self,
        task: str | None,
        kinds: dict[str, ColumnKind],
        only_task: str | None = None,
        whole_numbers: bool = True,
        schema: Schema | None = None,
    ) -> Rows:
        """With no task column, the task is a single series, or `only_task`, or else the file's name."""
        count = len(self.sheet)
        name = self.options._only_task or (table_stem(Path(self.sheet.file)) if only_task is None else only_task)
        tasks = task_ids(self.sheet, task) if task else pa.repeat(name, count)
        columns = self.columns(kinds, schema)
        if whole_numbers:
            tasks = as_whole_numbers(tasks)
            for column in (column for column, kind in kinds.items() if kind == "text"):
                columns[column] = columns[column].relabelled(
                    as_whole_numbers(pa.array(columns[column].labels, pa.string()))
                )
        return Rows(tasks, columns, np.full(count, self.source, dtype=np.int32))

    def rows_for(self, schema: Schema) -> Rows:
        rows = self.rows(schema.task, schema.kinds, whole_numbers=schema.whole_numbers, schema=schema)
        check_values(rows.columns, schema.target, schema.roles, self.sheet.where)
        for name in schema.key:
            if (empty := rows.columns[name].missing).any():
                raise InputError(f"{self.sheet.where(name, int(empty.argmax()))}: the key is empty. Fill it in.")
        return rows


def table_files(locations: Iterable[str], notes: list[str]) -> list[Path]:
    files: list[Path] = []
    for path in map(path_of, locations):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        tables, others = folder_tables(path) if path.is_dir() else ([path], [])
        if not tables:
            raise InputError(f"{path} holds no table: no CSV, TSV, Parquet, Excel, MATLAB, SPSS, Stata or R file.")
        if others:
            notes.append(f"Passed over {plural(len(others), 'file')} of no table format: {listing(others, 3)}.")
        files += tables
    return list({path.resolve(): path for path in files}.values())


def file_chunks(
    path: Path, wanted: Sequence[str], options: FormatOptions, notes: list[str], source: int = 0
) -> Iterator[Chunk]:
    return part_chunks(FilePart.whole(path), wanted, options, notes, source, {})


def part_chunks(
    part: FilePart, wanted: Sequence[str], options: FormatOptions, notes: list[str], source: int, evidence: Evidence
) -> Iterator[Chunk]:
    task, rows, wide = _task_name(wanted, options), 0, options._wide
    with step(lambda: f"reading {part.path.name}" + (f", {rows:,} rows so far" if rows else "")):
        for sheet in part.sheets(header_names(wanted, options), options):
            rows += len(sheet)
            sheet = long_form(sheet, wide) if wide and wide.target in wanted else sheet
            for name in sheet.task_columns(task) if options.drop_rows_without_task else ():
                sheet = sheet.without_empty(name)
            notes += sheet.notes
            yield Chunk(sheet, options, source, evidence)


def _task_name(wanted: Sequence[str], options: FormatOptions) -> str:
    return getattr(options, "task", None) or (wanted[0] if wanted else "")


def header_names(wanted: Sequence[str], options: FormatOptions) -> Sequence[str]:
    """With those of a task that several columns name together."""
    task = _task_name(wanted, options)
    return [*wanted, *task.split(",")] if "," in task else wanted


def with_defaults(options: ColumnOptions, files: Sequence[Path], one_file_a_task: bool) -> ColumnOptions:
    """The options with the task and target that the files imply, or an error that asks for them."""
    if all(format_of(path) == "matlab" for path in files):
        return options.model_copy(update={"task": MATLAB_TASK, "target": MATLAB_TARGET})
    if options.target and (options.task or one_file_a_task):
        return options
    sheet = next(FilePart.whole(files[0]).sheets(wanted_names(options), options))
    if laid_out := with_layout(options, sheet):
        return laid_out
    names = sheet.names
    needed = "--task COL and --target COL" if not (options.task or one_file_a_task) else "--target COL"
    raise InputError(f"A table needs {needed}. The columns of {files[0]} are {listing(names, 30)}.")


def wanted_names(options: ColumnOptions) -> list[str]:
    return [
        name
        for name in (options.task, options.target, *(options.features or ()), *_role_names(options), *options.past)
        if name
    ]


def _role_names(options: ColumnOptions) -> list[str]:
    return [
        *filter(None, (options.time, options.exposure, options.trials, options.weight, options.censored)),
        *options.groupings,
    ]


def with_roles(schema: Schema, options: ColumnOptions) -> Schema:
    holidays = read_holidays(options.holidays, options.date_order) if options.holidays else None
    return assigned_roles(schema, options, holidays)


def infer_schema(
    chunks: Iterator[Chunk],
    options: ColumnOptions,
    name: str,
    deciding: float = DECIDING_CELLS,
    given: Mapping[str, ColumnKind] = {},
) -> tuple[Schema, Iterator[Chunk]]:
    """The schema, and the same chunks again. `given` has the types that need not be found from the cells."""
    head = [next(chunks)]
    sheet = head[0].sheet

    def spelled(name: str) -> str:
        sheet.column(name)
        return sheet.names[sheet.find(name) or 0]

    assert options.target
    parts = sheet.task_columns(options.task, required=True) if options.task else []
    task, target = ",".join(parts) or None, spelled(options.target)
    if target in parts:
        raise InputError(f"The column {target!r} cannot be both the task and the target.")
    if options.features is None:
        features = [
            column
            for column, cells in zip(sheet.names, sheet.cells, strict=True)
            if column not in (*parts, target) and not _is_padding(column, cells.array)
        ]
    else:
        features = list(dict.fromkeys(map(spelled, options.features)))
    if clash := [feature for feature in features if feature in (task, target)]:
        raise InputError(f"The column {clash[0]!r} is the task or the target, so it cannot be a feature.")
    if len(features) > MAX_FEATURES:
        raise InputError(
            f"{sheet.file} has {len(features):,} features; the limit is {MAX_FEATURES:,}. Choose some with --features."
        )
    if task in (roles := list(map(spelled, _role_names(options)))):
        raise InputError(f"The column {task!r} is the task, so it cannot have another role.")
    key = [column for column in map(spelled, options.key) if column not in parts]
    key_only = [column for column in key if column not in features]
    features = list(
        dict.fromkeys(column for column in (*features, *roles, *map(spelled, options.past), *key) if column != target)
    )
    categorical = set(map(spelled, options.categorical))
    measured = set(roles) - set(map(spelled, [*options.groupings, *filter(None, [options.censored])]))
    given = {column: kind for column, kind in given.items() if kind != "text" or column not in measured}
    inferred = [
        column
        for column in (*features, target)
        if column not in (*categorical, *given, *map(spelled, options.groupings))
    ]

    def readings() -> Iterator[Reading]:
        """Lazily, so that threads tally one chunk while the next is read."""
        yield from map(head[0].reading, inferred)
        cells = len(sheet) * len(sheet.names)
        while cells <= deciding and (chunk := next(chunks, None)):
            head.append(chunk)
            cells += len(chunk.sheet) * len(chunk.sheet.names)
            yield from map(chunk.reading, inferred)

    tallies = on_threads(Reading.tally, readings(), len(sheet) * len(inferred))
    kinds: dict[str, ColumnKind] = {column: given.get(column, "text") for column in (*features, target)}
    kinds |= {
        column: infer_kind(tallies[index :: len(inferred)], column in measured) for index, column in enumerate(inferred)
    }
    code = _time_code(head, spelled(options.time), options.freq) if options.time else None
    kinds |= {spelled(options.time or ""): "date"} if code else {}
    time = spelled(options.time) if options.time and kinds[spelled(options.time)] == "date" else None
    schema = Schema(
        name=name,
        task=task,
        target=target,
        kinds=kinds,
        kind=options.kind,
        listed=options.features is not None,
        missing=options.missing,
        categorical=tuple(sorted(categorical)),
        date_order=options.date_order or _date_order(head, kinds),
        key_only=tuple(key_only),
        task_parts=tuple(parts) if len(parts) > 1 else (),
        local_time=time,
        digit_dates=bool(time and not code and head[0].reading(time).holds_digit_dates),
        time_code=code,
        only_task=options._only_task,
        wide=options._wide,
    )
    return with_roles(schema, options), itertools.chain((head.pop(0) for _ in range(len(head))), chunks)


def _time_code(chunks: Sequence[Chunk], time: str, freq: str | None) -> TimeCode | None:
    cells = [chunk.reading(time).distinct_cells for chunk in chunks]
    return None if None in cells else find_code(sorted({cell for some in cells for cell in some or ()}), freq)


def _date_order(chunks: Sequence[Chunk], kinds: dict[str, ColumnKind]) -> Any:
    """The order of day and month, if these chunks show one and only one."""
    dates = [name for name, kind in kinds.items() if kind == "date"]
    shown = {order for chunk in chunks for name in dates for order in chunk.reading(name).evidence("date")}
    return shown.pop() if len(shown) == 1 else None


def _is_padding(name: str, cells: pa.Array) -> bool:
    return name.startswith("unnamed ") and cells.null_count == len(cells)


def schema_rows(chunk: Chunk, schema: Schema, notes: list[str]) -> Rows:
    known, sheet = {plain_name(name) for name in (schema.task or "", *schema.task_parts, *schema.kinds)}, chunk.sheet
    pairs = zip(sheet.names, sheet.cells, strict=True)
    extra = [name for name, cells in pairs if plain_name(name) not in known and not _is_padding(name, cells.array)]
    if extra and not schema.listed:
        notes.append(f"{sheet.file} has columns that the first file did not, which are left out: {listing(extra, 5)}.")
    return chunk.rows_for(schema)


def find_rows(wanted: Sequence[tuple[str, float]], files: Sequence[Path], schema: Schema) -> list[str]:
    """Words for the places of rows with these tasks and targets: their lines, if the files can still be read."""
    indices = {(task, value): f"a row of task {task!r} ({value:g})" for task, value in wanted}
    options = reading_options(FormatOptions(), schema)
    for path in files if sum(path.stat().st_size for path in files if path.exists()) < _MOST_SEARCHED_BYTES else ():
        with contextlib.suppress(InputError):
            for chunk in file_chunks(path, schema.wanted, options, []):
                rows = chunk.rows(schema.task, {schema.target: "number"}, whole_numbers=schema.whole_numbers)
                y = rows.columns[schema.target].values
                for row in np.flatnonzero(np.isin(y, [value for _, value in wanted])).tolist():
                    if (found := (rows.tasks[row].as_py(), y[row])) in indices:
                        line = chunk.sheet.locate(int(chunk.sheet.numbers[row]))
                        indices[found] = f"{path.name}, {line} (task {found[0]!r}, {y[row]:g})"
    return list(indices.values())


_Options = TypeVar("_Options", bound=FormatOptions)


def reading_options(options: _Options, form: Form | Schema) -> _Options:
    """For later rows, with what was said of the training files or found in them."""
    options = options.after(form.missing, form.categorical)
    options._usual_date_order = form.date_order
    options._local_time, options._time_code = form.local_time, form.time_code
    options._only_task, options._wide = form.only_task, form.wide
    return options
