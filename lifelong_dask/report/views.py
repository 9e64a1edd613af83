"""Each command's result as paragraphs and tables, for the terminal and for Prefect's artifacts."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lifelong_dask.phrases import listing, number, plural, with_error
from lifelong_dask.report.wording import METRIC_TITLES, certificate_sentences, theorem_sentences


class Grid(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words; the others are aligned as numbers.
    text: Sequence[int] = (0,)


Result = dict[str, Any]
View = Iterator[str | Grid]
_MOST_WEIGHTS = 40


def run(result: Result) -> View:
    rows = result["summary"]
    cells = {(row["method"], row["observed_tasks"]): with_error(row["mean"], row["sem"]) for row in rows}
    methods, counts = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    title = (
        f"{result['dataset']}: {METRIC_TITLES[rows[0]['metric']]} on future tasks, "
        f"{plural(result['repeats'], 'repeat')}"
    )
    # Four methods side by side fit a terminal.
    for group in (methods[first : first + 4] for first in range(0, len(methods), 4)):
        yield Grid(
            title,
            ["observed", *group],
            [[f"{n:,}", *(cells[method, n] for method in group)] for n in counts],
            (),
        )
    yield result["answer"]
    yield from _ending(result)


def _ending(result: Result) -> View:
    if result["iterative_fits"]:
        yield f"{result['unconverged_fits']:,} of {plural(result['iterative_fits'], 'iterative fit')} did not converge."
    yield (
        f"Computed {plural(result['computed_repeats'], 'new repeat')}. The report is "
        f"{Path(result['out']) / 'report.html'}"
    )


def reproduce(result: Result) -> View:
    rows = [
        [
            r["dataset"],
            str(r["observed_tasks"]),
            r["method"],
            with_error(r["mean"], r["sem"]),
            number(r["paper"]),
            number(round(r["errors_better"], 1)),
        ]
        for r in result["comparison"]
    ]
    yield Grid(
        f"Figure 1, {plural(result['repeats'], 'repeat')}",
        ["data set", "observed", "method", "here", "paper", "errors better"],
        rows,
        (0, 2),
    )
    yield from _ending(result)


def store(result: Result) -> View:
    size = f"{plural(result['tasks'], 'task')}, {plural(result['rows'], 'row')}"
    if "blocks" not in result:
        yield f"{result['path']}: {size}, with the task in 'task' and the target in 'y'."
    else:
        yield (
            f"{result['path']}: {size} in {plural(result['blocks'], 'block')} (commit {result['version']}, format "
            f"{result['format_version']})."
        )
        task = "each file" if result["task"] is None else repr(result["task"])
        unlabelled = (
            f", missing in {plural(result['rows_without_target'], 'row')}" if result["rows_without_target"] else ""
        )
        yield f"Task: {task}. Target: {result['target']!r} ({result['kind'] or 'one value so far'}{unlabelled})."
        for kind, title in (("number", "Numbers"), ("date", "Dates"), ("text", "Categories")):
            if names := [name for name, own in result["columns"].items() if own == kind and name != result["target"]]:
                yield f"{title}: {listing(names)}."
    if result["truth"]:
        yield f"True mean weights: {', '.join(number(value, 3) for value in result['truth']['mean'][:_MOST_WEIGHTS])}."


def prior(result: Result) -> View:
    yield (
        f"{result['path']}: {result['method']} for {result['kind']} of {result['target']!r}, from "
        f"{plural(result['tasks'], 'task')} and {plural(result['rows'], 'row')}."
    )
    if result["choice"]:
        yield result["choice"]["sentence"]
    if ending := result["convergence"]:
        yield (
            f"Stopped after {plural(ending['iterations'], 'iteration')} at objective "
            f"{number(ending['objective'], 7)}, gradient norm {number(ending['gradient_norm'], 2)}: "
            f"{ending['reason']}."
        )
    weights = result["weights"][-_MOST_WEIGHTS:]
    title = "Weights" if len(weights) == len(result["weights"]) else f"The last {len(weights)} weights (--json has all)"
    yield Grid(
        title,
        ["column", "shared", "sd between tasks"],
        [[w["term"], number(w["shared"]), number(w["between_tasks"], 3)] for w in weights],
    )
    if result["curved"]:
        yield f"On top of these lines, all tasks share a curved trend in {listing(result['curved'])}."
    if result["noise"]:
        yield f"The noise in a typical task has standard deviation {number(result['noise'])}."
    if result["certificate"]:
        yield from certificate(result["certificate"])


def certificate(result: Result) -> View:
    yield from certificate_sentences(result)
    for key, title in (("theorem_1", "Theorem 1"), ("theorem_1_estimate", "Theorem 1 (estimate)")):
        if section := result.get(key):
            terms = [
                [name.replace("_", " "), number(section[name])]
                for name in ("gibbs_risk", "environment", "tasks", "constant", "total")
            ]
            yield Grid(title, ["term", "value"], terms)
            yield " ".join(theorem_sentences(section))
    yield f"Assumptions: {result['assumptions']}"
    if result.get("prior"):
        yield f"The certified prior is {result['prior']}"


def info(result: Result) -> View:
    if result["type"] in ("store", "prior"):
        yield from VIEWS["ingest" if result["type"] == "store" else "fit"](result)
        yield from result.get("training_notes", ())
        return
    for own in result.get("runs", [result]):
        methods = ", ".join(own["settings"]["methods"])
        yield (
            f"{own['path']}: a run of {methods} on {own['dataset']}, seed {own['seed']}, with "
            f"{plural(own['finished_repeats'], 'finished repeat')}."
        )
        yield own.get("answer", "It was interrupted. The same command resumes it.")


def update(result: Result) -> View:
    files = [[outcome, file, ""] for outcome in ("added", "replaced", "waiting") for file in result[outcome]]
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
    yield from prior(result["prior"])


def predict(result: Result) -> View:
    yield (
        f"{result['out']}: {plural(result['rows'], 'prediction')} for {plural(result['tasks'], 'task')}, adapted "
        f"on {plural(result['support_rows'], 'support row')}."
    )


def verify(result: Result) -> View:
    yield from (entry["cause"] for entry in result["damaged"])
    yield (
        f"{result['path']}: {result['blocks'] - len(result['damaged']):,} of {plural(result['blocks'], 'block')} whole."
    )


def prune(result: Result) -> View:
    yield f"{result['path']}: removed {plural(len(result['removed']), 'item')} that the latest version does not use."


def plan(result: Result) -> View:
    rows = [
        [
            b["bound"],
            f"{b['size']:,} {b['unit']}" if b["size"] else f"no number of {b['unit']}",
            number(b["gap"], 3) + " (vacuous)" * bool(b["size"] and b["vacuous"]),
            b["meaning"],
        ]
        for b in result["bounds"]
    ]
    yield Grid(
        f"With {100 * (1 - result['delta']):g}% confidence, for a loss in [0, 1]",
        ["bound", "size", "gap", "meaning"],
        rows,
        (0, 3),
    )
    yield "All assume that tasks, and rows within a task, are drawn independently."


def select_features(result: Result) -> View:
    rows, before = [], None
    for step in result["path"]:
        now = set(step["features"])
        change = (
            "start" if before is None else f"add {min(now - before)}" if now - before else f"drop {min(before - now)}"
        )
        rows.append([change, str(len(now)), number(step["loss"]), "chosen" * (now == set(result["features"]))])
        before = now
    yield Grid(
        f"{result['search']} search, on held-out tasks",
        ["step", "features", result["loss"], ""],
        rows,
        (0, 3),
    )
    test = result["test"]
    yield (
        f"On {plural(test['tasks'], 'task')} that took no part in the search: {number(test['selected'])} with the "
        f"chosen features, {number(test['all'])} with all (gain {with_error(test['gain'], test['error'])})."
    )
    yield f"--features {shlex.quote(','.join(result['features']))}"


def online(result: Result) -> View:
    yield (
        f"{plural(result['mistakes'], 'mistake')} in {plural(result['rows'], 'row')}, starting from "
        f"{'the prior' if result['start'] == 'prior' else 'zero'}."
    )
    if result["separable"]:
        yield (
            f"The rows are separable with margin {number(result['margin'], 3)} within radius "
            f"{number(result['radius'], 3)}, so in any order there are at most {number(result['mistake_bound'])} "
            "mistakes."
        )
    else:
        yield (
            "No mistake bound: the rows "
            f"{'are too many to test' if result['separable'] is None else 'are not separable'}."
        )


VIEWS: dict[str, Callable[[Result], View]] = {
    "run": run,
    "reproduce": reproduce,
    "update": update,
    "ingest": store,
    "synth": store,
    "fit": prior,
    "predict": predict,
    "certify": certificate,
    "plan": plan,
    "select-features": select_features,
    "online": online,
    "info": info,
    "verify": verify,
    "prune": prune,
}
