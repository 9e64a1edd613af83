"""Tables of series that are not in long form: a single series, and a column for each series or for each period."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Wide
from lifelong_dask.data.panel.codes import find_code
from lifelong_dask.data.table import plain_name
from lifelong_dask.io.readers.dates import read_dates
from lifelong_dask.io.readers.numbers import matches
from lifelong_dask.io.readers.parsing import Reading, infer_kind, trimmed
from lifelong_dask.io.readers.sheet import TOTAL, Cells, Sheet

_FEWEST_PERIODS = 3


def with_layout(options: ColumnOptions, sheet: Sheet) -> ColumnOptions | None:
    """The options with the task, time and target that the layout implies. None if it implies none."""
    if not options.time:
        return None if options.target else _by_periods(options, sheet)
    if options.task:
        return None
    times = Reading(sheet, options.time, options).labels().values
    if len(np.unique(times)) < len(times) and not (options.aggregate or options.key):
        raise InputError(
            f"{sheet.file} has several rows at one time. If they are of different series, give --task COL and "
            f"--target COL. To join them, give --aggregate. Its columns are {listing(sheet.names, 30)}."
        )
    if not options.target:
        return _by_series(options, sheet)
    sheet.column(options.target)
    single = options.model_copy()
    single._only_task = sheet.names[sheet.find(options.target) or 0]
    return single


def _by_periods(options: ColumnOptions, sheet: Sheet) -> ColumnOptions | None:
    if len(periods := _periods(sheet.names, options.freq)) < _FEWEST_PERIODS:
        return None
    kept = _others(sheet, periods)
    if not kept:
        raise InputError(f"{sheet.file} has a column for each period, but none that names the series. Add one.")
    if not options.task and len(kept) > 1:
        raise InputError(
            f"{sheet.file} has a column for each period. Say which of {listing(kept)} name a series: --task COL."
        )
    time, target = _unused("time", kept), _unused("value", kept)
    return _laid_out(
        options, Wide(across="periods", task=options.task or kept[0], time=time, target=target, kept=tuple(kept))
    )


def _by_series(options: ColumnOptions, sheet: Sheet) -> ColumnOptions | None:
    named = {plain_name(name) for name in (options.time or "", *(options.features or ()), *options.past)}
    kept = [name for name in sheet.names if plain_name(name) in named]
    series = _others(sheet, kept)
    if text := [name for name in series if infer_kind([Reading(sheet, name, options).tally()]) != "number"]:
        raise InputError(
            f"Without --target, each column of {sheet.file} but the time is a series, and {text[0]!r} holds no "
            "numbers. Name the column to predict with --target, or the columns that are no series with --features."
        )
    task, target = _unused("series", sheet.names), _unused("value", sheet.names)
    wide = Wide(across="series", task=task, time=options.time or "", target=target, kept=tuple(kept))
    return _laid_out(options, wide) if series else None


def _laid_out(options: ColumnOptions, wide: Wide) -> ColumnOptions:
    options = options.model_copy(update={"task": wide.task, "time": wide.time, "target": wide.target})
    options._wide = wide
    return options


def _periods(names: list[str], freq: str | None) -> list[str]:
    """The headers that are years, dates or codes of periods."""
    text = pa.array(names)
    dated = matches(text, r"^(1[89]|2[01])\d\d$") | ~np.isnan(np.fmax(*read_dates(text, periods=True).values()))
    coded = [name for name in names if any(map(str.isdigit, name)) and not name.lower().startswith("unnamed")]
    return coded if find_code(coded, freq) else [name for name, is_dated in zip(names, dated, strict=True) if is_dated]


def _others(sheet: Sheet, names: Sequence[str]) -> list[str]:
    """All other columns, but for totals and for unnamed ones that are empty or number the rows."""
    taken = set(map(plain_name, names))
    return [
        name
        for name, cells in zip(sheet.names, sheet.cells, strict=True)
        if plain_name(name) not in taken
        and not TOTAL.fullmatch(name)
        and not (name.lower().startswith("unnamed") and _says_nothing(cells))
    ]


def _says_nothing(cells: Cells) -> bool:
    text = cells.text()
    counts = matches(text, r"^\d{1,15}$").all() and (np.diff(text.cast(pa.int64()).to_numpy()) > 0).all()
    return bool(counts or text.null_count == len(text))


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}'", taken) if plain_name(name) in map(plain_name, taken) else name


def long_form(sheet: Sheet, wide: Wide) -> Sheet:
    """A row for each cell that is filled. A sheet that is in long form already stays as it is."""
    header = wide.task if wide.across == "series" else wide.time
    if sheet.has(header) and sheet.has(wide.target):
        return sheet
    kept = [name for name in wide.kept if sheet.has(name)]
    if not (names := _others(sheet, kept)):
        raise InputError(f"{sheet.file} has no column of values beside {listing(kept)}.")
    values = _stacked([sheet.column(name) for name in names])
    filled = pc.not_equal(trimmed(values.array), "").fill_null(False) if values.is_text else values.array.is_valid()
    filled = filled.to_numpy(zero_copy_only=False)
    columns, rows = np.divmod(np.flatnonzero(filled), max(len(sheet), 1))
    repeated = [
        replace(each, array=each.array.take(rows), exact=None if each.exact is None else each.exact[rows])
        for each in map(sheet.column, kept)
    ]
    totals = [
        f"{sheet.file}: left out the column {name!r}, which sums up others."
        for name in sheet.names
        if TOTAL.fullmatch(name)
    ]
    return replace(
        sheet,
        names=[*kept, header, wide.target],
        cells=[*repeated, Cells(pa.array(names).take(columns)), values.filter(filled)],
        numbers=sheet.numbers[rows] * len(names) + columns,
        locate=lambda number: f"{sheet.locate(number // len(names))} under {names[number % len(names)]!r}",
        notes=[*sheet.notes, *totals],
    )


def _stacked(columns: list[Cells]) -> Cells:
    unparsed = np.full(len(columns[0].array), np.nan)
    numeric = [pa.types.is_integer(each.array.type) or pa.types.is_floating(each.array.type) for each in columns]
    exact = np.concatenate(
        [
            each.array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if is_numeric
            else unparsed
            if each.exact is None
            else each.exact
            for each, is_numeric in zip(columns, numeric, strict=True)
        ]
    )
    if all(numeric):
        return Cells(pa.array(exact, from_pandas=True))
    text = pa.concat_arrays([each.text().cast(pa.string()) for each in columns])
    return Cells(text, None if np.isnan(exact).all() else exact)
