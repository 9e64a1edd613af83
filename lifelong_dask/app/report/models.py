"""What a model has learned, as paragraphs and tables."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.app.report.calendar_order import in_calendar_order
from lifelong_dask.app.report.mixed_model import MixedModel, mixed_model, mixed_model_view
from lifelong_dask.app.report.view import Grid, View, folded
from lifelong_dask.core.phrases import listing, number, plural, several, with_error
from lifelong_dask.models.ensemble.prior import EnsemblePrior
from lifelong_dask.models.prediction.scores import SCORES
from lifelong_dask.predict.explain.effects import headlines
from lifelong_dask.predict.explain.explanation import Explanation, describe
from lifelong_dask.predict.explain.sentences import closed_sentences, outcome
from lifelong_dask.predict.model import Model

_MOST_EFFECTS = 40
# So many make the answer, and up to so many follow it.
_FIRST_SENTENCES, _MOST_SENTENCES = 4, 16
# The stored names of variance components that are printed otherwise.
_COMPONENTS = {"tasks' drift": "tasks' local trend", "common drift": "common trend"}


def effects_view(effects: Sequence[Any], link: str, noun: str) -> View:
    # A season's Fourier terms mean nothing one by one.
    effects = [effect for effect in effects if not re.search(r": (sin|cos) of the ", effect["term"])]
    # Nor does an intercept, which is for a row of zeros, where a column lies far from zero.
    effects = [effect for effect in effects if effect["term"] != "(intercept)"] or effects
    shown = in_calendar_order(effects[-_MOST_EFFECTS:])
    title = "Weights" if len(shown) == len(effects) else f"The last {len(shown)} weights (--json has all)"
    title += "" if link == "identity" else f", on the scale of the {link}"
    rows = [
        [
            f"{effect['label']}: {effect['term']}" if "label" in effect else effect["term"],
            with_error(effect["shared"], effect["error"]),
            # A zero is the model's form, and no finding.
            number(effect["between_tasks"], 3) if effect["between_tasks"] else "the same for all",
        ]
        for effect in shown
    ]
    yield Grid(title, ["column", "shared", f"sd between {several(noun)}"], rows)


class InWords(TypedDict):
    # What the user would call a task, and what the effects are on.
    task_noun: str
    outcome: str
    # The clearest effects, the largest first.
    sentences: list[str]
    method_in_words: str
    mixed_model: MixedModel | None
    # Whether the model is that mixed model, and not an ensemble with it as a member.
    is_mixed_model: bool


class Explained(Explanation, InWords):
    pass


def explained(model: Model) -> Explained:
    return {**describe(model), **in_words(model)}


def in_words(model: Model) -> InWords:
    return {
        "task_noun": model.form.noun,
        "outcome": outcome(model),
        "sentences": [*closed_sentences(model), *headlines(model)[:_MOST_SENTENCES]],
        "mixed_model": mixed_model(model),
        "is_mixed_model": model.settings.method == "pl-f",
        "method_in_words": method_in_words(model),
    }


def method_in_words(model: Model) -> str:
    noun = model.form.noun
    words = {
        "pl-f": f"a regression that adapts to each {noun}",
        "pretrained": "a network that has learned from simulated series how series behave",
        "gp": f"curves that tell how each {noun} follows the other columns",
        "regimes": f"smoothing of each {noun}'s own history",
        "episodes": f"trees that learned from the other {several(noun)}",
        "naive": f"a simple rule such as the {noun}'s last value",
    }
    source = f"It was learned from {plural(model.rows, 'row')} of {plural(model.tasks, noun)}."
    if not isinstance(ensemble := model.prior, EnsemblePrior):
        return f"The model is {words.get(model.settings.method, f'the method {model.method}')}. {source}"
    methods = [re.split("[: ]", member.name)[0] for member in ensemble.members]
    shares = pd.Series(np.mean([mixing.shares for mixing in ensemble.mixings], axis=0)).groupby(methods).sum()
    parts = [f"{words[method]} ({share:.0%})" for method, share in shares.sort_values(ascending=False).items() if share]
    return f"The model averages {'; '.join(parts)}. Those shares did best on rows that it had not seen. {source}"


def explanation_view(result: Explained) -> View:
    yield from answer_view(result)
    yield from further_view(result)
    yield from details_view(result)
    yield folded("How the model was chosen", method_view(result, result["choice"]))


def answer_view(result: InWords) -> View:
    yield from result["sentences"][:_FIRST_SENTENCES] or [
        f"No column has an effect on {result['outcome']} that could be stated."
    ]
    if any("(" in sentence for sentence in result["sentences"]):
        yield (
            "In brackets are 95% confidence intervals. Each effect holds the other columns still, and need not be a "
            "cause."
        )


def further_view(result: InWords) -> View:
    if further := result["sentences"][_FIRST_SENTENCES:]:
        yield from ("", *further)


def weights_view(result: Mapping[str, Any], effects: Sequence[Any]) -> View:
    noun, mixed = result["task_noun"], result["mixed_model"]
    if result["outcome"] != result["target"]:
        yield f"The weights are on {result['outcome']}."
    if mixed and not result["is_mixed_model"]:
        yield "These tables are of the linear member of the model."
    yield from mixed_model_view(mixed, result["link"], noun) if mixed else effects_view(effects, result["link"], noun)
    if result["curved"]:
        yield (
            f"All {several(noun)} share a curved trend in {listing(result['curved'])}. "
            "`lifelong explain PRIOR --out page.html` draws it."
        )


def details_view(result: Explained) -> View:
    noun = result["task_noun"]
    yield ""
    yield from weights_view(result, result["effects"])
    if shares := result["variance_shares"]:
        rows = [[_component(name, noun), f"{share:.1%}"] for name, share in shares.items()]
        yield Grid("Where the variance lies", ["level", "share"], rows)
    if (deviations := result["standard_deviations"]) and not result["mixed_model"]:
        named = (f"{_component(name, noun)} {number(deviation, 3)}" for name, deviation in deviations.items())
        yield f"Standard deviations: {', '.join(named)}."
    if (worth := result["rows_to_outweigh_prior"]) is not None:
        yield f"After {plural(math.ceil(worth), 'row')}, a new {noun}'s own data outweighs the prior on its level."
    if result["metric"]:
        rows = [[f"{line['support']:g}", number(line["loss"])] for line in result["loss_by_support"]]
        yield Grid(
            f"On held-out {several(noun)} (each line scores other rows, so it is noisy)",
            ["support rows", SCORES[result["metric"]].title],
            rows,
            (),
        )
    if unusual := result["unusual_tasks"]:
        yield Grid(
            f"The most unusual of {plural(result['known_tasks'], f'known {noun}')}",
            [noun, "rows", "level against the prior", "distance in sd"],
            [
                [task["task"], f"{task['rows']:g}", with_error(task["level"], task["error"]), f"{task['distance']:.1f}"]
                for task in unusual
            ],
        )
        yield f"A level is what is left after the columns' effects, so a {noun} can be large and yet ordinary."
    else:
        yield f"The prior holds nothing about single {several(noun)}. With --keep-tasks it shows which are unusual."


def method_view(result: Mapping[str, Any], choice: str | None) -> View:
    yield result["method_in_words"]
    yield f"In full: {result['method']} with the family {result['family']}. {choice or ''}".strip()


def _component(name: str, noun: str) -> str:
    name = _COMPONENTS.get(name, name)
    return several(noun) + name.removeprefix("tasks") if name.startswith("tasks' ") else name
