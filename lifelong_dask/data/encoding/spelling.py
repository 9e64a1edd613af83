"""The same value, spelled in more than one way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.numerics.arrays import Texts
from lifelong_dask.core.phrases import listing
from lifelong_dask.data.table import Column

# Bounds the cost of a note.
_MOST_COMPARED = 20_000
_WHOLE = re.compile(r"(-?\d+)\.0*")


def plain_value(label: str) -> str:
    """Labels look alike if these forms are equal: `Yes` and `yes`, or `2` and `2.0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def lookalikes(labels: Iterable[str], plain: Callable[[str], str] = plain_value) -> list[str]:
    groups = defaultdict(list)
    for label in labels:
        groups[plain(label)].append(label)
    return [label for group in groups.values() if len(group) > 1 for label in group]


def plain_id(label: str) -> str:
    """Ids also look alike if they differ in leading zeros."""
    return plain_value(label).lstrip("0")


def respelled(column: Column, known: Sequence[str]) -> Column:
    """With each label that is not known spelled as the one known label that it looks like, if there is one."""
    exact = set(known)
    if column.kind != "text" or exact.issuperset(column.labels):
        return column
    unclear = set(lookalikes(known))
    spellings = {plain_value(label): label for label in known if label not in unclear}
    labels = [label if label in exact else spellings.get(plain_value(label), label) for label in column.labels]
    return column.relabelled(pa.array(labels, pa.large_string()))


def id_notes(ids: Texts) -> Iterator[str]:
    ids = ids[:_MOST_COMPARED]
    # Ids are mostly in their plain form already, and then they differ in it too.
    if pc.all(pc.match_substring_regex(pa.array(ids, pa.large_string()), "^(0|[1-9a-z][0-9a-z_-]*)$")).as_py():
        return
    if alike := lookalikes(ids, plain_id):
        yield (
            f"These task ids look alike and are kept apart: {listing(alike, 6)}. If they are one task, spell it "
            "one way."
        )
