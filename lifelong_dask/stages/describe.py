"""Describing stores, priors and runs; checking and tidying a store."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lifelong_dask.cluster.connection import Cluster, check_visible
from lifelong_dask.core.schema import Schema
from lifelong_dask.errors import DamagedStoreError, InputError
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.selection.model import Model
from lifelong_dask.settings import InfoSettings, PruneSettings, VerifySettings
from lifelong_dask.store import blocks, priors
from lifelong_dask.store.blocks import BlockRef, read_block
from lifelong_dask.store.files import absolute, file_system, names_in, remove
from lifelong_dask.store.runs import RunFolder
from lifelong_dask.store.tasks import Store, manifest_address


def info(settings: InfoSettings) -> dict[str, Any]:
    path = settings.path
    fs, own = file_system(absolute(path))
    if not fs.exists(own):
        raise InputError(f"{path} does not exist.")
    if priors.is_prior(path):
        return prior_info(priors.load(path), path)
    if store := Store.latest(path):
        return store_info(store)
    if RunFolder(path).record():
        return run_info(RunFolder(path))
    runs = [RunFolder(record.parent) for record in sorted(Path(path).glob("*/run.json"))]
    if not runs:
        raise InputError(f"{path} is not a store, a prior or the folder of a run.")
    return {"type": "runs", "path": path, "runs": [run_info(run) for run in runs]}


def store_info(store: Store) -> dict[str, Any]:
    schema = store.schema
    return {
        "type": "store",
        "path": store.root,
        "format_version": blocks.FORMAT_VERSION,
        "version": store.version,
        "tasks": sum(block.tasks for block in store.blocks),
        "rows": sum(block.rows for block in store.blocks),
        "rows_without_target": store.summary.unlabelled_rows,
        "blocks": len(store.blocks),
        "task": schema.task,
        "target": schema.target,
        "kind": schema.kind,
        "columns": schema.kinds,
        "files": [source.path for source in store.manifest.sources],
        "data_hash": store.fingerprint,
        "truth": store.manifest.truth,
    }


def prior_info(model: Model, path: str) -> dict[str, Any]:
    prior, recipe = model.prior, model.encoding.recipe
    gaussian = prior if isinstance(prior, GaussianPrior) else None
    return {
        "type": "prior",
        "path": path,
        "format_version": priors.FORMAT_VERSION,
        "method": model.method,
        "kind": recipe.kind,
        "tasks": model.tasks,
        "rows": model.rows,
        "task": model.task_column,
        "target": recipe.target,
        "classes": recipe.classes,
        "features": list(recipe.features),
        "weights": model.weights(),
        "curved": model.curved_columns,
        "noise": gaussian.noise**0.5 * model.encoding.unit if gaussian and gaussian.noise else None,
        "convergence": asdict(prior.convergence) if prior.convergence else None,
        "choice": model.choice.model_dump() | {"sentence": model.choice.sentence()} if model.choice else None,
        "certificate": model.certificate,
        "training_notes": list(model.notes),
    }


def run_info(folder: RunFolder) -> dict[str, Any]:
    record = folder.record() or {}
    finished = len(list((folder.path / "repeats").glob("[0-9]*.npz")))
    return {"type": "run", "path": str(folder.path), "finished_repeats": finished} | record


def verify(settings: VerifySettings) -> dict[str, Any]:
    store = Store.open(settings.store)
    with Cluster(settings) as cluster:
        workers = cluster.workers_for(store.cells)
        check_visible(workers, manifest_address(store.root, store.version))
        faults = workers.map(_fault, store.blocks, store.root, store.schema)
    damaged = [
        {"block": block.path, "tasks": block.tasks, "cause": f}
        for block, f in zip(store.blocks, faults, strict=True)
        if f
    ]
    return {
        "path": store.root,
        "version": store.version,
        "blocks": len(store.blocks),
        "ok": not damaged,
        "damaged": damaged,
    }


def _fault(block: BlockRef, root: str, schema: Schema) -> str | None:
    try:
        read_block(block, root, schema)
    except DamagedStoreError as error:
        return str(error)
    return None


def prune(settings: PruneSettings) -> dict[str, Any]:
    """Remove earlier versions, and what interrupted writers left."""
    store = Store.open(settings.store)
    kept = {block.path for block in store.blocks} | {f"manifests/{store.version:08}.json"}
    hashes = {block.sha256[:32] for block in store.blocks}
    # Manifests go first, so that none ever names a block that is gone.
    entries = [
        f"{folder}/{name}"
        for folder in ("manifests", "blocks", "staging")
        for name in names_in(f"{store.root}/{folder}")
    ]
    stale = [entry for entry in entries if entry not in kept]
    stale += [f"statistics/{name}" for name in names_in(f"{store.root}/statistics") if name[:32] not in hashes]
    for entry in stale:
        remove(f"{store.root}/{entry}")
    return {"path": store.root, "removed": stale}
