"""A view as text that prints in a terminal and draws its tables in a notebook."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from lifelong_dask.app.report.terminal import plain_text
from lifelong_dask.app.report.view import Folded, Grid, Part

_COMMAND, _CODE = re.compile(r"`(lifelong [^`]*)`"), r"<code>\1</code>"


class Summarised(str):
    _parts: Sequence[Part] = ()

    @staticmethod
    def of(view: Iterable[Part]) -> "Summarised":
        parts = list(view)
        text = Summarised(plain_text(parts))
        text._parts = parts
        return text

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html(self._parts)


def html(parts: Iterable[Part]) -> str:
    pieces = []
    for part in parts:
        if isinstance(part, str):
            pieces.append(f"<p>{_COMMAND.sub(_CODE, escape(part))}</p>" if part else "")
            continue
        if isinstance(part, Folded):
            pieces.append(f"<details><summary>{escape(part.title)}</summary>{html(part.parts)}</details>")
            continue
        rows = _row("th", part.header, part) + "".join(_row("td", row, part) for row in part.rows)
        if part.title:
            pieces.append(f"<h3>{escape(part.title)}</h3>")
        pieces.append(f'<div class="scroll"><table>{rows}</table></div>')
    return "\n".join(pieces)


def _row(tag: str, cells: Sequence[str], grid: Grid) -> str:
    kinds = ["text" if index in grid.text else "number" for index in range(len(cells))]
    inner = "".join(f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True))
    return f"<tr>{inner}</tr>"
