"""Writing tables for users: Parquet, and CSV in which no text can become a formula."""

import re
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.core.errors import InputError
from lifelong_dask.io.store.files import replacing

_FORMULA = r"\s*[=+\-@\t\r]"
_HARMLESS = r"\s*[+-]?[\d.,]*([eE][+-]?\d+)?%?\s*"


def defused(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_HARMLESS, text) else text


def write_csv(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    with replacing(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            frame = frame.copy(deep=False)
            for index, (_, column) in enumerate(list(frame.items())):
                if not pd.api.types.is_numeric_dtype(column):
                    text = column.astype("str")
                    risky = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_HARMLESS, na=False)
                    frame.isetitem(index, text.where(~risky, "'" + text).array)
            header = [defused(str(name)) for name in frame.columns] if number == 0 else False
            # With CRLF as the line end, a cell that holds either character is quoted.
            frame.to_csv(file, index=False, header=header, lineterminator="\r\n")


def write_parquet(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    """A column's type is known only after the last frame, so the frames wait on the disk."""
    with replacing(Path(path)) as draft, tempfile.TemporaryFile(dir=draft.parent) as waiting:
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


def write_table(path: str, frames: Iterable[pd.DataFrame]) -> None:
    """Parquet if the name says so, and otherwise CSV."""
    if "://" in path:
        raise InputError("Tables are written to a local path.")
    (write_parquet if path.lower().endswith(".parquet") else write_csv)(path, frames)
