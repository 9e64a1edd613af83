"""`lifelong prune`: free the space of a store's earlier versions."""

from typing import TypedDict

from lifelong_dask.app.commands.options import PruneOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.phrases import plural
from lifelong_dask.io.store.draft import prune
from lifelong_dask.io.store.history import History
from lifelong_dask.io.store.tasks import Store


class Pruned(TypedDict):
    path: str
    removed: list[str]


def execute(settings: PruneOptions) -> Pruned:
    store = Store.open(settings.store)
    removed = prune(store.root)
    for history in map(History, store.priors):
        if settings.keep and history.versions():
            with history.locked():
                removed += history.prune(settings.keep)
    return {"path": store.root, "removed": removed}


def view(result: Pruned) -> View:
    yield f"{result['path']}: removed {plural(len(result['removed']), 'item')} that the latest version does not use."
