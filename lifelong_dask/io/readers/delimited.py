"""CSV and its relatives: the encoding, the separator and the header are worked out from the file."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached
from pyarrow import csv as arrow_csv

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.io.readers.paths import is_remote, opened, opened_in_part, version_of
from lifelong_dask.io.readers.sheet import HEADER_ROWS, Cells, Sheet, clean_name, find_header
from lifelong_dask.io.readers.stretches import Stretch, stretches_of

SEPARATORS = ",;\t| "
# So much of a file shows its format and how dense its cells are, and so much its encoding and its header.
_PEEKED_BYTES, _HEAD_BYTES = 2**15, 2**20
_CHUNK_BYTES = 2**24
_CHUNK_CELLS = 2_000_000
_ROW_NAMES = "\0row names"
# A few accents are too little evidence to choose among all the world's code pages, so others need --encoding.
_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "cp932",
    "gb18030",
)


@cached(LRUCache(1_000), version_of, threading.Lock())
def peek(path: Path) -> tuple[Any, bytes]:
    """The function that opens a file, which may be compressed, and its first bytes after that."""
    with opened_in_part(path) as file:
        head = file.read(_PEEKED_BYTES)
        opener: Any = gzip.open if head[:2] == b"\x1f\x8b" else bz2.open if re.match(rb"BZh\d1AY&SY", head) else open
        if opener is open:
            return open, head
        file.seek(0)
        return opener, opener(file, "rb").read(_PEEKED_BYTES)


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    opener = peek(path)[0]
    with opened(path) as file:
        yield file if opener is open else opener(file, "rb")


def given_separator(options: FormatOptions) -> str | None:
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"The separator must be one ASCII character or 'tab', not {separator!r}.")
    return separator


def records(lines: Iterator[str] | IO[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _with_row_names(header: list[str], rows: list[list[str]], quoted: bool) -> list[str]:
    """R's write.table starts each row with a name of its own, and gives those no header cell.

    An unquoted decimal comma also makes rows longer. So the names must be quoted as R quotes them, or count the rows.
    """
    names = [row[0] for row in rows]
    longer = len(rows) > 1 and all(len(row) == len(header) + 1 for row in rows[:-1]) and any(row[-1] for row in rows)
    counted = names == [str(number + 1) for number in range(len(names))]
    return [_ROW_NAMES, *header] if longer and len(set(names)) == len(names) and (quoted or counted) else header


@dataclass(frozen=True)
class DelimitedFile:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    header_lines: int
    # Arrow's reader is far faster, but it cannot skip spaces before a quote.
    regular: bool
    # If only a part of the file is to be read.
    stretch: Stretch | None = None

    @staticmethod
    def sniff(path: Path, wanted: Sequence[str], options: FormatOptions) -> "DelimitedFile":
        with _unpacked(path) as file:
            head = file.read(_HEAD_BYTES)
        encoding = (
            options.encoding
            or chardet.detect(head, max_bytes=_HEAD_BYTES, include_encodings=_ENCODINGS)["encoding"]
            or "utf-8"
        )
        try:
            encoding = codecs.lookup(encoding).name.replace("ascii", "utf-8")
            text = head.decode(encoding, errors="ignore")
        except LookupError:
            raise InputError(f"Unknown text encoding {encoding!r}.") from None
        unbroken = b"\x00" in head and not re.search("[\r\n]", text)
        if unbroken or "\x00" in text.partition("\n")[0] or 50 * text.count("\x00") > len(text):
            raise InputError(
                f"{path} is not a text table. Tables can be CSV, TSV, Parquet, Excel, MATLAB, SPSS, Stata or R files."
            )
        readings: list[tuple[tuple[int, bool, int], str, list[str], int]] = []
        for separator in given_separator(options) or SEPARATORS:
            reader = records(io.StringIO(text, newline=""), separator)
            rows: list[tuple[list[str], int]] = []
            try:
                rows.extend((row, reader.line_num) for row in itertools.islice(reader, HEADER_ROWS))
            except csv.Error:
                continue
            if options.header:
                fitting = sum(len(row) == len(options.header) for row, _ in rows)
                readings.append(((fitting, separator != " ", 0), separator, list(options.header), 0))
                continue
            (found, width), index = find_header((row for row, _ in rows), wanted)
            if width:
                # Spaces also part the words of a name, so they count only if they alone reveal the columns.
                quoted = all(line[:1] == '"' for line in text.splitlines()[index : index + 3])
                like_r = separator != "," or quoted
                header = _with_row_names(
                    rows[index][0], [row for row, _ in rows[index + 1 :] if row and like_r], quoted
                )
                readings.append(((found, separator != " ", width), separator, header, rows[index][1]))
        if not readings:
            raise InputError(f"{path} is empty." if not text.strip() else f"{path} has a quote that is never closed.")
        _, separator, header, lines = max(readings, key=lambda reading: reading[0])
        return DelimitedFile(
            path, encoding, separator, header, lines, separator != " " and f'{separator} "' not in text
        )

    def sheets(self) -> Iterator[Sheet]:
        chunks = self._raw_sheets()
        held = next(chunks)
        for sheet in chunks:
            yield held.tidied(last=False)
            held = sheet
        yield held.tidied(last=self.stretch is None or self.stretch.last)

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self.stretch.read(self.path)) if self.stretch else _unpacked(self.path)

    @property
    def _skipped_lines(self) -> int:
        return 0 if self.stretch and self.stretch.start else self.header_lines

    def _raw_sheets(self) -> Iterator[Sheet]:
        skipped = int(self.header[0] == _ROW_NAMES)
        names = [clean_name(name, index) for index, name in enumerate(self.header[skipped:])]
        notes = (
            []
            if self.encoding.startswith("utf")
            else [f"Read {self.path} as {self.encoding}; --encoding sets another."]
        )
        done = 0
        for columns in self._chunks():
            numbers = np.arange(done, done + len(columns[0]))
            yield Sheet(
                str(self.path),
                names,
                list(map(Cells, columns[skipped:])),
                numbers,
                self._line,
                self.separator,
                [] if done else notes,
            )
            done += len(numbers)

    def _chunks(self) -> Iterator[list[pa.Array]]:
        done = 0
        try:
            for columns in self._regular_chunks() if self.regular else ():
                done += len(columns[0])
                yield columns
            if done:
                return
        except (pa.ArrowInvalid, UnicodeError):
            pass  # The careful reader goes on from here, and names the line if there is a fault.
        rows = (row for row, _ in itertools.islice(self._rows(), done, None))
        while (chunk := list(itertools.islice(rows, _CHUNK_CELLS // len(self.header) + 1))) or not done:
            yield [pa.array([row[index] or None for row in chunk], pa.string()) for index in range(len(self.header))]
            done += len(chunk) + 1

    def _regular_chunks(self) -> Iterator[list[pa.Array]]:
        names = [str(index) for index in range(len(self.header))]
        encoding = "utf8" if self.encoding in ("utf-8", "utf-8-sig") else self.encoding
        with self._open() as file:
            # Arrow reads ahead on a thread, which aborts the process if it still holds a Python file when that ends.
            is_plain = isinstance(file, io.BufferedReader) and not is_remote(self.path)
            reader = arrow_csv.open_csv(
                pa.OSFile(os.fsencode(self.path)) if is_plain else file,
                arrow_csv.ReadOptions(
                    column_names=names,
                    skip_rows=self._skipped_lines,
                    block_size=_CHUNK_BYTES,
                    encoding=encoding,
                    use_threads=True,
                ),
                arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
            for batch in reader:
                if pc.any(pc.match_substring(batch.columns[-1], "\n")).as_py():
                    raise pa.ArrowInvalid("A quote that is never closed may have swallowed the lines after it.")
                yield batch.columns

    def _rows(self) -> Iterator[tuple[list[str], int]]:
        """Each row at the header's width, with the line that it starts on."""
        before = self._skipped_lines + (self.stretch.lines_before if self.stretch else 0)
        width, line = len(self.header), before + 1
        needed = max(index for index, name in enumerate(self.header) if name.strip()) + 1
        with self._open() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            lines = itertools.islice(file, self._skipped_lines, None)
            # Spaces after a closing quote are padding, which the strict reader would refuse.
            padding = re.compile(rf'(?<=[^"]") +(?={re.escape(self.separator)}|\r?$)')
            reader = records((padding.sub("", text).rstrip("\x1a") for text in lines), self.separator, strict=True)
            try:
                for row in reader:
                    remark = not any(cell.strip() for cell in row[1:]) and (
                        needed > 2 or not "".join(row).strip(" \t,;")
                    )
                    if (len(row) < needed and not remark) or any(cell.strip(" \t,;") for cell in row[width:]):
                        raise InputError(
                            f"{self.path}, line {line} has {len(row)} fields, but the header has {width}. Quote any "
                            f"value that holds {self.separator!r}, or name the separator with --separator."
                        )
                    if row:
                        yield (row + [""] * width)[:width], line
                    line = before + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {line} has a quote that is not closed properly ({error})."
                ) from None
            except UnicodeError:
                raise InputError(
                    f"{self.path} is not valid {self.encoding}. Name its encoding with --encoding."
                ) from None

    def _line(self, number: int) -> str:
        return f"line {next(itertools.islice(self._rows(), number, None))[1]}"


def in_stretches(path: Path, wanted: Sequence[str], options: FormatOptions, most_bytes: int) -> list[DelimitedFile]:
    """Which can be read in any order. There are none if the file is short, or must be read from its start."""
    if path.stat().st_size <= most_bytes or peek(path)[0] is not open:
        return []
    whole = DelimitedFile.sniff(path, wanted, options)
    as_in_ascii = '\n"'.encode(whole.encoding).endswith(b'\n"')
    return [replace(whole, stretch=stretch) for stretch in stretches_of(path, most_bytes)] if as_in_ascii else []


def stream_sheets(lines: IO[str], options: FormatOptions) -> Iterator[Sheet]:
    """A sheet for each row as it arrives. Nothing can be looked up ahead, so the first line is the header."""
    try:
        header = next((line for line in lines if line.strip()), "")
        separator = given_separator(options) or max(SEPARATORS.strip(" "), key=header.count)
        reader = records(itertools.chain([header], lines), separator, strict=True)
        names = [clean_name(name, index) for index, name in enumerate(next(reader))]
        for row in filter(any, reader):
            if len(row) != len(names):
                raise InputError(
                    f"Standard input, line {reader.line_num} has {len(row)} fields, but the header has {len(names)}."
                )
            cells = [Cells(pa.array([cell or None], pa.string())) for cell in row]
            yield Sheet("Standard input", names, cells, np.array([reader.line_num]), "line {}".format, separator)
    except (csv.Error, UnicodeError) as error:
        raise InputError(f"Cannot read standard input as CSV: {error}") from None
