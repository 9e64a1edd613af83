"""Calls to the public interface whose results were recorded from release 0515d4d.

To record a new case, run `python -m tests.golden.cases NAME...` with that release first on the path.
"""

import contextlib
import inspect
import io
import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import lifelong_dask
from lifelong_dask.app.cli.arguments import build_parser
from lifelong_dask.app.cli.main import main

HERE = Path(__file__).parent
KINDS = {"regression": "LifelongRegressor", "classification": "LifelongClassifier"}
METHODS = ["ridge", "pooled", "arr", "pl-g", "pl-l:k=2", "ella:k=2", "pl-f", "pl-f:smooth=true", "auto"]
VARIANTS = ["pl-f:hyperprior=flat", "pl-g:C=3:sigma=10:solver=cg", "pl-l:k=2:C=3:sigma=10:solver=curvilinear"]
COLUMNS = ["table.csv", "--task", "task", "--target", "y"]
# These depend on where and when a command ran, or are wording.
UNSTABLE = {"path", "files", "versions", "kept_as", "added", "removed", "notes", "training_notes", "notes_"}


def table(kind, tasks=24, seed=0):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(tasks), rng.integers(8, 20, tasks))
    X = rng.normal(size=(len(ids), 3)).round(3)
    colour = rng.choice(["red", "green", "blue"], len(ids))
    weights = [1.0, -0.6, 0.0] + 0.4 * rng.normal(size=(tasks, 3))
    y = (X * weights[ids]).sum(axis=1) + 0.5 * (colour == "red") + 0.5 * rng.normal(size=tasks)[ids]
    y += 0.6 * rng.normal(size=len(ids))
    frame = pd.DataFrame({"task": [f"t{seed}-{n:02}" for n in ids], "a": X[:, 0], "b": 10 * X[:, 1] + 50, "c": X[:, 2]})
    frame.loc[::17, "c"] = np.nan
    return frame.assign(colour=colour, y=np.where(y > 0, "yes", "no") if kind == "classification" else y.round(3))


def plain(value):
    if isinstance(value, dict):
        return {str(key): None if key in UNSTABLE else plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(out.getvalue())


def outputs(model, query):
    names = ["predict", "predict_proba", "decision_function"]
    return {name: getattr(model, name)(query) for name in names if hasattr(model, name)}


def estimator(kind, method, **options):
    frame, new = table(kind), table(kind, 1, seed=1)
    model = getattr(lifelong_dask, KINDS[kind])(method, **options).fit(frame.drop(columns="y"), frame["y"], "task")
    task, query = model.adapt(new.head(5), new["y"].head(5)), new.tail(3)
    result = {name: value for name, value in vars(model).items() if name.endswith("_")}
    result |= {"known": outputs(model, frame[::60]), "new": outputs(task, query), "task_coef": task.coef_}
    result |= {"unadapted": outputs(model.adapt(), query), "score": model.score(frame, frame["y"])}
    result["coefficients"] = model.task_coefficients().to_numpy()[:2]
    if kind == "regression" and method.startswith(("pl-f", "auto")):
        result["interval"] = task.predict_interval(query, 0.8)
    if method.startswith("ella"):
        result["continued"] = model.partial_fit(new, new["y"], "task").basis_
    return result


def fit_and_predict(kind, method):
    new = table(kind, 2, seed=1)
    table(kind).to_csv("table.csv", index=False)
    new.groupby("task").head(5).to_csv("support.csv", index=False)
    new.groupby("task").tail(2).drop(columns="y").to_csv("query.csv", index=False)
    result = {"fit": command("fit", *COLUMNS, "--method", method, "--out", "prior.json", "--task-models", "own.csv")}
    result["own"] = pd.read_csv("own.csv").head(2).to_dict("list")
    result["predict"] = command(
        "predict", "prior.json", "--support", "support.csv", "--query", "query.csv", "--out", "o"
    )
    result["rows"] = pd.read_csv("o").drop(columns=["a", "b", "c"]).to_dict("list")
    result["certify"] = command("certify", *COLUMNS, "--method", method, "--support", 5)
    if kind == "classification":
        new.to_csv("stream.csv", index=False)
        result["online"] = command("online", "stream.csv", "--prior", "prior.json")
    return result


def other_commands(kind):
    table(kind).to_csv("table.csv", index=False)
    result = {"ingest": command("ingest", *COLUMNS, "--out", "store"), "verify": command("verify", "store")}
    result |= {"info": command("info", "store"), "prune": command("prune", "store")}
    for search in ("forward", "backward", "mutual-information"):
        result[search] = command("select-features", "store", "--search", search)
    for scheme in ("paper", "held-out"):
        options = ["--methods", ",".join(METHODS[:-2]), "--observed", "3,12", "--repeats", 2, "--validation", scheme]
        result[scheme] = command("run", "store", "--out", scheme, *options, "--no-prefect", "--workers", 1)
    Path("inbox").mkdir()
    table(kind).to_csv("inbox/table.csv", index=False)
    options = ["--store", "kept", "--prior", "prior.json", "--method", "pl-g", "--settle", 0, "--no-prefect"]
    result["update"] = command("update", "inbox", *COLUMNS[1:], *options)
    result["synth"] = command("synth", "--tasks", 5, "--dim", 2, "--kind", kind, "--out", "made")
    result["plan"] = command(
        "plan", "--accuracy", 0.1, "--hypotheses", 9, "--features", 4, "--margin", 0.2, "--rows", 99
    )
    return result


def estimator_certificate(kind):
    frame = table(kind)
    return getattr(lifelong_dask, KINDS[kind])("pl-g", support=5).certify(frame.drop(columns="y"), frame["y"], "task")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def flags(parser, prefix="lifelong"):
    found = {prefix: sorted(name for action in parser._actions for name in action.option_strings or [action.dest])}
    for action in parser._actions:
        for name, own in action.choices.items() if isinstance(action.choices, dict) else ():
            found |= flags(own, f"{prefix} {name}")
    return found


def surface():
    """Every public name with its signature, and every command with its flags."""
    from lifelong_dask.flows import reproduce, run, update

    calls = {flow.fn.__name__: flow.fn for flow in (run.run_flow, update.update_flow, reproduce.reproduce_flow)}
    for name in lifelong_dask.__all__:
        value = getattr(lifelong_dask, name)
        if inspect.isfunction(value) or name in KINDS.values():
            calls[name] = value
        for member, function in inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ():
            if not member.startswith(("_", "set_", "get_")):
                calls[f"{name}.{member}"] = function
    signatures = {name: signature(function) for name, function in calls.items()}
    return {"names": sorted(lifelong_dask.__all__), "signatures": signatures, "flags": flags(build_parser())}


CASES = {}
for kind in KINDS:
    CASES |= {f"estimator {kind} {name}": partial(estimator, kind, name) for name in METHODS + VARIANTS}
    CASES |= {f"commands {kind} {name}": partial(fit_and_predict, kind, name) for name in METHODS}
    CASES[f"estimator {kind} unscaled"] = partial(estimator, kind, "pl-g", standardize=False, fit_intercept=False)
    for cv, over in [("holdout", "tasks"), ("loo", "tasks"), ("holdout", "rows"), ("kfold", "rows"), ("loo", "rows")]:
        CASES[f"estimator {kind} {cv} {over}"] = partial(estimator, kind, "arr", cv=cv, cv_over=over)
    CASES[f"estimator {kind} certify"] = partial(estimator_certificate, kind)
    CASES[f"commands {kind} others"] = partial(other_commands, kind)


def recorded():
    return dict(map(json.loads, (HERE / "results-0515d4d.jsonl").read_text().splitlines()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            line = json.dumps([name, plain(CASES[name]())])
        with (HERE / "results-0515d4d.jsonl").open("a") as file:
            print(line, file=file)
