"""Showing views in a terminal or as Markdown. Users' text is never markup or a control sequence."""

import io
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO, cast

from lifelong_dask.app.report.view import Folded, Grid, Part, unfolded
from lifelong_dask.core.phrases import printable


def show(view: Iterable[Part], stderr: bool = False, verbose: bool = False) -> None:
    view = (part for part in view if verbose or not isinstance(part, Folded))
    stream = sys.stderr if stderr else sys.stdout
    if not (stream.encoding or "utf").lower().startswith("utf"):
        # In an ASCII locale a sign such as ± is spelled out, and ends nothing.
        cast(Any, stream).reconfigure(errors="backslashreplace")
    _print(view, stream, width=None if stream.isatty() else 160)


def plain_text(view: Iterable[Part]) -> str:
    _print(view, text := io.StringIO(), width=120, color_system=None)
    return text.getvalue().rstrip()


def _print(view: Iterable[Part], stream: TextIO, **options: Any) -> None:
    for part in unfolded(view):
        if isinstance(part, str):
            print(printable(part), file=stream, flush=True)
        else:
            _print_grid(part, stream, **options)


def _print_grid(grid: Grid, stream: TextIO, **options: Any) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(file=stream, highlight=False, force_jupyter=False, **options)
    console.print(Text(f"\n{printable(grid.title)}", "bold"), soft_wrap=True)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(grid.header):
        table.add_column(Text(printable(name)), justify="left" if index in grid.text else "right", overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(table, "")


def markdown(view: Iterable[Part]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&!~]", lambda match: f"&#{ord(match[0])};", printable(text))

    paragraphs = []
    for part in unfolded(view):
        if isinstance(part, str):
            paragraphs.append(plain(part))
        else:
            lines = [map(plain, part.header), ["---"] * len(part.header), *(map(plain, row) for row in part.rows)]
            paragraphs += [f"**{plain(part.title)}**", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join(paragraphs)
