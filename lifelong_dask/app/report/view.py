"""A result as paragraphs and tables, for the terminal and for Prefect's artifacts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words; the others are aligned as numbers.
    text: Sequence[int] = (0,)


View = Iterator[str | Grid]
