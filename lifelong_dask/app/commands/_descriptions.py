"""Stores and priors as several commands report them."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict, cast

from lifelong_dask.app.report.models import InWords, in_words, method_view, weights_view
from lifelong_dask.app.report.view import Grid, View, folded
from lifelong_dask.app.report.wording import certificate_sentences, theorem_sentences
from lifelong_dask.core.phrases import listing, number, plural
from lifelong_dask.core.records.migrations import FORMAT_VERSION
from lifelong_dask.evaluate.bounds.sections import Certificate
from lifelong_dask.io.store.tasks import Store
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.explain.explanation import Effect, effects
from lifelong_dask.predict.model import Model

_MOST_WEIGHTS, _SENTENCES = 40, 4


class StoreInfo(TypedDict):
    type: str
    path: str
    format_version: int
    version: int
    tasks: int
    rows: int
    rows_without_target: int
    blocks: int
    task: str | None
    target: str
    kind: str | None
    columns: Mapping[str, str]
    roles: dict[str, Any]
    key: list[str]
    files: list[str]
    data_hash: str
    truth: dict[str, Any] | None
    notes: NotRequired[list[str]]


class PriorInfo(InWords):
    type: str
    path: str
    format_version: int
    method: str
    kind: str
    tasks: int
    rows: int
    task: str
    target: str
    classes: Sequence[str | float] | None
    features: list[str]
    weights: list[Effect]
    family: str
    link: str
    roles: dict[str, Any]
    kept_tasks: int
    curved: list[str]
    noise: float | None
    convergence: dict[str, Any] | None
    choice: dict[str, Any] | None
    certificate: dict[str, Any] | None
    training_notes: list[str]
    notes: NotRequired[list[str]]


def store_info(store: Store) -> StoreInfo:
    schema = store.schema
    return {
        "type": "store",
        "path": store.root,
        "format_version": store.format_version,
        "version": store.version,
        "tasks": sum(block.tasks for block in store.blocks),
        "rows": sum(block.rows for block in store.blocks),
        "rows_without_target": store.summary.unlabelled_rows,
        "blocks": len(store.blocks),
        "task": schema.task,
        "target": schema.target,
        "kind": schema.kind,
        "columns": schema.kinds,
        "roles": schema.roles.model_dump(exclude_defaults=True),
        "key": list(schema.key),
        "files": [source.path for source in store.manifest.sources if not (source.forgotten or source.superseded)],
        "data_hash": store.fingerprint,
        "truth": store.manifest.truth,
    }


def prior_info(model: Model, path: str) -> PriorInfo:
    prior, choice = model.prior, model.choice
    recipe = model.encoding.recipe
    noise = prior.summary().noise
    return {
        "type": "prior",
        "path": path,
        "format_version": FORMAT_VERSION,
        "method": model.method,
        "kind": model.family.kind,
        "tasks": model.tasks,
        "rows": model.rows,
        "task": model.form.task_column,
        "target": recipe.target,
        "classes": recipe.classes,
        "features": list(recipe.features),
        "weights": effects(model),
        "family": model.family.name,
        "link": model.family.link,
        "roles": recipe.roles.model_dump(exclude_defaults=True),
        "kept_tasks": len(model.known),
        "curved": model.curved_columns,
        "noise": noise**0.5 * model.encoding.unit if noise else None,
        "convergence": prior.convergence.model_dump() if prior.convergence else None,
        "choice": choice.model_dump() | {"sentence": choice_sentence(choice, model.tasks)} if choice else None,
        "certificate": model.certificate,
        "training_notes": list(model.notes),
        **in_words(model),
    }


def store_view(result: StoreInfo) -> View:
    yield (
        f"{result['path']}: {plural(result['tasks'], 'task')}, {plural(result['rows'], 'row')} in "
        f"{plural(result['blocks'], 'block')} (commit {result['version']}, format {result['format_version']})."
    )
    task = "each file" if result["task"] is None else repr(result["task"])
    unlabelled = f", missing in {plural(result['rows_without_target'], 'row')}" if result["rows_without_target"] else ""
    yield f"Task: {task}. Target: {result['target']!r} ({result['kind'] or 'one value so far'}{unlabelled})."
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("text", "Categories")):
        if names := [name for name, found in result["columns"].items() if found == kind and name != result["target"]]:
            yield f"{title}: {listing(names)}."
    if roles := result["roles"] | ({"key": result["key"]} if result["key"] else {}):
        words = (
            f"{role} {listing(column if isinstance(column, list | tuple) else [column])}"
            for role, column in roles.items()
        )
        yield f"Roles: {'; '.join(words)}."
    yield from truth_view(result["truth"])


def truth_view(truth: dict[str, Any] | None) -> View:
    if truth:
        yield f"True mean weights: {', '.join(number(value, 3) for value in truth['mean'][:_MOST_WEIGHTS])}."


def prior_view(result: PriorInfo) -> View:
    noun = result["task_noun"]
    yield (
        f"{result['path']}: a prior for {result['kind']} of {result['target']!r}, from "
        f"{plural(result['tasks'], noun)} and {plural(result['rows'], 'row')}."
    )
    yield from result["sentences"][:_SENTENCES]
    weights = ["", *weights_view(result, result["weights"])]
    # Whoever names a linear method has come for its weights.
    yield from [folded("Weights", weights)] if result["method"].startswith("ensemble") else weights
    yield folded("How the model was chosen", _making_view(result))
    if result["certificate"]:
        yield from certificate_view(cast(Certificate, result["certificate"]))


def _making_view(result: PriorInfo) -> View:
    if result["noise"]:
        scale = "" if result["link"] == "identity" else " on that scale"
        yield f"The noise in a typical {result['task_noun']} has standard deviation {number(result['noise'])}{scale}."
    yield from method_view(result, result["choice"]["sentence"] if result["choice"] else None)
    if ending := result["convergence"]:
        verb = "converged" if ending["converged"] else "stopped"
        yield f"The fit {verb} after {plural(ending['iterations'], 'iteration')}: {ending['reason']}."


def certificate_view(result: Certificate) -> View:
    how, *sentences = certificate_sentences(result)
    yield from (*sentences, how)
    for key, title in (("theorem_1", "Theorem 1"), ("theorem_1_estimate", "Theorem 1 (estimate)")):
        if section := cast(dict[str, Any], result.get(key)):
            terms = [
                [name.replace("_", " "), number(section[name])]
                for name in ("gibbs_risk", "environment", "tasks", "constant", "total")
            ]
            yield Grid(title, ["term", "value"], terms)
            yield " ".join(theorem_sentences(section))
    yield f"Assumptions: {result['assumptions']}"
