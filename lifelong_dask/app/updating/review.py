"""Scoring the published prior on files that joined the store unjudged: through `ingest`, or too large for memory."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lifelong_dask.data.panel.periods import Tidier
from lifelong_dask.data.panel.reading import later_tidier
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import Workers
from lifelong_dask.evaluate.monitor.gate import suspicion
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.manifest import BlockRef, SourceFile
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.model import Model

# A file is judged by this many of its rows or tasks, or a block more.
_ENOUGH_TASKS = 2_000
_ENOUGH_ROWS = 20_000


def suspects(store: Store, published: Model, workers: Workers) -> list[str]:
    """A sentence on each file that looks wrong."""
    if store.schema.unfit(published.encoding.labelled_kinds):
        return []
    learned = set(published.files)
    pending = {source.number: source for source in store.sources if not (source.judged or source.short_hash in learned)}
    return workers.map(_findings, [pending], store, published)[0] if pending else []


def _findings(pending: dict[int, SourceFile], store: Store, published: Model) -> list[str]:
    unlearned = list(pending)
    parts: dict[int, list[tuple[Table, Table]]] = defaultdict(list)
    findings, tidier = [], later_tidier(published.encoding.recipe, store.summary)
    last_block = {number: block.path for block in store.blocks for number in block.sources}
    for block in store.blocks:
        if not (wanted := [number for number in block.sources if number in pending]):
            continue
        found_rows = _of_files(block, store, wanted, unlearned, tidier)
        for number, pair in zip(wanted, found_rows, strict=True):
            parts[number].append(pair)
            tasks, count = np.sum([(len(part), part.rows) for part, _ in parts[number]], axis=0)
            if last_block[number] == block.path or tasks >= _ENOUGH_TASKS or count >= _ENOUGH_ROWS:
                path = pending.pop(number).path
                if found := suspicion(published, *map(Table.concatenate, zip(*parts.pop(number), strict=True))):
                    findings.append(f"{path}: {found.cause}.")
    return findings


def _of_files(
    block: BlockRef, store: Store, files: Sequence[int], unlearned: Sequence[int], tidier: Tidier | None
) -> list[tuple[Table, Table]]:
    """For each file, its rows of some tasks, and the rows of the same tasks that were learned from."""
    table, pairs = read_block(block, store.root, store.schema), []
    table = tidier(table.labelled(store.schema.target)) if tidier else table
    for number in files:
        rows = table.select_rows(table.sources == number)
        rows = rows.between(0, min(len(rows), _ENOUGH_TASKS))
        same = table.take(np.flatnonzero(np.isin(table.keys, rows.keys)))
        pairs.append((rows, same.select_rows(~np.isin(same.sources, unlearned))))
    return pairs
