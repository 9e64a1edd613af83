"""Files of every supported format, and data frames, as sheets of cells."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lifelong_dask.errors import InputError, unknown
from lifelong_dask.options import FormatOptions
from lifelong_dask.phrases import listing
from lifelong_dask.readers.delimited import DelimitedFile, open_bytes
from lifelong_dask.readers.sheet import HEADER_ROWS, Cells, Sheet, clean_name, find_header

_SUFFIXES = {
    "delimited": (".csv", ".tsv", ".tab", ".txt"),
    "parquet": (".parquet", ".pq"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "matlab": (".mat",),
}
_MAGIC = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"MATLAB ": "matlab",
}
_COMPRESSED = (".gz", ".bz2")
_BATCH_CELLS = 4_000_000
MATLAB_TASK, MATLAB_TARGET = "task", "y"


def table_stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).stem


def format_by_name(path: Path) -> str | None:
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def format_of(path: Path) -> str:
    """The content decides, since exports often carry the wrong ending."""
    try:
        with path.open("rb") as file:
            head = file.read(8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), "delimited")


def folder_tables(folder: Path) -> tuple[list[Path], list[Path]]:
    """The tables in a folder and below, and the other files. Hidden files and Office's locks are neither."""
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    ]
    return [path for path in visible if format_by_name(path)], [path for path in visible if not format_by_name(path)]


def estimated_cells(path: Path) -> int:
    size, kind = path.stat().st_size, format_of(path)
    try:
        if kind == "parquet":
            metadata = pq.read_metadata(path)
            return metadata.num_rows * metadata.num_columns
        if kind != "delimited":
            return size // 8
        with open_bytes(path) as file:
            head = file.read(2**16)
            ratio = 4 if path.suffix.lower() in _COMPRESSED else 1
    except (OSError, EOFError, zlib.error, pa.ArrowException):
        return 0  # Reading it will name the fault.
    return ratio * size * (max(map(head.count, (b",", b";", b"\t", b"|"))) + head.count(b"\n")) // max(len(head), 1)


def read_sheets(path: Path, wanted: Sequence[str], options: FormatOptions) -> Iterator[Sheet]:
    """The file in one or more chunks. `wanted` are names that its header is expected to hold."""
    kind = format_of(path)
    try:
        if kind == "delimited":
            chunks = DelimitedFile.sniff(path, wanted, options).sheets()
            held = next(chunks)
            for sheet in chunks:
                yield held.tidied(last=False)
                held = sheet
            yield held.tidied(last=True)
        elif kind == "parquet":
            yield from parquet_sheets(path)
        else:
            yield (_workbook(path, wanted, options.sheet).tidied(last=True) if kind == "workbook" else _matlab(path))
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}, which may be cut short or damaged: {error}") from None


def parquet_sheets(path: Path | str, groups: Sequence[int] | None = None) -> Iterator[Sheet]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        done = sum(file.metadata.row_group(group).num_rows for group in range(groups[0] if groups else 0))
        size = max(_BATCH_CELLS // max(file.metadata.num_columns, 1), 1)
        batches = file.iter_batches(size, row_groups=groups, use_threads=False)
        for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
            kept = [place for place, name in enumerate(batch.column_names) if not name.startswith("__index_level_")]
            names = [clean_name(batch.column_names[place], place) for place in kept]
            cells = [_arrow_cells(batch.column(place)) for place in kept]
            yield Sheet(str(path), names, cells, np.arange(done, done + batch.num_rows))
            done += batch.num_rows


def _arrow_cells(array: pa.Array | pa.ChunkedArray) -> Cells:
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if pa.types.is_duration(array.type):
        return Cells(
            pc.divide(array.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
        )
    if isinstance(array.type, pa.BaseExtensionType):
        values = array.to_pandas()
        if isinstance(values.dtype, pd.PeriodDtype):
            return Cells(pa.array(values.dt.start_time))
        return Cells.of_objects(values.astype(object).where(values.notna(), None).tolist())
    if pa.types.is_nested(array.type):
        return Cells.of_objects(array.to_pylist())
    return Cells(array.cast(pa.float32()) if pa.types.is_float16(array.type) else array)


def frame_sheet(frame: Any, title: str = "the data frame") -> Sheet:
    cells = []
    for _, series in frame.items():
        try:
            cells.append(_arrow_cells(pa.array(series, from_pandas=True)))
        except (pa.ArrowException, OverflowError):
            cells.append(Cells.of_objects(series.astype(object).where(series.notna(), None).tolist()))
    names = [clean_name(name, place) for place, name in enumerate(frame.columns)]
    return Sheet(title, names, cells, np.arange(len(frame)), from_file=False)


def write_frame(frame: Any, path: Path) -> None:
    sheet = frame_sheet(frame)
    pq.write_table(pa.table([cells.array for cells in sheet.cells], names=sheet.names), path)


def _workbook(path: Path, wanted: Sequence[str], name: str | None) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise InputError(f"{path}: {unknown('sheet', name, book.sheet_names)}")
        pages = {title: book.get_sheet_by_name(title) for title in ([name] if name else book.sheet_names)}
        grids = {title: page.to_python(skip_empty_area=False) for title, page in pages.items() if page.height}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from None
    headers = {title: find_header(rows[:HEADER_ROWS], wanted) for title, rows in grids.items()}
    if not any(width for (_, width), _ in headers.values()):
        raise InputError(f"{path} is empty.")
    title = max(headers, key=lambda title: headers[title][0])
    (found, _), top = headers[title]
    if found and len(rivals := [other for other, ((count, _), _) in headers.items() if count == found]) > 1:
        raise InputError(f"{path} has these columns on several sheets: {listing(rivals)}. Pick one with --sheet.")
    rows = grids[title]
    for (first, left), (last, _) in pages[title].merged_cell_ranges or ():
        for row in rows[first + 1 : last + 1] if top < first < len(rows) and left < len(rows[first]) else ():
            row[left] = rows[first][left]
    cells = [Cells.of_objects([row[place] for row in rows[top + 1 :]]) for place in range(len(rows[top]))]
    names = [clean_name(header, place) for place, header in enumerate(rows[top])]
    return Sheet(
        str(path),
        names,
        cells,
        np.arange(top + 1, len(rows)),
        lambda row: f"row {row + 1} of sheet {title!r}",
    )


def _matlab(path: Path) -> Sheet:
    """Cell arrays X and Y, or feature and label, with one cell a task."""
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except Exception as error:  # SciPy's reader raises errors of many types on a bad file.
        raise InputError(f"Cannot read {path} as a MATLAB file (version 7 or earlier): {error}") from None
    layouts = [
        [variables[name] for name in pair] for pair in (("X", "Y"), ("feature", "label")) if set(pair) <= set(variables)
    ]
    if not layouts or any(array.dtype != object for array in layouts[0]):
        raise InputError(f"{path} must hold cell arrays X and Y, or feature and label, with one cell a task.")
    try:
        Xs, ys = ([np.asarray(cell, dtype=np.float64) for cell in array.flat] for array in layouts[0])
    except (TypeError, ValueError):
        raise InputError(f"Every cell in {path} must be a dense numeric matrix.") from None
    if len(Xs) != len(ys) or not Xs:
        raise InputError(f"{path} has {len(Xs)} cells of features and {len(ys)} of labels.")
    for task, (X, y) in enumerate(zip(Xs, ys, strict=True), 1):
        if X.shape != (y.size, Xs[0].shape[1]):
            raise InputError(
                f"{path}, cell {task}: {y.size} labels need features of shape {(y.size, Xs[0].shape[1])}, not "
                f"{X.shape}."
            )
    ids = np.repeat([f"{task:0{len(str(len(ys)))}}" for task in range(1, len(ys) + 1)], [y.size for y in ys])
    columns = {MATLAB_TASK: ids, MATLAB_TARGET: np.concatenate([y.ravel() for y in ys])}
    columns |= {f"x{place}": column for place, column in enumerate(np.vstack(Xs).T, 1)}
    return Sheet(
        str(path),
        list(columns),
        [Cells(pa.array(column)) for column in columns.values()],
        np.arange(len(ids)),
    )


def as_pandas(values: Any) -> Any:
    """A table or column of polars or pyarrow as one of pandas. Anything else stays as it is."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values
    values = values.collect() if hasattr(values, "collect_schema") and hasattr(values, "collect") else values
    return values.to_pandas() if hasattr(values, "to_pandas") else values
