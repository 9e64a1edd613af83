"""Writing tables for users: Parquet, and CSV in which no text can become a formula."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lifelong_dask.errors import InputError
from lifelong_dask.store.files import replacing

_FORMULA = r"\s*[=+\-@\t\r]"
_HARMLESS = r"\s*[+-]?[\d.,]*([eE][+-]?\d+)?%?\s*"


def defused(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_HARMLESS, text) else text


def write_csv(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    with replacing(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            frame = frame.copy(deep=False)
            for place, (_, column) in enumerate(list(frame.items())):
                if not pd.api.types.is_numeric_dtype(column):
                    text = column.astype("str")
                    risky = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_HARMLESS, na=False)
                    frame.isetitem(place, text.where(~risky, "'" + text).array)
            header = [defused(str(name)) for name in frame.columns] if number == 0 else False
            # With CRLF as the line end, a cell that holds either character is quoted.
            frame.to_csv(file, index=False, header=header, lineterminator="\r\n")


def write_parquet(path: str | Path, frames: Iterable[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with replacing(Path(path)) as draft, pq.ParquetWriter(draft, first.schema) as file:
        for table in itertools.chain([first], tables):
            file.write_table(table.cast(first.schema))


def write_table(path: str, frames: Iterable[pd.DataFrame]) -> None:
    """Parquet if the name says so, and otherwise CSV."""
    if "://" in path:
        raise InputError("Tables are written to a local path.")
    (write_parquet if path.lower().endswith(".parquet") else write_csv)(path, frames)
