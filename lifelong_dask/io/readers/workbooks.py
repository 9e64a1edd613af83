"""A sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.options import FormatOptions
from lifelong_dask.core.phrases import listing
from lifelong_dask.io.readers.paths import opened
from lifelong_dask.io.readers.sheet import HEADER_ROWS, Cells, Sheet, clean_name, find_header

_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)<v>([^<]*)</v>')


def workbook_sheet(path: Path, wanted: Sequence[str], options: FormatOptions) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    name = options.sheet
    try:
        with opened(path) as file:
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise InputError(f"{path}: {unknown('sheet', name, book.sheet_names)}")
        # A hidden sheet is read only if it is asked for.
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        pages = {title: book.get_sheet_by_name(title) for title in ([name] if name else visible)}
        grids = {title: page.to_python(skip_empty_area=False) for title, page in pages.items() if page.height}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from None
    if options.header:
        grids = {title: [list(options.header), *rows] for title, rows in grids.items()}
        if all(len(rows[1]) != len(options.header) for rows in grids.values()):
            raise InputError(f"{path} does not have the {len(options.header)} columns that --header names.")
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
    cells = [Cells.of_objects([row[index] for row in rows[top + 1 :]]) for index in range(len(rows[top]))]
    for column, line in _formulas_without_value(path, book.sheet_names.index(title)).items():
        if column < len(cells) and line > top:
            fault = f"row {line + 1} is a formula with no saved value. Open the workbook in a spreadsheet and save it."
            cells[column] = replace(cells[column], fault=fault)
    names = [clean_name(header, index) for index, header in enumerate(rows[top])]
    return Sheet(
        str(path), names, cells, np.arange(top + 1, len(rows)), lambda row: f"row {row + 1} of sheet {title!r}"
    )


def _formulas_without_value(path: Path, sheet: int) -> dict[int, int]:
    """For each column that has one, the last such row. Programs that write formulas seldom compute them."""
    with opened(path) as file:
        packed = io.BytesIO(file.read())
    if not zipfile.is_zipfile(packed):
        return {}
    with zipfile.ZipFile(packed) as book:
        if "xl/workbook.xml" not in book.namelist():
            return {}
        entry = ElementTree.fromstring(book.read("xl/workbook.xml")).findall(".//{*}sheet")[sheet]
        (link,) = (value for key, value in entry.items() if key.endswith("}id"))
        links = {
            relation.get("Id"): relation.get("Target", "")
            for relation in ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
        }
        content = book.read("xl/" + links[link].removeprefix("/xl/"))
        never_opened = b'fullCalcOnLoad="1"' in book.read("xl/workbook.xml")
    # XlsxWriter saves every formula as 0, and asks the spreadsheet to compute them on opening.
    formulas = _FORMULA.findall(content) if never_opened else []
    computed = {letters for letters, _, value in formulas if value != b"0"}
    placeholders = [(letters, row) for letters, row, _ in formulas if letters not in computed]
    return {
        sum((letter - 64) * 26**index for index, letter in enumerate(reversed(letters))) - 1: int(row) - 1
        for letters, row in (*_UNCOMPUTED.findall(content), *placeholders)
    }
