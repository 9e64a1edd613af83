"""`lifelong run`: the evaluation protocol, in the stages fetch, shard, statistics, repeats, report."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from lifelong_dask.app.commands._steps import Step, directly
from lifelong_dask.app.commands.options import RunOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.protocol.fan_out import Experiment, fan_out_repeats
from lifelong_dask.app.protocol.folder import RunFolder
from lifelong_dask.app.protocol.planning import make_plan
from lifelong_dask.app.protocol.results import Run, RunResult, closing_view, write_results
from lifelong_dask.app.report.progress import counting
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import plural, with_error
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.io.catalogue.entries import CATALOGUE
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.ingestion.inputs import Inputs, locate
from lifelong_dask.io.ingestion.sharding import shard
from lifelong_dask.io.readers.reader import file_chunks, infer_schema, wanted_names
from lifelong_dask.io.store.files import check_parent
from lifelong_dask.models.prediction.scores import SCORES
from lifelong_dask.models.registry import Method
from lifelong_dask.train.notes import training_notes
from lifelong_dask.train.validation.splits import Support


def execute(settings: RunOptions, step: Step = directly, follow_data: bool = False) -> RunResult:
    """With `follow_data`, data that has changed since the folder's run gets a subfolder and not an error."""
    check(settings)
    with Cluster(settings) as cluster, exclusive(settings.out):
        prepared = prepare(settings, cluster, step, follow_data)
        step("repeats", compute, [prepared], cluster)
        return step("report", write_results, prepared, cluster)


@contextlib.contextmanager
def exclusive(location: str | Path) -> Iterator[None]:
    """Hold the folder against other runs. If it was made here and nothing came of it, it is removed again."""
    folder = Path(location)
    if "://" in str(location) or folder.is_file():
        raise InputError(f"{location} must be a local folder.")
    check_parent(folder.resolve() / "run.json")
    made = not folder.exists()
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    with lock:
        try:
            yield
        finally:
            shutil.rmtree(folder / ".incoming", ignore_errors=True)
            if made and [entry.name for entry in folder.iterdir()] == [".lock"]:
                shutil.rmtree(folder, ignore_errors=True)


def prepare(settings: RunOptions, cluster: Cluster, step: Step, follow_data: bool = False) -> Run:
    inputs = step("fetch", locate, settings.source, settings)
    prepared = step("shard", _claim, inputs, settings, cluster, follow_data)
    if prepared.missing and not prepared.plan.contrast:
        step("statistics", prepared.dataset.compute_statistics, cluster.dask())
    return prepared


def _claim(inputs: Inputs, settings: RunOptions, cluster: Cluster, follow_data: bool) -> Run:
    """The folder is changed only once the run is known to be valid and to belong there."""
    folder, incoming = RunFolder(settings.out), Path(settings.out).resolve() / ".incoming"
    store, notes = inputs.store, list[str]()
    if store is None:
        shutil.rmtree(incoming, ignore_errors=True)
        ingested = shard(inputs, str(incoming), None, cluster)
        store, notes = ingested.store, ingested.notes
    dataset = Dataset.of(store, settings, notes)
    plan, remarks = make_plan(dataset, settings)
    if follow_data and (earlier := folder.record()) and earlier.data_hash != store.fingerprint:
        folder = RunFolder(folder.path / f"data-{store.fingerprint}")
    if conflict := folder.conflict(plan, store.fingerprint):
        raise InputError(f"{folder.path} holds {conflict}. Choose another folder, or remove that one.")
    folder.describe(plan, store.fingerprint, dataset.name)
    if inputs.store is None:
        home = folder.path.resolve() / "tasks.zarr"
        shutil.rmtree(home, ignore_errors=True)
        incoming.rename(home)
        dataset = replace(dataset, source=replace(store, root=str(home)))
    repeats = settings.repeats or (100 if dataset.paper else 20)
    notes = [*dataset.notes, *([] if plan.contrast else training_notes(dataset.encoding, store.summary)), *remarks]
    return Run(folder, dataset, plan, repeats, folder.missing(repeats), notes)


def compute(runs: Sequence[Run], cluster: Cluster) -> None:
    """Repeats fan out if the data fits a worker, and otherwise each repeat's blocks do."""
    # The runs take turns, so that the pace so far foretells the time left.
    jobs = sorted(((index, run) for run in runs for index in run.missing), key=lambda job: job[0])
    if not jobs:
        return
    workers, total = cluster.dask(), sum(run.repeats for run in runs)
    if all(cluster.fits_in_memory(run.dataset.cells) or run.plan.contrast for run in runs):
        experiments = {id(run): Experiment(run.dataset.shards, run.plan) for run in runs}
        for run in runs:
            check_visible(workers, run.dataset.shards[0].root)
        results = fan_out_repeats(workers, [(experiments[id(run)], index) for index, run in jobs])
    else:
        results = enumerate(Repeat(run.dataset.on(workers), run.plan, index).run() for index, run in jobs)
    with counting("repeats", total, total - len(jobs)) as advance:
        for position, result in results:
            index, owner = jobs[position]
            owner.folder.commit(index, result)
            advance()


def check(settings: RunOptions) -> None:
    """What can be refused before any data is read."""
    if settings.methods == () or settings.observed == ():
        raise InputError("--methods and --observed cannot be empty.")
    methods = [Method.parse(label) for label in settings.methods or ()]
    if len(set(methods)) < len(methods):
        raise InputError("A method is listed twice in --methods.")
    Support(settings.support or 0)


def check_input(settings: RunOptions) -> None:
    """What a look at the first file shows."""
    if settings.source[0] not in CATALOGUE and (inputs := locate(settings.source, settings)).files:
        chunks = file_chunks(inputs.files[0], wanted_names(inputs.options), inputs.options, [])
        infer_schema(chunks, inputs.options, inputs.name, 0)


def view(result: RunResult) -> View:
    yield result["answer"]
    rows = result["summary"]
    cells = {(row["method"], row["observed_tasks"]): with_error(row["mean"], row["sem"]) for row in rows}
    methods, counts = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    title = (
        f"{result['dataset']}: {SCORES[rows[0]['metric']].title} on future tasks, {plural(result['repeats'], 'repeat')}"
    )
    # Four methods side by side fit a terminal.
    for group in (methods[first : first + 4] for first in range(0, len(methods), 4)):
        yield Grid(
            title, ["observed", *group], [[f"{n:,}", *(cells[method, n] for method in group)] for n in counts], ()
        )
    yield from closing_view(result)
