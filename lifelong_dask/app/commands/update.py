"""`lifelong update`: take in an inbox's new files, refit, and publish the prior."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from lifelong_dask.app.commands._descriptions import PriorInfo, StoreInfo, prior_info, prior_view, store_info
from lifelong_dask.app.commands._steps import Step, directly
from lifelong_dask.app.commands.options import UpdateOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.report.view import Folded, Grid, View
from lifelong_dask.app.updating.extension import still_serves
from lifelong_dask.app.updating.intake import decided, judged
from lifelong_dask.app.updating.review import suspects
from lifelong_dask.core.errors import CheckFailed, InputError, LifelongError
from lifelong_dask.core.options import ColumnOptions, LearningOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.evaluate.monitor.gate import decline
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.ingestion.inbox import Arrivals, scan
from lifelong_dask.io.ingestion.inputs import Inputs, file_options
from lifelong_dask.io.ingestion.sharding import Ingested, Intake, keyed_by_period, shard
from lifelong_dask.io.readers.paths import path_of
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.draft import staging_folder
from lifelong_dask.io.store.files import absolute
from lifelong_dask.io.store.history import History
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.models.registry import AUTO
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request

_MOST_CAUSES = 5
_EXTENDED = "The new rows passed the checks. The model still suits them, so it is kept. --search fits it anew."
# The store keeps the others, and a file of holidays may be gone by the next update.
_KEPT = {*LearningOptions.model_fields, *ColumnOptions.model_fields} - {"task", "target", "key", "holidays"}


class Updated(TypedDict):
    published: bool
    # Whether the published prior was fitted anew, and not only brought up to the new periods.
    refitted: bool
    # Why the prior was or was not published.
    reason: str
    held_back: bool
    added: list[str]
    replaced: list[str]
    waiting: list[str]
    skipped: list[dict[str, str]]
    # A sentence on each file that is set aside.
    set_aside: list[str]
    blocks_computed: int
    notes: list[str]
    store: NotRequired[StoreInfo]
    prior: NotRequired[PriorInfo]
    kept_as: NotRequired[str]


def continued(settings: UpdateOptions) -> tuple[UpdateOptions, list[str]]:
    """With the published prior's settings for those that were not given, and a note if it has not kept them."""
    if not priors.is_prior(settings.prior):
        return settings, []
    published = priors.load(settings.prior, with_tasks=False)
    kept, notes = published.options, []
    if kept is None:
        searched = published.choice and len(published.choice.compared) > 1
        kept = (
            {}
            if searched
            else {
                "method": published.settings.method
                if published.choice and published.settings.grids
                else published.method
            }
        )
        if not settings.model_fields_set & LearningOptions.model_fields.keys():
            method = kept.get("method", "auto")
            notes = [f"{settings.prior} did not keep its settings, so this uses {method} with the default validation."]
    roles = published.encoding.recipe.roles
    said = roles.model_dump(mode="json", exclude={"holidays", "slopes"}, exclude_defaults=True)
    said |= {"slopes": [":".join(pair) for pair in roles.slopes]} if roles.slopes else {}
    settings = UpdateOptions.checked(**said | kept | settings.model_dump(exclude_unset=True))
    return settings.model_copy(update={"holidays": settings.holidays or roles.holidays}), notes


def check(settings: UpdateOptions) -> None:
    Request.of(settings)
    priors.check_destination(settings.prior)
    if not path_of(settings.inbox).is_dir():
        raise InputError(f"The inbox {settings.inbox} is not a folder.")
    if Path(absolute(settings.store)).is_relative_to(absolute(settings.inbox)):
        raise InputError("The store cannot lie inside the inbox, where its own files would be taken for new ones.")
    if store := Store.latest(settings.store):
        file_options(settings, (), True, store)
    elif not settings.target:
        raise InputError("A new store needs --target COL, and --task COL unless each file is a task.")


def execute(settings: UpdateOptions, step: Step = directly) -> Updated:
    check(settings)
    settings, notes = continued(settings)
    history = History(settings.prior)
    with history.locked(), Cluster(settings) as cluster, ExitStack() as staged:
        if store := Store.latest(settings.store):
            store = keyed_by_period(store, cluster, settings.block_rows) if not store.manifest.priors else store
        inbox = path_of(settings.inbox)
        staging = partial(staged.enter_context, staging_folder(absolute(settings.store)))
        arrivals = step(
            "scan the inbox", scan, inbox, settings, store, settings.prior, settings.settle, cluster, staging
        )
        result: Updated = {
            "published": False,
            "refitted": False,
            "reason": "Nothing new, so the prior is as it was.",
            "held_back": False,
            "added": [],
            "replaced": [],
            "waiting": list(map(str, arrivals.waiting)),
            "set_aside": [],
            "skipped": [{"file": str(path), "cause": cause} for path, cause in arrivals.rejected.items()],
            "blocks_computed": 0,
            "notes": [*notes, *arrivals.notes],
        }
        first_new = max((source.number for source in store.sources), default=-1) + 1 if store else 0
        if store and settings.force and store.manifest.aside:
            store = decided(store, cluster, store.manifest.aside)
        if arrivals.ready:
            published = priors.load(settings.prior, with_tasks=False) if priors.is_prior(settings.prior) else None
            verdicts: list[str] = []
            intake = None
            if store and not settings.force:
                intake = partial(judged, store, published, cluster.workers_for(store.cells), verdicts)
            taken: Ingested = step("shard", _take_in, settings, arrivals, store, cluster, intake)
            store = taken.store
            result |= {"added": list(map(str, taken.added)), "replaced": list(map(str, taken.replaced))}
            result["notes"] += [*taken.notes, *verdicts]
        staged.close()
        if store is None:
            if arrivals.rejected:
                raise InputError(f"No file of the inbox could be taken in. {next(iter(arrivals.rejected.values()))}")
            return result
        store = _with_prior(store, history)
        result["store"] = store_info(store)
        result = _refit(result, Dataset.of(store, settings, [], cluster), settings, history, cluster, step)
        return _with_what_waits(result, store, history, first_new)


def _with_prior(store: Store, history: History) -> Store:
    """The store knows where its priors are, so that `forget` and `prune` reach them."""
    manifest = store.manifest
    if history.prior in store.priors:
        return store
    if manifest.forgotten_tasks:
        history.forget(manifest.forgotten_tasks)
    return Store.commit(
        store.root, store, manifest.model_copy(update={"priors": (*manifest.priors, (store.root, history.prior))})
    )


def _with_what_waits(result: Updated, store: Store, history: History, first_new: int) -> Updated:
    """A file that is set aside fails the update that finds it, and each later one that has nothing to publish."""
    waiting = [(store.manifest.source(item.source).path, item) for item in store.manifest.aside if item.kind != "rows"]
    paths, advice = (
        [path for path, _ in waiting],
        f"`lifelong aside {store.root}` lists, accepts and discards what is set aside.",
    )
    names = listing((Path(path).name for path in paths), 3)
    lacking = f"This prior lacks rows of {names}, which an update has set aside." if paths else None
    history.note_held_back(
        "The last update was held back, so this prior lacks the newest rows." if result["held_back"] else lacking
    )
    result["set_aside"] = [f"{path}: {item.cause}." for path, item in waiting]
    is_new = any(item.source >= first_new for _, item in waiting)
    if waiting and not result["held_back"] and (is_new or not result["published"]):
        stays = "The other rows were published." if result["published"] else "The published prior stays."
        return {
            **result,
            "held_back": True,
            "reason": f"Held back: {' '.join(result['set_aside'][-_MOST_CAUSES:])} {stays} {advice}",
        }
    result["notes"] += [advice] if store.manifest.aside else []
    return result


def _refit(
    result: Updated, dataset: Dataset, settings: UpdateOptions, history: History, cluster: Cluster, step: Step
) -> Updated:
    request = Request.of(settings)
    version = history.published()
    keep_tasks = settings.keep_tasks or bool(version and priors.keeps_tasks(settings.prior))
    origin = dataset.origin(request, keep_tasks)
    published = priors.load(settings.prior, with_tasks=False) if version else None
    # Judged by the prior itself, so that a run which died between commit and publication is made good.
    if published and published.origin == origin and not settings.search:
        return result
    gate = None if settings.force else published
    if (
        gate
        and version != (last := history.versions()[-1])
        and priors.load(history.address(last), False).origin == origin
    ):
        return {**result, "reason": f"Nothing new since the rollback to version {version}. --force publishes anew."}
    if gate and (
        causes := step("check the new rows", suspects, dataset.source, gate, cluster.workers_for(dataset.source.cells))
    ):
        return _held_back(result, " ".join(causes[:_MOST_CAUSES]))

    def publish(model: Model, reason: str) -> Updated:
        kept = step("publish", history.publish, priors.to_bytes(model, keep_tasks))
        return {
            **result,
            "prior": prior_info(model, settings.prior),
            "kept_as": kept,
            "published": True,
            "reason": reason,
        }

    data = (read := dataset.read(cluster, request)).data
    extendable = gate and _may_extend(gate, origin, request, settings)
    if extendable and step("check the prior", still_serves, gate, dataset, data):
        return publish(step("extend", dataset.adopted, gate, data, request, keep_tasks), _EXTENDED)
    result["blocks_computed"] = step("statistics", dataset.compute_statistics, cluster.workers_for(dataset.cells))
    model = step("fit", dataset.learn, read, request, keep_tasks)
    model = replace(model, options=settings.model_dump(mode="json", include=_KEPT, exclude_unset=True))
    # A series' real rise or fall raises the loss too, and its rows have been judged one by one.
    if gate and not dataset.recipe.roles.time and (cause := decline(gate, model)):
        return _held_back(result, f"The new prior is clearly worse: {cause}.")
    result["notes"] += [*dataset.notes, *model.warnings]
    if published and published.certificate:
        result["notes"].append(
            "The earlier prior's certificate is dropped: it does not hold for this one. It stays with "
            f"version {version} "
            "in the history, and `lifelong certify` makes a new one."
        )
    reason = "The new rows passed the checks." if gate else "It is the first."
    return {**publish(model, "Published with --force." if settings.force else reason), "refitted": True}


def _may_extend(published: Model, origin: str, request: Request, settings: UpdateOptions) -> bool:
    """An origin ends in a fingerprint of what was asked for."""
    same_request = (published.origin or "").rpartition("-")[2] == origin.rpartition("-")[2]
    return same_request and request.method.name == AUTO and not settings.search


def _held_back(result: Updated, cause: str) -> Updated:
    advice = "Correct the file, take it out with `lifelong forget STORE --file PATH`, or publish with --force."
    return {**result, "held_back": True, "reason": f"Held back, and the published prior stays. {cause} {advice}"}


def failure(result: Updated) -> LifelongError | None:
    if result["held_back"]:
        return CheckFailed(result["reason"])
    skipped = [entry["file"] for entry in result["skipped"]]
    return (
        CheckFailed(f"Could not take in {listing(skipped, 3)}. Correct it, or move it out of the inbox.")
        if skipped
        else None
    )


def _take_in(
    settings: UpdateOptions, arrivals: Arrivals, store: Store | None, cluster: Cluster, intake: Intake | None
) -> Ingested:
    options = file_options(settings, arrivals.ready, True, store)
    inputs = Inputs(
        path_of(settings.inbox).resolve().name,
        options,
        arrivals.ready,
        schema=arrivals.schema,
        parsed=arrivals.parsed,
        stamps=arrivals.stamps,
        prior=History(settings.prior).prior,
        inbox=str(path_of(settings.inbox).resolve()),
    )
    return shard(inputs, absolute(settings.store), store, cluster, settings.block_rows, intake)


def view(result: Updated) -> View:
    if result["published"]:
        reason = "" if result["held_back"] else result["reason"]
        yield f"Published a new prior, which is kept as {Path(result['kept_as']).name}. {reason}"
    else:
        # The command line gives the reason for holding back as its error.
        yield "The prior was held back." if result["held_back"] else result["reason"]
    outcomes = {"added": result["added"], "replaced": result["replaced"], "waiting": result["waiting"]}
    files = [[outcome, file, ""] for outcome, paths in outcomes.items() for file in paths]
    files += [["skipped", entry["file"], entry["cause"]] for entry in result["skipped"]]
    if files:
        yield Grid("Inbox", ["outcome", "file", "cause"], files, (0, 1, 2))
    if result["published"]:
        blocks = f"{result['blocks_computed']:,} of {plural(result['store']['blocks'], 'block')}"
        yield from prior_view(result["prior"])
        yield Folded("The work", [f"Computed the statistics of {blocks}."])
