"""`lifelong verify`: check every block of a store."""

from typing import TypedDict

from lifelong_dask.app.commands.options import VerifyOptions
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import DamagedStoreError, LifelongError
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.manifest import BlockRef
from lifelong_dask.io.store.tasks import Store, manifest_address


class Damage(TypedDict):
    block: str
    tasks: int
    cause: str


class Verification(TypedDict):
    path: str
    version: int
    blocks: int
    ok: bool
    damaged: list[Damage]


def execute(settings: VerifyOptions) -> Verification:
    store = Store.open(settings.store)
    with Cluster(settings) as cluster:
        workers = cluster.workers_for(store.cells)
        check_visible(workers, manifest_address(store.root, store.version))
        damaged = list(filter(None, workers.map(_damage, store.manifest.all_blocks, store.root, store.schema)))
    return {
        "path": store.root,
        "version": store.version,
        "blocks": len(store.blocks),
        "ok": not damaged,
        "damaged": damaged,
    }


def _damage(block: BlockRef, root: str, schema: Schema) -> Damage | None:
    try:
        read_block(block, root, schema)
    except DamagedStoreError as error:
        return {"block": block.path, "tasks": block.tasks, "cause": str(error)}
    return None


def view(result: Verification) -> View:
    yield from (entry["cause"] for entry in result["damaged"])
    yield (
        f"{result['path']}: {result['blocks'] - len(result['damaged']):,} of {plural(result['blocks'], 'block')} whole."
    )


def failure(result: Verification) -> LifelongError | None:
    damaged = listing(entry["block"] for entry in result["damaged"])
    return DamagedStoreError(f"Damaged blocks: {damaged}.") if damaged else None
