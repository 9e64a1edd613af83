"""The record that says which blocks make up one version of a store."""

from typing import Any, Literal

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
    # With a time, a changed file's earlier versions stay, for the periods that it no longer covers. All versions have
    # the number of the first as their lineage.
    lineage: int | None = None
    superseded: bool = False
    # The first and the last time of its rows, if it has earlier versions.
    span: tuple[float, float] | None = None
    # It is to be read again though it has not changed, for tasks that are no longer forgotten.
    reread: bool = False
    # Its rows were judged before they joined the store.
    judged: bool = False

    @property
    def first_version(self) -> int:
        return self.number if self.lineage is None else self.lineage

    @property
    def short_hash(self) -> str:
        """How a prior names a file that it was learned from."""
        return self.sha256[:16]


class Aside(Record):
    """Rows of one file that are not learned from. A surprise waits for later periods, the others for a person."""

    source: int
    kind: Literal["file", "rows", "surprise"]
    cause: str
    blocks: tuple[BlockRef, ...]

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)


class Manifest(Record):
    table: Schema
    blocks: tuple[BlockRef, ...]
    sources: tuple[SourceFile, ...] = ()
    # The known prior of a synthetic environment.
    truth: dict[str, Any] | None = None
    # Where the last update found its inbox.
    inbox: str | None = None
    aside: tuple[Aside, ...] = ()
    # The hashes of the ids of tasks that are to stay out.
    forgotten_tasks: tuple[int, ...] = ()
    # Where updates have published priors, each after where the store then lay, so that a copy leaves them alone.
    priors: tuple[tuple[str, str], ...] = ()

    @property
    def all_blocks(self) -> list[BlockRef]:
        return [*self.blocks, *(block for item in self.aside for block in item.blocks)]

    def source(self, number: int) -> SourceFile:
        return next(source for source in self.sources if source.number == number)
