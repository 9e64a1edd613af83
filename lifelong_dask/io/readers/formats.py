"""Files of every supported format, and data frames, as sheets of cells."""

import sys
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.io.readers.delimited import DelimitedFile, in_stretches, peek
from lifelong_dask.io.readers.folders import Partition, folder_files, partition_values
from lifelong_dask.io.readers.matlab import matlab_sheet
from lifelong_dask.io.readers.packages import package_frame
from lifelong_dask.io.readers.paths import is_remote, opened, opened_in_part, path_of, version_of
from lifelong_dask.io.readers.sheet import Cells, Sheet, clean_name
from lifelong_dask.io.readers.workbooks import workbook_sheet

_SUFFIXES = {
    "delimited": (".csv", ".tsv", ".tab", ".txt"),
    "parquet": (".parquet", ".pq"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "matlab": (".mat",),
    "Stata": (".dta",),
    "SPSS": (".sav", ".zsav"),
    "R": (".rds", ".rda", ".rdata"),
}
_MAGIC = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"MATLAB ": "matlab",
    b"<stata_d": "Stata",
    b"$FL2": "SPSS",
    b"$FL3": "SPSS",
}
_COMPRESSED = (".gz", ".bz2")
_COMPRESSION = 4
_BATCH_CELLS = 4_000_000
_PACKAGES = ("Stata", "SPSS", "R")


def table_stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).stem


def format_by_name(path: Path) -> str | None:
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def format_of(path: Path) -> str:
    """The content decides, since exports often carry the wrong ending."""
    with _reading(path):
        opener, head = peek(path)
    # R's files are compressed, and Stata's older ones have no signature.
    by_name = format_by_name(path)
    return next(
        (name for magic, name in _MAGIC.items() if opener is open and head.startswith(magic)),
        by_name if by_name in _PACKAGES else "delimited",
    )


def folder_tables(folder: Path) -> tuple[list[Path], list[Path]]:
    return folder_files(folder, format_by_name)


def parquet_metadata(path: Path) -> Any:
    with _reading(path), opened_in_part(path) as file:
        return pq.read_metadata(file)


@cached(LRUCache(100_000), version_of, threading.Lock())
def estimated_cells(path: Path) -> int:
    size, kind = path.stat().st_size, format_of(path)
    if kind == "parquet":
        return (metadata := parquet_metadata(path)).num_rows * metadata.num_columns
    if kind != "delimited":
        return size // 8
    opener, head = peek(path)
    size *= 1 if opener is open else _COMPRESSION
    return size * (max(map(head.count, (b",", b";", b"\t", b"|"))) + head.count(b"\n")) // max(len(head), 1)


@dataclass(frozen=True)
class FilePart:
    """A file, a stretch of a CSV file or a row group, with the columns that its folders' names spell."""

    path: Path
    partition: Partition
    stretch: DelimitedFile | None = None
    group: int | None = None

    @staticmethod
    def whole(path: Path) -> "FilePart":
        return FilePart(path, partition_values(path))

    def cut(self, wanted: Sequence[str], options: FormatOptions, most_bytes: int) -> list["FilePart"]:
        """Into parts that can be read in any order, where that is possible."""
        if format_of(self.path) == "parquet":
            return [replace(self, group=group) for group in range(parquet_metadata(self.path).num_row_groups)] or [self]
        with _reading(self.path):
            found = in_stretches(self.path, wanted, options, most_bytes) if format_of(self.path) == "delimited" else []
        return [replace(self, stretch=stretch) for stretch in found] or [self]

    def sheets(self, wanted: Sequence[str], options: FormatOptions) -> Iterator[Sheet]:
        """In one or more chunks. `wanted` are names that the header is expected to hold."""
        with _reading(self.path):
            if self.stretch:
                sheets: Iterable[Sheet] = self.stretch.sheets()
            else:
                sheets = (
                    _file_sheets(self.path, wanted, options)
                    if self.group is None
                    else parquet_sheets(self.path, [self.group])
                )
            for sheet in sheets:
                yield with_partition(sheet, self.partition)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}, which may be cut short or damaged: {error}") from None


def _file_sheets(path: Path, wanted: Sequence[str], options: FormatOptions) -> Iterable[Sheet]:
    kind = format_of(path)
    if kind == "delimited":
        return DelimitedFile.sniff(path, wanted, options).sheets()
    if kind == "parquet":
        return parquet_sheets(path)
    if kind == "workbook":
        return [workbook_sheet(path, wanted, options).tidied(last=True)]
    with _on_disk(path) as local:
        sheet = frame_sheet(package_frame(local, kind, options.sheet)) if kind in _PACKAGES else matlab_sheet(local)
    return [replace(sheet, file=str(path), from_file=True)]


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """For readers that take only a name."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
        yield copy


def with_partition(sheet: Sheet, partition: Partition) -> Sheet:
    """A column that the file has itself wins."""
    added = {clean_name(name, 0): value for name, value in partition.items() if not sheet.has(name)}
    cells = [Cells(pa.repeat(pa.scalar(value, pa.string()), len(sheet))) for value in added.values()]
    return replace(sheet, names=[*sheet.names, *added], cells=[*sheet.cells, *cells])


def parquet_sheets(
    path: Path | str, groups: Sequence[int] | None = None, first: int = 0, stop: int = sys.maxsize
) -> Iterator[Sheet]:
    """Of those row groups, the rows from `first` up to `stop`."""
    # Arrow knows a column of pandas periods only once this is loaded, and otherwise gives their ordinals.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401

    # In nanoseconds, Spark's timestamps beyond the year 2262 would wrap around.
    with (
        opened(path_of(path)) as source,
        pq.ParquetFile(source, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit="us") as file,
    ):
        done = first + sum(file.metadata.row_group(group).num_rows for group in range(groups[0] if groups else 0))
        size = max(_BATCH_CELLS // max(file.metadata.num_columns, 1), 1)
        batches = _between(file.iter_batches(size, row_groups=groups, use_threads=False), first, stop)
        for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
            kept = [
                index
                for index, name in enumerate(batch.column_names)
                if not name.startswith(("__index_level_", "__null_dask_index__"))
            ]
            names = [clean_name(batch.column_names[index], index) for index in kept]
            cells = [_arrow_cells(batch.column(index)) for index in kept]
            yield Sheet(str(path), names, cells, np.arange(done, done + batch.num_rows))
            done += batch.num_rows


def _between(batches: Iterable[pa.RecordBatch], first: int, stop: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if first < len(batch):
            yield batch[max(first, 0) : stop]
        first, stop = first - len(batch), stop - len(batch)
        if stop <= 0:
            return


def _arrow_cells(array: pa.Array | pa.ChunkedArray) -> Cells:
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        array = array.cast(pa.large_string() if pa.types.is_string_view(array.type) else pa.large_binary())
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


def _series_cells(series: Any) -> Cells:
    # Arrow's own search for NaN is several times as slow.
    if series.dtype == np.float64 and not np.isnan(values := series.to_numpy()).any():
        return Cells(pa.array(values))
    try:
        return _arrow_cells(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return Cells.of_objects(series.astype(object).where(series.notna(), None).tolist())


def frame_sheet(frame: Any, title: str = "the data frame") -> Sheet:
    cells = [_series_cells(series) for _, series in frame.items()]
    names = [clean_name(name, index) for index, name in enumerate(frame.columns.tolist())]
    return Sheet(title, names, cells, np.arange(len(frame)), from_file=False)


def series_sheet(series: Any, name: Any, title: str) -> Sheet:
    return Sheet(title, [clean_name(name, 0)], [_series_cells(series)], np.arange(len(series)), from_file=False)


def write_frame(frame: Any, path: Path) -> None:
    sheet = frame_sheet(frame)
    pq.write_table(pa.table([cells.array for cells in sheet.cells], names=sheet.names), path)


def as_pandas(values: Any) -> Any:
    """A table or column of polars or pyarrow as one of pandas. Anything else stays as it is."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values
    values = values.collect() if hasattr(values, "collect_schema") and hasattr(values, "collect") else values
    return values.to_pandas() if hasattr(values, "to_pandas") else values
