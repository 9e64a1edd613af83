"""Scoring the published prior on the files that it has not learned from."""

from collections import defaultdict

from lifelong_dask.data.table import Table
from lifelong_dask.guarantees.gate import suspicion
from lifelong_dask.model.model import Model
from lifelong_dask.store.blocks import read_block
from lifelong_dask.store.tasks import Store

# A file is judged by this many of its rows, or a block more.
_ENOUGH_ROWS = 20_000


def suspects(store: Store, published: Model) -> list[str]:
    """A sentence on each file that looks wrong."""
    if store.schema.unfit(published.encoding.labelled_kinds):
        return []
    learned = set(published.files)
    pending = {source.number: source for source in store.manifest.sources if source.short_hash not in learned}
    parts: dict[int, list[Table]] = defaultdict(list)
    findings = []
    last_block = {number: block.path for block in store.blocks for number in block.sources}
    for block in store.blocks:
        if not (wanted := [number for number in block.sources if number in pending]):
            continue
        table = read_block(block, store.root, store.schema)
        for number in wanted:
            parts[number].append(table.select_rows(table.sources == number))
            if last_block[number] == block.path or sum(part.rows for part in parts[number]) >= _ENOUGH_ROWS:
                path = pending.pop(number).path
                if cause := suspicion(published, Table.concatenate(parts.pop(number))):
                    findings.append(f"{path}: {cause}.")
    return findings
