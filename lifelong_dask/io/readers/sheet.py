"""Cells as a file holds them, before any column has a type, and finding the header among them."""

import datetime as dt
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.errors import InputError, closest
from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.table import plain_name

# The header is looked for among this many rows.
HEADER_ROWS = 100
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_FOOTER_ROWS = 10


@dataclass(frozen=True)
class Cells:
    array: pa.Array
    # In a column of mixed types, the cells that were numbers already and need no parsing.
    exact: Floats | None = None
    # Why the column cannot be read, which matters only if it is used.
    fault: str | None = None

    @staticmethod
    def of_objects(values: Sequence[Any]) -> "Cells":
        values = [None if isinstance(value, str) and not value else value for value in values]
        if any(isinstance(value, dt.timedelta) for value in values):
            values = list(map(_seconds, values))
        numeric = [isinstance(v, int | float | np.number) and not isinstance(v, bool) for v in values]
        exact = np.array(
            [value if number else np.nan for value, number in zip(values, numeric, strict=True)], dtype=float
        )
        return Cells(pa.array([cell_text(value) for value in values], pa.string()), exact if any(numeric) else None)

    def filter(self, keep: Mask) -> "Cells":
        return Cells(self.array.filter(pa.array(keep)), None if self.exact is None else self.exact[keep], self.fault)

    @property
    def is_text(self) -> bool:
        kind = self.array.type
        return pa.types.is_string(kind) or pa.types.is_large_string(kind)

    def text(self) -> pa.Array:
        """Every cell as text, null where empty; the same whichever format held the value."""
        if self.is_text:
            return self.array
        if pa.types.is_integer(self.array.type):
            return self.array.cast(pa.string())
        encoded = pc.dictionary_encode(self.array)
        if pa.types.is_null(self.array.type):
            return pa.nulls(len(self.array), pa.string())
        return pa.array(map(cell_text, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _seconds(value: Any) -> Any:
    """Among durations, a workbook gives one below a day as a time of day."""
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value) - dt.datetime.min
    return value.total_seconds() if isinstance(value, dt.timedelta) else value


def cell_text(value: Any) -> str | None:
    if isinstance(value, float | np.floating):
        whole = value.is_integer() and abs(float(value)) < 1e18
        return None if math.isnan(value) else f"{value:.0f}" if whole else str(value)
    if isinstance(value, dt.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, bytes):
        # Some writers do not mark text as text. Other bytes are an id such as a hash.
        text = value.rstrip(b"\0").decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    return None if value is None else str(value)


@dataclass(frozen=True)
class Sheet:
    """Some or all rows of one file."""

    file: str
    names: list[str]
    cells: list[Cells]
    # Each row's number in the file's own order, and the words for such a number ("line 7").
    numbers: Ints
    locate: Callable[[int], str] = lambda number: f"row {number + 1}"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    # Whether options such as --missing can be given for it.
    from_file: bool = True

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, name: str, row: int) -> str:
        return f"{self.file}, column {name!r}, {self.locate(int(self.numbers[row]))}"

    def find(self, name: str) -> int | None:
        """Spaces, underscores and letter case count only if the name is otherwise ambiguous."""
        indices = [index for index, header in enumerate(self.names) if header == name]
        indices = indices or [
            index for index, header in enumerate(self.names) if plain_name(header) == plain_name(name)
        ]
        if len(indices) > 1:
            raise InputError(f"{self.file} has {len(indices)} columns called {name!r}. Rename all but one.")
        return indices[0] if indices else None

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def column(self, name: str) -> Cells:
        index = self.find(name)
        if index is None:
            raise InputError(
                f"{self.file} has no column {name!r}.{closest(name, self.names)} It has {listing(self.names, 30)}."
            )
        if fault := self.cells[index].fault:
            raise InputError(f"{self.file}, column {name!r}, {fault}")
        return self.cells[index]

    def task_columns(self, task: str, required: bool = False) -> list[str]:
        """The column of that name, or else the several that it lists between commas. Empty if none is there."""
        names = [task] if self.has(task) else [name.strip() for name in task.split(",")]
        if not required and not any(map(self.has, names)):
            return []
        for name in names:
            self.column(name)
        return [self.names[self.find(name) or 0] for name in names]

    def filter(self, keep: Mask) -> "Sheet":
        return replace(self, cells=[cells.filter(keep) for cells in self.cells], numbers=self.numbers[keep])

    def without_empty(self, name: str) -> "Sheet":
        filled = pc.not_equal(pc.utf8_trim_whitespace(self.column(name).text()), "").fill_null(False)
        keep = filled.to_numpy(zero_copy_only=False)
        note = f"{self.file}: left out {plural(int((~keep).sum()), 'row')} with no {name!r}."
        return self if keep.all() else replace(self.filter(keep), notes=[*self.notes, note])

    def tidied(self, last: bool) -> "Sheet":
        """Without blank rows, repeats of the header and, at the end of the file, totals and remarks."""
        blank, header = np.ones(len(self), dtype=bool), np.full(len(self), len(self.names) > 1)
        for name, cells in zip(self.names, self.cells, strict=True):
            if blank.any() or header.any():
                text = pc.utf8_trim_whitespace(cells.text()).fill_null("")
                # A file that was saved twice, with two separators, ends in rows of both.
                blank &= pc.equal(pc.utf8_trim(text, ",;"), "").to_numpy(zero_copy_only=False)
                header &= pc.equal(text, "" if name.startswith("unnamed ") else name).to_numpy(zero_copy_only=False)
        keep, notes = ~(blank | header), list(self.notes)
        for row in np.flatnonzero(keep)[: -_FOOTER_ROWS - 1 : -1] if last else ():
            texts = [(cell_text(cells.array[row].as_py()) or "").strip() for cells in self.cells]
            if not self._is_footer(texts, row):
                break
            keep[row] = False
            notes.append(
                f"{self.file}, {self.locate(int(self.numbers[row]))} is a total or a remark, not a row: "
                f"{listing(filter(None, texts), 3)}."
            )
        return replace(self if keep.all() else self.filter(keep), notes=notes)

    def _is_footer(self, texts: list[str], row: int) -> bool:
        index, first = next((index, text) for index, text in enumerate(texts) if text)
        remark = len(texts) > 2 and not any(texts[1:]) and not re.fullmatch(r"[\w.,+-]+", first)
        unique = pc.sum(pc.equal(self.cells[index].text(), first)).as_py() in (0, 1)
        return bool(unique and (remark or TOTAL.fullmatch(first)))


def clean_name(name: Any, index: int) -> str:
    text = " ".join(
        unicodedata.normalize("NFC", cell_text(name) or "").replace("\ufeff", "").replace("\u200b", "").split()
    )
    return text or f"unnamed {index + 1}"


def find_header(rows: Iterable[Sequence[Any]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well a row does as the header (wanted names, then filled cells), and the best row's index."""
    names, ratings = {plain_name(name) for name in wanted}, []
    for row in rows:
        cells = [plain_name(clean_name(cell, 0)) for cell in row if str(cell).strip()]
        ratings.append((len(names.intersection(cells)), len(cells)))
    if not any(width for _, width in ratings):
        return (0, 0), 0
    found = max(found for found, _ in ratings)
    usual = Counter(width for _, width in ratings if width).most_common(1)[0][0]
    # A title above the table may hold a wanted name too, but it is not as wide.
    index = max(
        range(len(ratings)), key=lambda index: (ratings[index][0] == found, min(ratings[index][1], usual), -index)
    )
    return ratings[index], index
