"""Showing views in a terminal or as Markdown. Users' text is never markup or a control sequence."""

import io
import re
from collections.abc import Iterable
from typing import Any, cast

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lifelong_dask.phrases import printable
from lifelong_dask.report.view import Grid


def show(view: Iterable[str | Grid], stderr: bool = False) -> None:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = 160
    if not console.encoding.startswith("utf"):
        # In an ASCII locale a sign such as ± is spelled out, and ends nothing.
        cast(Any, console.file).reconfigure(errors="backslashreplace")
    _print(console, view)


def plain_text(view: Iterable[str | Grid]) -> str:
    text = io.StringIO()
    _print(Console(file=text, highlight=False, width=120, force_jupyter=False, color_system=None), view)
    return text.getvalue().rstrip()


def _print(console: Console, view: Iterable[str | Grid]) -> None:
    for part in view:
        if isinstance(part, str):
            console.print(Text(printable(part)), soft_wrap=True)
            continue
        console.print(Text(f"\n{printable(part.title)}", "bold"), soft_wrap=True)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for place, name in enumerate(part.header):
            table.add_column(Text(printable(name)), justify="left" if place in part.text else "right", overflow="fold")
        for row in part.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table, "")


def markdown(view: Iterable[str | Grid]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&!~]", lambda match: f"&#{ord(match[0])};", printable(text))

    paragraphs = []
    for part in view:
        if isinstance(part, str):
            paragraphs.append(plain(part))
        else:
            lines = [
                map(plain, part.header),
                ["---"] * len(part.header),
                *(map(plain, row) for row in part.rows),
            ]
            paragraphs += [f"**{plain(part.title)}**", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join(paragraphs)
