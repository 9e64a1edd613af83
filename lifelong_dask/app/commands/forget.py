"""`lifelong forget`: take a file's or some tasks' rows out of a store."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from lifelong_dask.app.commands._descriptions import StoreInfo, store_info, store_view
from lifelong_dask.app.commands.options import ForgetOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.hashing import text_keys
from lifelong_dask.core.options import DEFAULT_BLOCK_ROWS
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.store.blocks import read_roster
from lifelong_dask.io.store.draft import Draft
from lifelong_dask.io.store.files import absolute
from lifelong_dask.io.store.history import History
from lifelong_dask.io.store.tasks import Store


class Forgotten(TypedDict):
    rows_removed: int
    restored: list[str]
    store: StoreInfo


def execute(settings: ForgetOptions) -> Forgotten:
    if sum(map(bool, (settings.file, settings.tasks, settings.restore))) != 1:
        raise InputError("Give either --file PATH or --tasks A,B, or --restore A,B to have tasks back.")
    store = Store.open(settings.store)
    with Cluster(settings) as cluster, Draft(store.root, store, store.schema, DEFAULT_BLOCK_ROWS) as draft:
        workers = cluster.workers_for(store.cells)
        check_visible(workers, draft.staging)
        if settings.file:
            number = _number_of(store, settings.file)
            sources = [
                source.model_copy(update={"forgotten": source.forgotten or source.number == number})
                for source in store.manifest.sources
            ]
            after = draft.commit(workers, [], sources, [number], inbox=store.manifest.inbox)
        elif settings.restore:
            keys, forgotten = text_keys(list(settings.restore)), store.manifest.forgotten_tasks
            if absent := [
                task for task, key in zip(settings.restore, keys.tolist(), strict=True) if key not in forgotten
            ]:
                raise InputError(f"{settings.store} has not forgotten {listing(absent)}.")
            sources = [
                each.model_copy(update={"reread": not (each.forgotten or each.superseded)}) for each in store.sources
            ]
            after = draft.commit(workers, [], sources, forgotten_tasks=sorted(set(forgotten) - set(keys.tolist())))
        else:
            keys = text_keys(list(settings.tasks))
            held = np.concatenate([held for held, _ in workers.map(read_roster, store.manifest.all_blocks, store.root)])
            if absent := [task for task, found in zip(settings.tasks, np.isin(keys, held), strict=True) if not found]:
                raise InputError(f"{settings.store} has no task {listing(absent)}. Nothing was removed.")
            after = draft.without_tasks(workers, keys)
    for history in map(History, after.priors if settings.tasks else ()):
        if history.versions():
            with history.locked():
                history.forget(after.manifest.forgotten_tasks, settings.tasks)
    info = store_info(after)
    return {"rows_removed": _rows(store) - _rows(after), "restored": list(settings.restore), "store": info}


def _rows(store: Store) -> int:
    return sum(block.rows for block in store.manifest.all_blocks)


def _number_of(store: Store, file: str) -> int:
    """By its path, or by the end of its path if only one file has that."""
    sources = [source for source in store.sources if not source.superseded]
    parts = Path(file).parts
    found = [source for source in sources if source.path == absolute(file)]
    found = found or [source for source in sources if Path(source.path).parts[-len(parts) :] == parts]
    if len(found) != 1:
        raise InputError(
            f"{store.root} holds {'several files' if found else 'no file'} called {file}. It has "
            f"{listing((source.path for source in found or sources), 5)}."
        )
    return found[0].number


def view(result: Forgotten) -> View:
    if result["restored"]:
        yield f"The next update reads {listing(result['restored'])} again from the files in the inbox."
        return
    yield f"The store has {plural(result['rows_removed'], 'row')} fewer."
    yield from store_view(result["store"])
    yield "The next update refits the prior without them. `lifelong prune` removes them from the disk."
