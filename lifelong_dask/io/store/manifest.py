"""The record that says which blocks make up one version of a store."""

from typing import Any

from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.summary import Summary


class BlockRef(Record):
    """A block as a manifest names it."""

    path: str
    sha256: str
    # Of the two small arrays that say which tasks it holds, which are also read alone.
    roster_sha256: str
    tasks: int
    rows: int
    fingerprint: int
    sources: tuple[int, ...]
    summary: Summary
    # Without a key, for each file: its number, its rows, those that an earlier file has too, and those that it
    # repeats itself.
    overlaps: tuple[tuple[int, int, int, int], ...] = ()


class SourceFile(Record):
    number: int
    path: str
    sha256: str
    # Size and times when it was read: if they are the same, it need not be hashed again.
    stamp: tuple[int, ...] = ()
    # Its rows were taken out, and are to stay out.
    forgotten: bool = False

    @property
    def short_hash(self) -> str:
        """How a prior names a file that it was learned from."""
        return self.sha256[:16]


class Manifest(Record):
    table: Schema
    blocks: tuple[BlockRef, ...]
    sources: tuple[SourceFile, ...] = ()
    # The known prior of a synthetic environment.
    truth: dict[str, Any] | None = None
    # Where the last update found its inbox.
    inbox: str | None = None
