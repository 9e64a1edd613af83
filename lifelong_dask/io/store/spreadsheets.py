"""Writing tables for users: in the format that the name says, and so that no text can become a formula."""

import bz2
import gzip
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.core.errors import InputError
from lifelong_dask.io.store.files import replacing

_WORKBOOK_ROWS = 2**20
# Names that promise a format which is not written.
_UNWRITTEN = (
    ".xls",
    ".xlsm",
    ".xlsb",
    ".ods",
    ".html",
    ".htm",
    ".pdf",
    ".zip",
    ".xz",
    ".zst",
    ".feather",
    ".arrow",
    ".pq",
    ".jsonl",
    ".zarr",
    ".dta",
    ".sav",
    ".rds",
    ".mat",
    ".pkl",
    ".xml",
)
_FORMULA = r"\s*[=+\-@\t\r]"
_HARMLESS = r"\s*[+-]?[\d.,]*([eE][+-]?\d+)?%?\s*"


def defused(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_HARMLESS, text) else text


def as_given(text: pd.Series) -> pd.Series:
    """The reverse of `defused`."""
    rest = text.str[1:]
    return text.mask(text.str.startswith("'") & rest.str.match(_FORMULA) & ~rest.str.fullmatch(_HARMLESS), rest)


def write_csv(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    """With tabs, or compressed, if the name says so."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:]]
    opened: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(Path(path).suffix.lower(), open)
    with replacing(path) as draft, opened(draft, "wt", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            frame = frame.copy(deep=False)
            for index, (_, column) in enumerate(list(frame.items())):
                if not pd.api.types.is_numeric_dtype(column):
                    text = column.astype("str")
                    risky = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_HARMLESS, na=False)
                    frame.isetitem(index, text.where(~risky, "'" + text).array)
            header = [defused(str(name)) for name in frame.columns] if number == 0 else False
            # With CRLF as the line end, a cell that holds either character is quoted.
            frame.to_csv(
                file, sep="\t" if ".tsv" in suffixes else ",", index=False, header=header, lineterminator="\r\n"
            )


def write_parquet(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    """A column's type is known only after the last frame, so the frames wait on the disk."""
    with replacing(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as waiting:
        schemas, gappy = [], set()
        for frame in frames:
            table = pa.Table.from_pandas(frame, preserve_index=False)
            gappy |= {name for name in table.column_names if table[name].null_count}
            schemas.append(table.schema)
            with pa.ipc.new_stream(waiting, table.schema) as stream:
                stream.write(table)
        schema = _common_schema(schemas, gappy)
        waiting.seek(0)
        with pq.ParquetWriter(draft, schema) as file:
            for _ in schemas:
                file.write_table(pa.ipc.open_stream(waiting).read_all().cast(schema))


def _common_schema(schemas: Sequence[pa.Schema], gappy: Collection[str]) -> pa.Schema:
    """A column whose frames differ in type becomes text, which loses nothing."""
    fields = []
    for name in schemas[0].names:
        types = {schema.field(name).type for schema in schemas} - {pa.null()}
        fields.append((name, pa.large_string() if len(types) > 1 else next(iter(types), pa.null())))
    schema = pa.schema(fields)
    # pandas reads integers with gaps as floats, which rounds ids, unless the file says otherwise.
    nullable = {name: str(kind).title().replace("Ui", "UI") for name, kind in fields if pa.types.is_integer(kind)}
    empty = schema.empty_table().to_pandas().astype({name: nullable[name] for name in nullable.keys() & gappy})
    return pa.Table.from_pandas(empty, schema, preserve_index=False).schema


def write_json(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    """A list of objects."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, frame in enumerate(frame for frame in frames if len(frame)):
            file.write(
                "," * (number > 0)
                + frame.to_json(orient="records", date_format="iso", double_precision=15, force_ascii=False)[1:-1]
            )
        file.write("]\n")


def write_workbook(
    path: str | Path, frames: Iterable[pd.DataFrame], further: Mapping[str, pd.DataFrame] | None = None
) -> None:
    frame = pd.concat(frames, ignore_index=True)
    if len(frame) >= _WORKBOOK_ROWS:
        raise InputError(
            f"A workbook holds {_WORKBOOK_ROWS - 1:,} rows, and these are {len(frame):,}. Write .csv or .parquet."
        )
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with (
        replacing(path) as draft,
        pd.ExcelWriter(draft, "xlsxwriter", engine_kwargs={"options": options}) as book,
    ):
        for name, sheet in {"Rows": frame, **(further or {})}.items():
            dates = sheet.select_dtypes("datetime")
            days = {name: column.dt.date for name, column in dates.items() if (column == column.dt.normalize()).all()}
            sheet.assign(**days).to_excel(book, sheet_name=name, index=False, freeze_panes=(1, 0))
            book.sheets[name].set_column(0, sheet.shape[1], 19)


def check_table_name(path: str) -> None:
    """Before the work starts."""
    if (suffix := Path(path).suffix.lower()) in _UNWRITTEN:
        raise InputError(f"A table cannot be written as {suffix}. Use .csv, .tsv, .csv.gz, .xlsx, .json or .parquet.")


def write_table(path: str, frames: Iterable[pd.DataFrame]) -> None:
    check_table_name(path)
    writers = {".parquet": write_parquet, ".xlsx": write_workbook, ".json": write_json}
    writers.get(Path(path).suffix.lower(), write_csv)(path, frames)
