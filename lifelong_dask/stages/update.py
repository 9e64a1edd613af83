"""The lifelong step: take in an inbox's new files, refit, and publish the prior."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.core.schema import Schema
from lifelong_dask.datasets.formats import folder_tables
from lifelong_dask.errors import InputError
from lifelong_dask.phrases import listing, plural
from lifelong_dask.settings import UpdateSettings
from lifelong_dask.stages.dataset import Dataset
from lifelong_dask.stages.describe import prior_info, store_info
from lifelong_dask.stages.fit import learn, learning_plan, origin
from lifelong_dask.stages.ingest import Ingested, shard
from lifelong_dask.stages.inputs import Inputs, file_options, stamp
from lifelong_dask.stages.screening import screen
from lifelong_dask.stages.steps import Step, directly
from lifelong_dask.store import priors
from lifelong_dask.store.files import absolute
from lifelong_dask.store.tasks import Store


@dataclass
class Arrivals:
    ready: list[Path] = field(default_factory=list)
    waiting: list[Path] = field(default_factory=list)
    rejected: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    schema: Schema | None = None


def check_update(settings: UpdateSettings) -> None:
    learning_plan(settings)
    priors.check_destination(settings.prior)
    if not Path(settings.inbox).is_dir():
        raise InputError(f"The inbox {settings.inbox} is not a folder.")
    if Path(absolute(settings.store)).is_relative_to(absolute(settings.inbox)):
        raise InputError("The store cannot lie inside the inbox, where its own files would be taken for new ones.")
    if store := Store.latest(settings.store):
        file_options(settings, (), True, store)
    elif not settings.target:
        raise InputError("A new store needs --target COL, and --task COL unless each file is a task.")


def update(settings: UpdateSettings, step: Step = directly) -> dict[str, Any]:
    check_update(settings)
    with _one_at_a_time(settings.prior), Cluster(settings) as cluster:
        store = Store.latest(settings.store)
        arrivals = step("scan the inbox", _scan, settings, store)
        result: dict[str, Any] = {
            "published": False,
            "added": [],
            "replaced": [],
            "waiting": list(map(str, arrivals.waiting)),
            "skipped": [{"file": str(path), "cause": cause} for path, cause in arrivals.rejected.items()],
            "blocks_computed": 0,
            "notes": arrivals.notes,
        }
        if arrivals.ready:
            taken: Ingested = step("shard", _take_in, settings, arrivals, store, cluster)
            store = taken.store
            result |= {"added": list(map(str, taken.added)), "replaced": list(map(str, taken.replaced))}
            result["notes"] += taken.notes
        if store is None:
            if arrivals.rejected:
                raise InputError(f"No file of the inbox could be taken in. {next(iter(arrivals.rejected.values()))}")
            return result
        result["store"], dataset = store_info(store), Dataset.of(store, settings, [])
        # Judged by the prior itself, so that a run which died between commit and publication is made good.
        if priors.is_prior(settings.prior) and priors.load(settings.prior).origin == origin(dataset, settings):
            return result
        result["blocks_computed"] = step("statistics", dataset.compute_statistics, cluster.workers_for(dataset.cells))
        model, _ = step("fit", learn, dataset, settings, cluster)
        kept = step("publish", priors.publish, model, settings.prior)
        result["notes"] += [*dataset.notes, *model.warnings]
        return result | {"published": True, "prior": prior_info(model, settings.prior), "kept_as": kept}


@contextlib.contextmanager
def _one_at_a_time(prior: str) -> Iterator[None]:
    """Otherwise a slow update could publish its prior over a later one's."""
    path = Path(absolute(prior))
    with contextlib.nullcontext() if "://" in prior else FileLock(path.with_name(f".{path.name}.lock")):
        yield


def _scan(settings: UpdateSettings, store: Store | None) -> Arrivals:
    arrivals, (tables, others) = Arrivals(), folder_tables(Path(settings.inbox))
    own = absolute(settings.prior)
    if others := [path for path in others if not str(path.resolve()).startswith(own)]:
        arrivals.notes.append(f"Passed over {plural(len(others), 'file')} of no table format: {listing(others, 3)}.")
    known = {source.path: source.stamp for source in store.manifest.sources} if store else {}
    stamps = {path: _stamp(path) for path in tables}
    changed = {path: now for path, now in stamps.items() if now and known.get(str(path.resolve())) != now}
    arrivals.waiting = _unsettled(changed, settings.settle)
    settled = [path for path in changed if path not in arrivals.waiting]
    if settled:
        options = file_options(settings, settled, True, store)
        arrivals.schema, arrivals.rejected = screen(settled, options, store, Path(settings.inbox).resolve().name)
        arrivals.ready = [path for path in settled if path not in arrivals.rejected]
    arrivals.notes += [f"{path} is still being written, and waits for the next update." for path in arrivals.waiting]
    arrivals.notes += [f"Skipped {path}: {cause}" for path, cause in arrivals.rejected.items()]
    return arrivals


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        return stamp(path)
    except FileNotFoundError:
        return None


def _unsettled(stamps: dict[Path, tuple[int, ...]], settle: float) -> list[Path]:
    """Files that change within the settling time, or that a process on this machine has open for writing."""
    if not stamps:
        return []
    age = time.time() - max(modified for _, modified, _ in stamps.values()) / 1e9
    time.sleep(min(settle, max(0.0, settle - age)))
    writing = {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }
    return [path for path, before in stamps.items() if _stamp(path) != before or str(path.resolve()) in writing]


def _take_in(settings: UpdateSettings, arrivals: Arrivals, store: Store | None, cluster: Cluster) -> Ingested:
    options = file_options(settings, arrivals.ready, True, store)
    inputs = Inputs(Path(settings.inbox).resolve().name, options, arrivals.ready, schema=arrivals.schema)
    return shard(inputs, absolute(settings.store), store, cluster, settings.block_rows)
