"""One writer's work on a store: blocks are written aside, joined to the old ones, and committed at once."""

import contextlib
import math
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import DamagedStoreError, InputError, LifelongError
from lifelong_dask.core.numerics.arrays import Keys, indices_among
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.duplicates import last_in_each_file
from lifelong_dask.data.encoding.target import target_kind
from lifelong_dask.data.summary import ColumnSummary
from lifelong_dask.data.table import Rows, Table
from lifelong_dask.data.workers import Workers
from lifelong_dask.io.store.blocks import read_all_rows, read_roster, rows_per_block, write_blocks
from lifelong_dask.io.store.files import mark, names_in, remove, temporary_prefix
from lifelong_dask.io.store.manifest import BlockRef, Manifest, SourceFile
from lifelong_dask.io.store.revisions import earlier_versions, revised
from lifelong_dask.io.store.tasks import Store, check_new_store

# Small blocks are packed together once there are this many.
_MOST_SMALL_BLOCKS = 16
_LASTING = ("sources", "inbox", "aside", "forgotten_tasks", "priors")
NO_ROWS = "The input has a header but no rows."


@dataclass(frozen=True)
class BlockWriter:
    """The part of a draft that goes to workers."""

    root: str
    schema: Schema
    block_rows: int
    token: str
    forgotten_tasks: tuple[int, ...] = ()

    def remembered(self, table: Table) -> Table:
        gone = np.isin(table.keys, np.array(self.forgotten_tasks, dtype=np.uint64))
        return table.take(np.flatnonzero(~gone)) if gone.any() else table

    def write(self, table: Table) -> list[BlockRef]:
        table = self.remembered(table)
        return write_blocks(self.root, self.schema, table, self.block_rows, self.token) if len(table) else []

    def write_rows(self, rows: Rows) -> list[BlockRef]:
        return self.write(last_in_each_file(rows, self.schema.key).group())

    def read(self, block: BlockRef) -> Table:
        return read_all_rows(block, self.root, self.schema)


class Draft:
    """On leaving, removes whatever it wrote that no manifest names."""

    def __init__(self, root: str, earlier: Store | None, schema: Schema, block_rows: int) -> None:
        self.writer = BlockWriter(
            root,
            schema,
            rows_per_block(schema, block_rows),
            uuid.uuid4().hex[:12],
            earlier.manifest.forgotten_tasks if earlier else (),
        )
        self.staging = f"{root}/staging/{self.writer.token}"
        self._earlier = earlier
        self._committed: Store | None = None

    def __enter__(self) -> Self:
        mark(self.staging)
        return self

    def __exit__(self, *error: Any) -> None:
        self._clear()
        # A prune may have taken its files away, which would be reported as damage.
        if isinstance(error[1], OSError | DamagedStoreError) and self._earlier:
            self._earlier.check_latest()

    def _clear(self) -> None:
        root = self.writer.root
        with contextlib.suppress(OSError, LifelongError):
            store = self._committed or Store.latest(root)
            kept = {block.path for block in store.manifest.all_blocks} if store else set()
            remove(self.staging)
            for name in names_in(f"{root}/blocks"):
                if name.startswith(self.writer.token) and f"blocks/{name}" not in kept:
                    remove(f"{root}/blocks/{name}")
            if not store:
                _remove_empty_folders(root)

    def commit(
        self,
        workers: Workers,
        blocks: Sequence[BlockRef],
        sources: Sequence[SourceFile] = (),
        replaced: Collection[int] = (),
        **further: Any,
    ) -> Store:
        """Add blocks that share no task with each other, and drop the old rows of the replaced sources.

        The manifest's `further` fields stay as they were, unless they are given.
        """
        if self._earlier:
            sources = self._with_spans(workers, blocks, sources)
            blocks = self._pack(workers, self._join(workers, self._earlier.blocks, blocks, replaced, sources))
            further = {
                "aside": tuple(item for item in self._earlier.manifest.aside if item.source not in replaced)
            } | further
        return self._commit(blocks, sources=tuple(sources), **further)

    def _commit(self, blocks: Sequence[BlockRef], **further: Any) -> Store:
        if not blocks:
            raise InputError("That would leave the store with no rows." if self._earlier else NO_ROWS)
        schema = self.writer.schema
        before = self._earlier.summary.columns[schema.target] if self._earlier else None
        schema = settled(schema, total(block.summary.columns[schema.target] for block in blocks), before)
        kept = {name: getattr(self._earlier.manifest, name) for name in _LASTING} if self._earlier else {}
        manifest = Manifest(table=schema, blocks=tuple(blocks), **kept | further)
        self._committed = Store.commit(self.writer.root, self._earlier, manifest)
        return self._committed

    def _with_spans(
        self, workers: Workers, blocks: Sequence[BlockRef], sources: Sequence[SourceFile]
    ) -> list[SourceFile]:
        wanted = {source.number for source in sources if source.lineage is not None}
        found = workers.map(_spans, [block for block in blocks if wanted.intersection(block.sources)], self.writer)
        spans = pd.concat(found).groupby(level=0).agg({"min": "min", "max": "max"}) if found else pd.DataFrame()
        return [
            source.model_copy(update={"span": source.span or tuple(spans.loc[source.number].tolist())})
            if source.number in wanted and source.number in spans.index
            else source
            for source in sources
        ]

    def rewrite_all(self, workers: Workers) -> Store:
        """Commit the earlier version under this draft's schema."""
        assert self._earlier
        blocks = self._earlier.blocks
        return self._commit(
            self._rewritten(workers, blocks, list(map(_Rewrite, blocks)), 0), truth=self._earlier.manifest.truth
        )

    def without_tasks(self, workers: Workers, keys: Keys) -> Store:
        """Commit the earlier version less these tasks, which then stay out."""
        assert self._earlier
        manifest = self._earlier.manifest

        def without(blocks: Sequence[BlockRef]) -> tuple[BlockRef, ...]:
            rosters = zip(blocks, workers.map(read_roster, blocks, self.writer.root), strict=True)
            rewrites = [_Rewrite(block, departed=keys) for block, (held, _) in rosters if np.isin(held, keys).any()]
            return tuple(self._rewritten(workers, blocks, rewrites, 0))

        aside = tuple(
            item.model_copy(update={"blocks": blocks}) for item in manifest.aside if (blocks := without(item.blocks))
        )
        forgotten = tuple(sorted({*manifest.forgotten_tasks, *keys.tolist()}))
        return self._commit(without(manifest.blocks), aside=aside, forgotten_tasks=forgotten, truth=manifest.truth)

    def _join(
        self,
        workers: Workers,
        old: Sequence[BlockRef],
        new: Sequence[BlockRef],
        replaced: Collection[int],
        sources: Sequence[SourceFile],
    ) -> list[BlockRef]:
        """A task lies in one block, so new rows of a known task go into a new version of its block."""
        keys = [keys for keys, _ in workers.map(read_roster, [*old, *new], self.writer.root)]
        arriving = np.concatenate([np.empty(0, dtype=np.uint64), *keys[len(old) :]])
        order = np.argsort(arriving)
        arriving, holders = (arriving[order], np.repeat(np.arange(len(new)), [block.tasks for block in new])[order])
        versions = earlier_versions(sources, (number for block in new for number in block.sources))
        forgotten = earlier_versions(sources, replaced)
        touched = set(replaced).union(*versions.values(), *forgotten.values())
        moved, rewrites = np.zeros(len(arriving), dtype=bool), {}
        for block, held in zip(old, keys, strict=False):
            indices = np.searchsorted(arriving, held)
            indices = indices[indices < np.searchsorted(arriving, held, side="right")]
            moved[indices] = True
            if len(indices) or touched.intersection(block.sources):
                newer = [new[holder] for holder in np.unique(holders[indices])]
                rewrites[block.path] = _Rewrite(block, tuple(replaced), newer, revised=versions, forgotten=forgotten)
        for holder in np.unique(holders[moved]):
            rewrites[new[holder].path] = _Rewrite(new[holder], departed=arriving[moved & (holders == holder)])
        return self._rewritten(workers, [*old, *new], list(rewrites.values()), sum(block.rows for block in new))

    def _rewritten(
        self, workers: Workers, blocks: Sequence[BlockRef], rewrites: Sequence["_Rewrite"], new_rows: int
    ) -> list[BlockRef]:
        """The blocks, with each one that has a rewrite replaced by its new versions.

        One more period has rows for every block. So several blocks share a reading of the new ones: as many as get
        about a block of new rows, unless that would leave workers idle.
        """
        sharing = len(rewrites) * self.writer.block_rows // max(new_rows, 1)
        step = max(min(sharing, math.isqrt(len(rewrites) // 2)), 1)
        runs = [rewrites[first : first + step] for first in range(0, len(rewrites), step)]
        versions = {path: parts for run in workers.map(_rewrite, runs, self.writer) for path, parts in run.items()}
        return [version for block in blocks for version in versions.get(block.path, [block])]

    def _pack(self, workers: Workers, blocks: list[BlockRef]) -> list[BlockRef]:
        small = [block for block in blocks if block.rows * _MOST_SMALL_BLOCKS < 2 * self.writer.block_rows]
        small = small[:_MOST_SMALL_BLOCKS]
        if len(small) < _MOST_SMALL_BLOCKS:
            return blocks
        (packed,) = workers.map(_Rewrite.pack, [small], self.writer)
        return [block for block in blocks if block not in small] + packed


@contextlib.contextmanager
def staging_folder(root: str) -> Iterator[str]:
    """For rows that wait for a draft, also the first of a store."""
    if is_new := Store.latest(root) is None:
        check_new_store(root)
    try:
        with temporary_prefix(f"{root}/staging") as folder:
            yield folder
    finally:
        if is_new:
            _remove_empty_folders(root)


def _remove_empty_folders(root: str) -> None:
    for folder in () if "://" in root else (Path(root, "staging"), Path(root, "blocks"), Path(root)):
        with contextlib.suppress(OSError):
            folder.rmdir()


@dataclass(frozen=True)
class _Rewrite:
    block: BlockRef
    dropped_sources: tuple[int, ...] = ()
    # New blocks that hold further rows of this block's tasks.
    newer: Sequence[BlockRef] = ()
    # Tasks whose rows went to another block.
    departed: Keys | tuple[()] = ()
    # Files that arrive or are forgotten, with their earlier versions.
    revised: Mapping[SourceFile, list[int]] = field(default_factory=dict)
    forgotten: Mapping[SourceFile, list[int]] = field(default_factory=dict)

    def apply(self, writer: BlockWriter, arrived: Mapping[str, Table]) -> list[BlockRef]:
        table = writer.read(self.block)
        gone = np.isin(table.sources, self.dropped_sources)
        gone |= np.repeat(np.isin(table.keys, np.asarray(self.departed, dtype=np.uint64)), table.sizes)
        arriving = [with_keys(arrived[block.path], table.keys) for block in self.newer]
        table = revised(table.select_rows(~gone), writer.schema, self.forgotten, forgotten=True)
        return writer.write(revised(Table.merge([table, *arriving]), writer.schema, self.revised))

    @staticmethod
    def pack(blocks: Sequence[BlockRef], writer: BlockWriter) -> list[BlockRef]:
        return writer.write(Table.merge([writer.read(block) for block in blocks]))


def _rewrite(rewrites: Sequence[_Rewrite], writer: BlockWriter) -> dict[str, list[BlockRef]]:
    newer = {block.path: block for rewrite in rewrites for block in rewrite.newer}
    rosters = [read_roster(rewrite.block, writer.root)[0] for rewrite in rewrites if rewrite.newer]
    arrived = {path: with_keys(writer.read(block), np.concatenate(rosters)) for path, block in newer.items()}
    return {rewrite.block.path: rewrite.apply(writer, arrived) for rewrite in rewrites}


def _spans(block: BlockRef, writer: BlockWriter) -> pd.DataFrame:
    table = writer.read(block)
    return pd.Series(table.columns[writer.schema.roles.time or ""].values).groupby(table.sources).agg(["min", "max"])


def with_keys(table: Table, keys: Keys) -> Table:
    return table.take(np.flatnonzero(indices_among(np.sort(keys), table.keys) < len(keys)))


def settled(schema: Schema, target: ColumnSummary, before: ColumnSummary | None) -> Schema:
    """With the kind of task fixed, once the target shows it. Refuses a target that does not fit what was there."""
    labels = target.counts or target.values
    if target.present and len(labels) == 1 and target.kind != "date":
        return schema
    kind = target_kind(schema, target)
    had_two = before is not None and len(before.counts or before.values) == 2
    # A series that has been 0 or 1 so far may well be a count.
    if (
        before
        and before.values == (0, 1)
        and len(labels) > 2
        and schema.roles.time
        and not (schema.roles.family or schema.roles.classes)
    ):
        kind = "regression"
    if kind == "classification" and had_two and len(labels) > 2 and schema.roles.family in (None, "binary"):
        raise InputError(
            f"The target {schema.target!r} has had exactly two labels, and now has more: {listing(labels, 6)}. "
            "If that is meant, give --family multiclass."
        )
    return schema.model_copy(update={"kind": kind})


def prune(root: str) -> list[str]:
    """Remove earlier versions, and what interrupted writers left.

    A writer at work looks like an interrupted one. So this first commits a version of its own, after which that
    writer's commit fails. Whatever a later writer adds is not among the entries that were listed before.
    """
    # Manifests go first, so that none ever names a block that is gone.
    folders = ("manifests", "blocks", "statistics", "staging")
    entries = [f"{folder}/{name}" for folder in folders for name in names_in(f"{root}/{folder}")]
    store = Store.open(root)
    if any(entry.startswith("staging/") for entry in entries):
        store = Store.commit(root, store, store.manifest)
    kept = {block.path for block in store.manifest.all_blocks} | {f"manifests/{store.version:08}.json"}
    cached = tuple(f"statistics/{block.sha256[:32]}" for block in store.blocks)
    stale = [entry for entry in entries if entry not in kept and not entry.startswith(cached)]
    for entry in stale:
        remove(f"{root}/{entry}")
    return stale
