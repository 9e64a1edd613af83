"""`lifelong info`: describe a store, a prior or the folder of a run."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from lifelong_dask.app.commands._descriptions import (
    PriorInfo,
    StoreInfo,
    prior_info,
    prior_view,
    store_info,
    store_view,
)
from lifelong_dask.app.commands.options import InfoOptions
from lifelong_dask.app.protocol.folder import RunFolder
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import plural
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import absolute, exists
from lifelong_dask.io.store.tasks import Store


class RunInfo(TypedDict):
    type: str
    path: str
    finished_repeats: int
    dataset: str
    seed: int
    settings: dict[str, Any]
    answer: NotRequired[str]


class RunsInfo(TypedDict):
    type: str
    path: str
    runs: list[RunInfo]


def execute(settings: InfoOptions) -> PriorInfo | StoreInfo | RunInfo | RunsInfo:
    path = settings.path
    if not exists(absolute(path)):
        raise InputError(f"{path} does not exist.")
    if priors.is_prior(path):
        return {**prior_info(priors.load(path), path), "format_version": priors.format_version(path)}
    if store := Store.latest(path):
        return store_info(store)
    if RunFolder(path).record():
        return _run_info(RunFolder(path))
    runs = [RunFolder(record.parent) for record in sorted(Path(path).glob("*/run.json"))]
    if not runs:
        raise InputError(f"{path} is not a store, a prior or the folder of a run.")
    return {"type": "runs", "path": path, "runs": [_run_info(run) for run in runs]}


def _run_info(folder: RunFolder) -> RunInfo:
    record = folder.record()
    assert record
    finished = len(list((folder.path / "repeats").glob("[0-9]*.npz")))
    stored = {key: value for key, value in record.model_dump(mode="json").items() if value is not None}
    return cast(RunInfo, {"type": "run", "path": str(folder.path), "finished_repeats": finished} | stored)


def view(result: Any) -> View:
    if result["type"] in ("store", "prior"):
        yield from (store_view if result["type"] == "store" else prior_view)(result)
        yield from result.get("training_notes", ())
        return
    for run in result.get("runs", [result]):
        methods = ", ".join(run["settings"]["methods"])
        yield (
            f"{run['path']}: a run of {methods} on {run['dataset']}, seed {run['seed']}, with "
            f"{plural(run['finished_repeats'], 'finished repeat')}."
        )
        yield run.get("answer", "It was interrupted. The same command resumes it.")
