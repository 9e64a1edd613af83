"""`lifelong prune`: free the space of a store's earlier versions."""

from typing import TypedDict

from lifelong_dask.app.commands.options import PruneOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.phrases import plural
from lifelong_dask.io.store.draft import prune
from lifelong_dask.io.store.tasks import Store


class Pruned(TypedDict):
    path: str
    removed: list[str]


def execute(settings: PruneOptions) -> Pruned:
    store = Store.open(settings.store)
    return {"path": store.root, "removed": prune(store.root)}


def view(result: Pruned) -> View:
    yield f"{result['path']}: removed {plural(len(result['removed']), 'item')} that the latest version does not use."
