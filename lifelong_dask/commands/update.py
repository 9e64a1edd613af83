"""`lifelong update`: take in an inbox's new files, refit, and publish the prior."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from filelock import FileLock

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.commands._descriptions import PriorInfo, StoreInfo, prior_info, prior_view, store_info
from lifelong_dask.commands._steps import Step, directly
from lifelong_dask.commands.options import UpdateOptions
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.dataset import Dataset
from lifelong_dask.ingestion.inbox import Arrivals, scan
from lifelong_dask.ingestion.inputs import Inputs, file_options
from lifelong_dask.ingestion.sharding import Ingested, shard
from lifelong_dask.model.learning import Request
from lifelong_dask.phrases import plural
from lifelong_dask.report.view import Grid, View
from lifelong_dask.store import priors
from lifelong_dask.store.files import absolute
from lifelong_dask.store.tasks import Store


class Updated(TypedDict):
    published: bool
    added: list[str]
    replaced: list[str]
    waiting: list[str]
    skipped: list[dict[str, str]]
    blocks_computed: int
    notes: list[str]
    store: NotRequired[StoreInfo]
    prior: NotRequired[PriorInfo]
    kept_as: NotRequired[str]


def check(settings: UpdateOptions) -> None:
    Request.of(settings)
    priors.check_destination(settings.prior)
    if not Path(settings.inbox).is_dir():
        raise InputError(f"The inbox {settings.inbox} is not a folder.")
    if Path(absolute(settings.store)).is_relative_to(absolute(settings.inbox)):
        raise InputError("The store cannot lie inside the inbox, where its own files would be taken for new ones.")
    if store := Store.latest(settings.store):
        file_options(settings, (), True, store)
    elif not settings.target:
        raise InputError("A new store needs --target COL, and --task COL unless each file is a task.")


def execute(settings: UpdateOptions, step: Step = directly) -> Updated:
    check(settings)
    request = Request.of(settings)
    with _one_at_a_time(settings.prior), Cluster(settings) as cluster:
        store = Store.latest(settings.store)
        arrivals = step("scan the inbox", scan, Path(settings.inbox), settings, store, settings.prior, settings.settle)
        result: Updated = {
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
        result["store"] = store_info(store)
        dataset = Dataset.of(store, settings, [])
        # Judged by the prior itself, so that a run which died between commit and publication is made good.
        if priors.is_prior(settings.prior) and priors.load(settings.prior).origin == dataset.origin(request):
            return result
        result["blocks_computed"] = step("statistics", dataset.compute_statistics, cluster.workers_for(dataset.cells))
        model = step("fit", dataset.learn, request, cluster)
        kept = step("publish", priors.publish, model, settings.prior)
        result["notes"] += [*dataset.notes, *model.warnings]
        return {**result, "published": True, "prior": prior_info(model, settings.prior), "kept_as": kept}


@contextlib.contextmanager
def _one_at_a_time(prior: str) -> Iterator[None]:
    """Otherwise a slow update could publish its prior over a later one's."""
    path = Path(absolute(prior))
    with contextlib.nullcontext() if "://" in prior else FileLock(path.with_name(f".{path.name}.lock")):
        yield


def _take_in(settings: UpdateOptions, arrivals: Arrivals, store: Store | None, cluster: Cluster) -> Ingested:
    options = file_options(settings, arrivals.ready, True, store)
    inputs = Inputs(Path(settings.inbox).resolve().name, options, arrivals.ready, schema=arrivals.schema)
    return shard(inputs, absolute(settings.store), store, cluster, settings.block_rows)


def view(result: Updated) -> View:
    outcomes = {"added": result["added"], "replaced": result["replaced"], "waiting": result["waiting"]}
    files = [[outcome, file, ""] for outcome, own in outcomes.items() for file in own]
    files += [["skipped", entry["file"], entry["cause"]] for entry in result["skipped"]]
    if files:
        yield Grid("Inbox", ["outcome", "file", "cause"], files, (0, 1, 2))
    if not result["published"]:
        yield "Nothing new, so the prior is as it was."
        return
    yield (
        f"Computed the statistics of {result['blocks_computed']:,} of "
        f"{plural(result['store']['blocks'], 'block')}, and published a new prior."
    )
    yield from prior_view(result["prior"])
