"""A result as paragraphs and tables, for the terminal and for Prefect's artifacts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words; the others are aligned as numbers.
    text: Sequence[int] = (0,)


class Folded(NamedTuple):
    """What few readers need. A terminal shows it with --verbose, and a page behind its title."""

    title: str
    parts: Sequence[str | Grid]


Part = str | Grid | Folded
View = Iterator[Part]


def unfolded(view: Iterable[Part]) -> Iterator[str | Grid]:
    for part in view:
        yield from part.parts if isinstance(part, Folded) else [part]


def folded(title: str, view: Iterable[Part]) -> Folded:
    return Folded(title, list(unfolded(view)))
