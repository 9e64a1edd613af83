"""A store's tasks as methods see them: sums over its blocks, each read where it is needed."""

import threading
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache, cached

from lifelong_dask.core.numerics.arrays import Ints, Keys
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.schema import Roles, Schema
from lifelong_dask.data.batch import HEAD_TASKS, Batch, Observations
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.portable import PortableStatistics, look_up
from lifelong_dask.data.encoding.raw_tasks import Window, fitting_sample
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import usable_rows
from lifelong_dask.data.sources import Census, MemoryTasks, batch_sum
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import IN_TURN, InProcess, Workers
from lifelong_dask.io.store.blocks import read_block, read_roster
from lifelong_dask.io.store.manifest import BlockRef
from lifelong_dask.io.store.statistics import block_statistics, is_cached
from lifelong_dask.io.store.tasks import Store

_Result = TypeVar("_Result")


# What a worker keeps between passes, in cells of the design matrix, of which a block holds several copies.
_MOST_KEPT_CELLS = 6_000_000
_BATCHES: LRUCache = LRUCache(_MOST_KEPT_CELLS, lambda batch: min(batch.starts[-1] * batch.dim, _MOST_KEPT_CELLS))
_TABLES: LRUCache = LRUCache(_MOST_KEPT_CELLS, lambda table: min(table.rows * len(table.columns), _MOST_KEPT_CELLS))


@dataclass(frozen=True)
class Shard:
    """One block, or the tasks of it that lie in some windows: all that a worker needs to read them."""

    root: str
    schema: Schema
    block: BlockRef
    columns: tuple[str, ...]
    roles: Roles
    # Names one command's reading of the store, within which a worker need not fetch and check a block again.
    reading: str
    windows: tuple[Window, ...] = ()
    # What is done to the rows in turn. The token names that in a worker's cache.
    changes: tuple[Callable[[Table], Table], ...] = ()
    token: str = ""

    def _select(self, keys: Keys) -> Ints:
        chosen = np.arange(len(keys))
        for window in self.windows:
            chosen = np.sort(chosen[window.select(keys[chosen])])
        return chosen

    @cached(_TABLES, lambda shard: (shard.block.sha256, shard.reading), threading.Lock())
    def _kept(self) -> Table:
        return usable_rows(
            read_block(self.block, self.root, self.schema).only(self.columns), self.schema.target, self.roles
        )

    def _labelled(self) -> Table:
        """A copy, which takes along whatever is then computed from it."""
        return replace(self._kept())

    def roster(self) -> tuple[Keys, Ints]:
        if self.roles.weight or self.changes:
            # The stored roster counts the rows as they are stored, those of weight zero too.
            table = self.table()
            return table.keys, table.sizes
        keys, sizes = read_roster(self.block, self.root)
        keys, sizes = keys[sizes > 0], sizes[sizes > 0]
        chosen = self._select(keys)
        return keys[chosen], sizes[chosen]

    def table(self) -> Table:
        table = self._labelled()
        table = table.take(self._select(table.keys)) if self.windows else table
        for change in self.changes:
            table = change(table) if len(table) else table
        return table

    def portable(self) -> PortableStatistics:
        return block_statistics(self.block, self.root, self.columns, self._labelled)

    def _key(self, encoding: Encoding) -> Hashable:
        return self.root, self.block.sha256, self.windows, self.token, encoding

    @cached(_BATCHES, _key, threading.Lock())
    def encoded(self, encoding: Encoding) -> Batch:
        def rows() -> Observations:
            return encoding.batch(self.table()).rows

        def statistics() -> Statistics:
            portable = self.portable()
            whole = portable.encoded(encoding)
            return whole.take(self._select(portable.keys)) if self.windows else whole

        known = statistics if encoding.recipe.is_linear else None
        return Batch(self.roster()[1], encoding.dim, rows, known, weighted=self.roles.weight is not None)


def shards_of(store: Store, recipe: Recipe) -> list[Shard]:
    reading = uuid.uuid4().hex
    return [
        Shard(store.root, store.schema, block, recipe.raw_columns, recipe.roles, reading)
        for block in store.blocks
        if block.summary.tasks
    ]


def whole_table(shards: list[Shard]) -> Table:
    """All tasks in memory in the order of their ids, with the store's statistics at hand."""
    table = Table.concatenate([shard.table() for shard in shards])
    portable = cache(lambda: [shard.portable() for shard in shards])
    known = replace(table, known_statistics=lambda encoding, keys: look_up(portable(), encoding, keys))
    return known.take(np.argsort(table.tasks))


def fill_statistics(shard: Shard) -> bool:
    """Whether they had to be computed."""
    missing = not shard.roles.columns and not is_cached(shard.block, shard.root, shard.columns)
    if missing:
        shard.portable()
    return missing


class StoredData:
    def __init__(
        self,
        shards: list[Shard],
        workers: Workers,
        summary: Summary | None = None,
        rosters: list[tuple[Keys, Ints]] | None = None,
    ) -> None:
        self.shards = shards
        self.workers = workers
        self._summary = None if shards[0].roles.weight else summary
        self._known_rosters = rosters

    @cached_property
    def summary(self) -> Summary:
        return self._summary or total(self.map(Summary.of, self.shards[0].schema.target))

    @property
    def roster(self) -> tuple[Keys, Ints]:
        self._known_rosters = self._known_rosters or self.workers.map(Shard.roster, self.shards)
        keys, sizes = zip(*self._known_rosters, strict=True)
        return np.concatenate(keys), np.concatenate(sizes)

    def in_process(self) -> "StoredData":
        return StoredData(self.shards, InProcess(), self._summary, self._known_rosters)

    def within(self, window: Window) -> "StoredData":
        shards = [replace(shard, windows=(*shard.windows, window)) for shard in self.shards]
        if self._known_rosters is None:
            rosters = self.workers.map(Shard.roster, shards)
        else:
            indices = [np.sort(window.select(keys)) for keys, _ in self._known_rosters]
            rosters = [
                (keys[kept], sizes[kept]) for kept, (keys, sizes) in zip(indices, self._known_rosters, strict=True)
            ]
        kept = [index for index, (keys, _) in enumerate(rosters) if len(keys)]
        return StoredData([shards[index] for index in kept], self.workers, rosters=[rosters[index] for index in kept])

    def map(self, function: Callable[..., _Result], *arguments: Any) -> list[_Result]:
        return self.workers.map(_on_table, self.shards, function, *arguments)

    def changed(self, change: Callable[[Table], Table]) -> "StoredData":
        token = uuid.uuid4().hex
        shards = [replace(shard, changes=(*shard.changes, change), token=token) for shard in self.shards]
        rosters = self.workers.map(Shard.roster, shards)
        kept = [index for index, (keys, _) in enumerate(rosters) if len(keys)] or [0]
        return StoredData([shards[index] for index in kept], self.workers, rosters=[rosters[index] for index in kept])

    def encoded(self, encoding: Encoding) -> "StoredTasks":
        summary = self._summary
        if encoding.recipe.roles.weight:
            census = self.workers.sum(_on_batch, self.shards, encoding, _census)
        else:
            census = Census(summary.tasks, summary.rows, summary.inverse_rows) if summary else Census.of(self.roster[1])
        return StoredTasks(self, encoding, census)

    def tables(self) -> Iterator[Table]:
        return (shard.table() for shard in self.shards)

    def collect(self) -> Table:
        table = Table.concatenate(self.map(_compacted))
        windows = self.shards[0].windows
        return table.take(windows[-1].select(table.keys) if windows else np.argsort(table.tasks))


class StoredTasks:
    in_memory = False

    def __init__(self, data: StoredData, encoding: Encoding, census: Census) -> None:
        self._data = data
        self._encoding = encoding
        self.design = encoding.design
        self.census = census

    @cached_property
    def sample(self) -> MemoryTasks:
        return fitting_sample(self._data, self._encoding)

    def sample_of(self, most_tasks: int) -> MemoryTasks:
        return fitting_sample(self._data, self._encoding, most_tasks)

    def sum(self, term: Callable[..., _Result], *arguments: Any) -> _Result:
        return self._data.workers.sum(_on_batch, self._data.shards, self._encoding, term, *arguments)

    # Nothing asks twice here: grids are searched on a sample in memory.
    shared_sum = sum

    def each(self, function: Callable[..., _Result], items: Sequence[Any], here: Workers = IN_TURN) -> list[_Result]:
        """The workers share the items or the blocks, whichever are more. The result is the same."""
        data = self._data
        if len(items) <= len(data.shards):
            return here.map(function, items, self)
        return data.workers.map(function, items, StoredTasks(data.in_process(), self._encoding, self.census))

    def head(self) -> Batch:
        return self._head

    @cached_property
    def _head(self) -> Batch:
        return Batch.of_rows(*self._data.workers.map(_first_rows, self._data.shards[:1], self._encoding)[0])

    def batches(self) -> Iterator[Batch]:
        return (part for shard in self._data.shards for part in shard.encoded(self._encoding).parts())


def _on_table(shard: Shard, function: Callable[..., _Result], *arguments: Any) -> _Result:
    return function(shard.table(), *arguments)


def _on_batch(shard: Shard, encoding: Encoding, term: Callable[..., _Result], *arguments: Any) -> _Result:
    return batch_sum(shard.encoded(encoding), term, *arguments)


def _first_rows(shard: Shard, encoding: Encoding) -> tuple[Observations, Ints]:
    table = shard.table()
    batch = encoding.batch(table.between(0, min(len(table), HEAD_TASKS)))
    return batch.rows, batch.sizes


def _census(batch: Batch) -> Census:
    return Census.of(batch.mass)


def _compacted(table: Table) -> Table:
    return replace(table, columns={name: column.compact() for name, column in table.columns.items()})
