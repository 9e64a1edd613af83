"""Deciding what each column holds, and turning its cells into values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.numerics.threads import lazy
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.data.panel.codes import code_times, written
from lifelong_dask.data.table import Column, plain_name
from lifelong_dask.data.task_names import joined_ids
from lifelong_dask.io.readers.dates import DIGIT_DATES, read_dates, seconds_of
from lifelong_dask.io.readers.numbers import MARKS, matches, plain_numbers, read_numbers
from lifelong_dask.io.readers.sheet import Sheet

_MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "nat",
    "null",
    "(null)",
    "\\n",
    "-",
    "--",
    "–",
    "—",
    "?",
    ".",
)
# These can name a category, so they mean "missing" among numbers and dates only.
_NOT_A_NUMBER = ("none", "nil", "missing", "unknown", "#value!", "#div/0!", "#ref!", "#num!", "#null!", "#name?")
_BOOLEANS = {"true": "True", "false": "False"}
# A few numbers among words are categories ("1", "2", "3+"); more than this many are a numeric column.
_MOST_NUMBERED_CATEGORIES = 20
_LARGEST = 1e100
_FIRST_DIGIT_DATE, _FIRST_CODE = 190001, 19001
_MOST_CODES = 10_000
# The start of 2024, for an example of a code.
_EXAMPLE_TIME = 1_704_067_200.0

# By the kind of column: the decimal marks, or the date orders, that a file has shown.
Evidence = dict[str, set[str]]


def spells_missing(text: str) -> bool:
    return text.lower() in _MISSING


def trimmed(text: pa.Array) -> pa.Array:
    # Fixed-width exports pad with NUL.
    return pc.utf8_trim_whitespace(pc.utf8_rtrim(text, "\0"))


def _without(text: pa.Array, words: Iterable[str]) -> pa.Array:
    listed = pc.is_in(pc.utf8_lower(text), pa.array([word.lower() for word in words], text.type))
    return pc.if_else(listed, pa.scalar(None, text.type), text)


def _each_once(text: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`change(text)`, from the distinct cells if they are few."""
    if len(text) < 10_000 or len(pc.unique(text[:1_000])) > 100:
        return change(text)
    encoded = pc.dictionary_encode(text)
    return change(encoded.dictionary).take(encoded.indices)


def _composed(text: pa.Array) -> pa.Array:
    """One spelling for each accented letter, and for the space."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    return pa.array(text.to_pandas().str.normalize("NFC").str.replace("\xa0", " "), pa.large_string())


def task_ids(sheet: Sheet, name: str) -> pa.Array:
    """Ids stay text: 007 is not 7, and NA can be a name."""
    if len(parts := sheet.task_columns(name, required=True)) > 1:
        return joined_ids([as_whole_numbers(task_ids(sheet, part)) for part in parts])
    cells = sheet.column(name)
    ids = cells.text() if pa.types.is_integer(cells.array.type) else _composed(trimmed(cells.text()))
    empty = pc.equal(ids, "").fill_null(True)
    if pc.any(empty).as_py():
        raise InputError(
            f"{sheet.where(name, pc.index(empty, True).as_py())}: the task is empty. Fill it in, or remove the row."
        )
    return ids


@dataclass(frozen=True)
class Tally:
    numbers: int = 0
    dates: int = 0
    words: int = 0
    distinct: int = 0
    # Whether all cells have the form 2019-01.
    months: bool = False


class Reading:
    """One column of one sheet under every convention that it might follow."""

    def __init__(self, sheet: Sheet, name: str, options: FormatOptions) -> None:
        self.sheet, self.name, self._options = sheet, name, options
        self._cells = sheet.column(name)
        kind = self._cells.array.type
        self._typed_date = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        self._typed_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    @lazy
    def _text(self) -> pa.Array:
        text, missing = self._cells.text(), (*_MISSING, *_NOT_A_NUMBER, *self._options.missing)
        text = _each_once(text, lambda cells: _without(trimmed(cells), missing))
        exact = self._cells.exact
        return text if exact is None else pc.if_else(pa.array(np.isnan(exact)), text, pa.scalar(None, text.type))

    @lazy
    def _plain(self) -> Floats | None:
        """The values, if the column is plainly numbers with a decimal point."""
        if self._typed_number:
            return self._cells.array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self._cells.exact is not None or not self._cells.is_text or self._options.decimal == ",":
            return None
        values = plain_numbers(self._cells.array)
        values = plain_numbers(self._text) if values is None else values
        return values if values is not None and not self._dots_may_group() else None

    def _dots_may_group(self) -> bool:
        """Whether the first cells leave it open that 1.234 is a thousand and more."""
        if matches(self._cells.array[:200], r"\.(\d{0,2}|\d{4,})\s*$|^\s*-?0\.").any():
            return False
        return bool(pc.any(pc.match_substring(self._cells.array, ".")).as_py())

    @lazy
    def numbers(self) -> dict[str, Floats]:
        if self._plain is not None:
            return dict.fromkeys(MARKS, self._plain)
        readings, exact = self._by_distinct_cell(read_numbers), self._cells.exact
        return (
            readings if exact is None else {mark: np.where(np.isnan(exact), v, exact) for mark, v in readings.items()}
        )

    @lazy
    def dates(self) -> dict[str, Floats]:
        return self._dates(periods=self._is_time, local=False)

    def _dates(self, periods: bool, local: bool) -> dict[str, Floats]:
        if self._typed_date:
            return dict.fromkeys(("dmy", "mdy"), seconds_of(self._cells.array, local))
        return self._by_distinct_cell(partial(read_dates, periods=periods, local=local))

    @property
    def _is_time(self) -> bool:
        return plain_name(self.name) == plain_name(getattr(self._options, "time", None) or "")

    @lazy
    def holds_digit_dates(self) -> bool:
        """Whether it is the time, and every cell is a month or a day such as 202301 or 20230131."""
        if not self._is_time or self._typed_date or not self._filled.any():
            return False
        # It takes long to spell out many numbers.
        if self._typed_number and np.nanmax(self.numbers["."]) < _FIRST_DIGIT_DATE:
            return False
        return (
            any(matches(self._distinct.dictionary, pattern).all() for pattern in DIGIT_DATES)
            and not np.isnan(self.dates["dmy"][self._filled]).any()
        )

    def _by_distinct_cell(self, read: Callable[[pa.Array], dict[str, Floats]]) -> dict[str, Floats]:
        encoded = self._distinct
        indices = encoded.indices.fill_null(-1).to_numpy()
        return {key: np.append(values, np.nan)[indices] for key, values in read(encoded.dictionary).items()}

    @lazy
    def _distinct(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self._text)

    @lazy
    def _filled(self) -> Mask:
        if self._plain is not None:
            return ~np.isnan(self._plain)
        if self._typed_date:
            return self._cells.array.is_valid().to_numpy(zero_copy_only=False)
        filled = self._text.is_valid().to_numpy(zero_copy_only=False)
        return filled if self._cells.exact is None else filled | ~np.isnan(self._cells.exact)

    def tally(self) -> Tally:
        filled = int(self._filled.sum())
        if self._typed_date or self.holds_digit_dates:
            return Tally(dates=filled)
        if self._plain is not None:
            return Tally(filled, distinct=len(np.unique(self._plain[:1_000])))
        either = np.fmax(*self.numbers.values())
        numbers = int((~np.isnan(either)).sum())
        dates = int((~np.isnan(np.fmax(*self.dates.values())) & np.isnan(either)).sum()) if numbers < filled else 0
        return Tally(
            numbers,
            dates,
            filled - numbers - dates,
            len(np.unique(either[:10_000][~np.isnan(either[:10_000])])),
            bool(dates) and bool(matches(self._text, r"^\d{4}[-/]\d\d$")[self._filled].all()),
        )

    def evidence(self, kind: ColumnKind) -> set[str]:
        """The conventions that some cell of this column cannot be read without."""
        if kind == "number" and self._plain is not None:
            fractional = self._cells.is_text and (np.nan_to_num(self._plain[:1000], posinf=0, neginf=0) % 1).any()
            return {"."} if fractional else set()
        (first, one), (second, other) = (self.numbers if kind == "number" else self.dates).items()
        only = {first: np.isnan(other) & ~np.isnan(one), second: np.isnan(one) & ~np.isnan(other)}
        return {convention for convention, cells in only.items() if cells.any()}

    def labels(self) -> Column:
        column = Column.of_text(self._cells.text())
        # In a column that was declared categorical, NA and - are categories.
        declared = plain_name(self.name) in map(plain_name, self._options.categorical)
        labels = _without(
            _composed(trimmed(pa.array(column.labels, pa.large_string()))),
            (*(("",) if declared else _MISSING), *self._options.missing),
        )
        for word, spelling in _BOOLEANS.items():
            labels = pc.if_else(pc.equal(pc.utf8_lower(labels), word), pa.scalar(spelling, labels.type), labels)
        return column.relabelled(labels)

    @property
    def distinct_cells(self) -> list[str] | None:
        """Of a time, if they may be codes of periods."""
        if self._typed_date or (self._typed_number and np.nanmax(self.numbers["."], initial=0) < _FIRST_CODE):
            return None
        return self._distinct.dictionary.to_pylist() if len(self._distinct.dictionary) <= _MOST_CODES else None

    def _coded(self, code: TimeCode) -> Floats | None:
        """None for dates, which a later file may have in place of codes."""
        (times,) = self._by_distinct_cell(lambda cells: {"": code_times(code, cells.to_pylist())}).values()
        faults = np.isnan(times) & self._filled
        if not faults.any():
            return times
        if faults[self._filled].all() and not matches(self._text, r"^\d{4}[-_/]?\d\d?$").any():
            return None
        raise self._fault(int(faults.argmax()), f"is no period such as {written(code, np.array([_EXAMPLE_TIME]))[0]}.")

    def values(
        self, kind: ColumnKind, file_evidence: set[str], local: bool = False, code: TimeCode | None = None
    ) -> Column:
        if local and code and not self._typed_date and (times := self._coded(code)) is not None:
            return Column(kind, times)
        readings = self.numbers if kind == "number" else self._dates(periods=True, local=True) if local else self.dates
        (first, one), (_, other) = readings.items()
        given = self._options.decimal if kind == "number" else self._options.date_order
        if (
            kind == "date"
            and not (given or self._typed_date)
            and (short := matches(self._text, r"^\d\d-\d\d-\d\d\b")).any()
        ):
            raise self._fault(
                int(short.argmax()),
                "could have its year first or last. Write it in full, or if it is last give --date-order.",
            )
        if kind == "date" and self._is_time and not self._typed_date:
            self._refuse_partial_zones()
        shown = self.evidence(kind)
        # With cells of both conventions, the rarer ones are reported as faults.
        usual = max(readings, key=lambda key: (~np.isnan(readings[key])).sum()) if shown else None
        convention = given or usual or (next(iter(file_evidence)) if len(file_evidence) == 1 else None)
        if convention is None and one is not other and (ambiguous := (one != other) & ~np.isnan(one)).any():
            convention = self._customary(kind, ambiguous)
        values = readings[convention or first]
        if not self._options.missing and -_LARGEST <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST:
            return Column(kind, values)
        faults = (np.isnan(values) & self._filled) | (np.abs(values) > _LARGEST)
        # A code such as -999 that was declared missing.
        for number in (
            np.fmax(*read_numbers(pa.array(self._options.missing, pa.string())).values())
            if self._options.missing
            else ()
        ):
            faults, values = faults & (values != number), np.where(values == number, np.nan, values)
        if faults.any():
            row = int(faults.argmax())
            raise self._fault(row, self._diagnosis(kind, row, convention, readings))
        return Column(kind, values)

    def _refuse_partial_zones(self) -> None:
        zoned = matches(self._text, r"\d:\d\d.*(Z|[+-]\d\d(:?\d\d)?|UTC|GMT)$")
        if zoned.any() and (bare := ~zoned & ~np.isnan(np.fmax(*self.dates.values()))).any():
            raise self._fault(
                int(bare.argmax()), "has no time zone, and others here do. Give all of them one, or none."
            )

    def _customary(self, kind: ColumnKind, ambiguous: Mask) -> str:
        row = int(ambiguous.argmax())
        if kind == "date":
            if self._options._usual_date_order:
                return self._options._usual_date_order
            # With dots, the day comes first everywhere.
            if matches(self._text, r"^\d+\.")[ambiguous].all():
                return "dmy"
            raise self._fault(
                row, "could have the day or the month first. Settle it with --date-order dmy or --date-order mdy."
            )
        if self.sheet.separator == ";" or (matches(self._text, ",") & ambiguous).any():
            raise self._fault(
                row, "could have a decimal mark or a thousands separator. Settle it with --decimal . or --decimal ,"
            )
        return "."

    def _diagnosis(self, kind: ColumnKind, row: int, convention: str | None, readings: dict[str, Floats]) -> str:
        huge = any(abs(values[row]) > _LARGEST for values in readings.values())
        if not self.sheet.from_file:
            return (
                f"{'is too large to compute with' if huge else f'is not a {kind} like the others'}. Correct it, "
                "or make it NaN."
            )
        if huge:
            return "is too large to compute with. Correct it, or count it as missing with --missing."
        if any(not np.isnan(values[row]) for values in readings.values()):
            what = "decimal mark" if kind == "number" else "date order"
            return f"does not have the {what} {convention!r} of this column. Write all its cells one way."
        return (
            f"is not a {kind}, as this column's values must be. Correct it, count it as missing with "
            f"--missing, or read the column as categories with --categorical {self.name!r}."
        )

    def _fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.sheet.where(self.name, row)}: {self._cells.text()[row].as_py()[:60]!r} {cause}")


def infer_kind(tallies: Sequence[Tally], measured: bool = False) -> ColumnKind:
    """A column of numbers or dates with a few words in it keeps its kind, so that the words are reported.

    A `measured` column, such as the time, is never text.
    """
    numbers, dates, words = (sum(getattr(tally, name) for tally in tallies) for name in ("numbers", "dates", "words"))
    # School years such as 2011-12 and 2012-13 are categories, though the first could be a month.
    if dates > max(numbers, 0 if measured else words) and (
        measured or not (words and all(tally.months for tally in tallies))
    ):
        return "date"
    strays, distinct = words + dates, max(tally.distinct for tally in tallies)
    few = strays <= max(2, 0.01 * numbers) or distinct > _MOST_NUMBERED_CATEGORIES
    return "number" if measured or not strays or (numbers > strays and few) else "text"


def typed_columns(
    readings: dict[str, Reading],
    kinds: dict[str, ColumnKind],
    evidence: Evidence,
    local_time: str | None,
    code: TimeCode | None,
) -> dict[str, Column]:
    """`evidence` gathers the file's conventions over its columns and chunks, to settle a column that is ambiguous
    alone.
    """
    for name, kind in kinds.items():
        if kind != "text":
            evidence.setdefault(kind, set()).update(readings[name].evidence(kind))
    return {
        name: readings[name].labels()
        if kind == "text"
        else readings[name].values(kind, evidence[kind], name == local_time, code)
        for name, kind in kinds.items()
    }


def as_whole_numbers(text: pa.Array) -> pa.Array:
    """1.0 as 1, which is how a program writes ids that passed through floats. Not if others are such as 1.1."""
    if not pc.any(pc.ends_with(text, ".0")).as_py() or matches(text, r"^-?\d+\.\d*[1-9]").any():
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
