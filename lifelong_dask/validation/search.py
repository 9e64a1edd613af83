"""Choosing the settings that were left out, and with `auto` the method too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lifelong_dask.data.sources import Design
from lifelong_dask.methods.base import Settings
from lifelong_dask.methods.pl_f.curves import Curves
from lifelong_dask.methods.registry import AUTO, Method
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.phrases import number, plural, with_error
from lifelong_dask.records.prior import Choice, Comparison
from lifelong_dask.validation.folds import Validation, best_of
from lifelong_dask.validation.metrics import AUC, known_mean, mean_and_error

# `auto` tries a method only where its cost stays bounded and it has something to offer.
_MOST_FULL_COVARIANCE = 150
_SUBSPACE_FEATURES = range(16, 121)
# A gain below this share of the loss changes no choice, however steady it is.
_NEGLIGIBLE = 0.002
# With fewer scored tasks a standard error means little, and the means decide.
_FEWEST_FOR_ERRORS = 5


@dataclass(frozen=True)
class Scored:
    settings: Settings
    losses: Floats

    @property
    def loss(self) -> float:
        return float(known_mean(self.losses))

    def beats(self, other: "Scored", errors: float) -> bool:
        gain, error = mean_and_error(other.losses - self.losses)
        return gain > _NEGLIGIBLE * other.loss and (not errors or gain > errors * error)


def tune(validation: Validation, method: Method, dim: int) -> Scored:
    losses = np.concatenate([validation.scores(chain) for chain in method.chains(dim)])
    best = best_of(known_mean(losses, axis=1), validation.metric)
    return Scored(method.candidates(dim)[best], losses[best])


def choose(validation: Validation, method: Method, design: Design) -> tuple[Scored, Choice]:
    if method.name == AUTO:
        chosen, others, reason = _auto(validation, design)
    else:
        chosen, others, reason = tune(validation, method, design.dim), [], ""
    compared = []
    for scored in (chosen, *(other for other in others if other is not chosen)):
        numbers = (scored.loss, *mean_and_error(scored.losses - chosen.losses))
        loss, gain, error = (None if math.isnan(number) else number for number in numbers)
        compared.append(Comparison(method=str(scored.settings), loss=loss, gain=gain, error=error))
    return chosen, Choice(
        validation=str(validation.scheme),
        metric=validation.metric.title,
        tasks=int((~np.isnan(chosen.losses)).sum()),
        support=str(validation.splitter.support),
        compared=tuple(compared),
        reason=reason,
    )


def _transfer_methods(design: Design) -> Iterator[tuple[str, float]]:
    """The favourite first. Each later one comes with the standard errors by which it must win."""
    if design.dim <= _MOST_FULL_COVARIANCE:
        yield "pl-f", 0.0
    if design.dim < design.dim + Curves.of(design).size <= _MOST_FULL_COVARIANCE:
        yield "pl-f:smooth=true", 0.0
    # These are each the best of a grid, which flatters them.
    yield "pl-g:sigma=10", 2.0
    yield "pooled", 2.0
    if design.dim in _SUBSPACE_FEATURES:
        yield "pl-l:k=3:sigma=10", 2.0


def _ranks_worse(validation: Validation, challenger: Scored, holder: Scored) -> bool:
    """Better probabilities are no reason to take a classifier that orders a task's rows worse."""
    if AUC.name not in validation.recipe.family.metrics:
        return False
    own, other = (validation.scores((scored.settings,), AUC) for scored in (challenger, holder))
    return bool(known_mean(own - other) < 0)


def _trend_is_real(validation: Validation, curved: Scored, straight: Scored, design: Design) -> bool:
    """A curved trend costs the plain reading of the weights, so it must also fit better than shrunken noise would."""
    with_trend, without = (
        np.mean([prior.summary().log_likelihood or 0.0 for prior in validation.fitted[s.settings]])
        for s in (curved, straight)
    )
    return bool(with_trend - without > 3 + Curves.of(design).size / 3)


def _share_weights(validation: Validation, tried: list[Scored], design: Design) -> bool:
    """Whether one model for all tasks clearly beats having no weights. If so, transfer needs no further proof."""
    (pooled,) = (scored for scored in tried if scored.settings.method == "pooled")
    return pooled.beats(tune(validation, Method.parse("ridge:C=1e-12"), design.dim), 1.5)


def _auto(validation: Validation, design: Design) -> tuple[Scored, list[Scored], str]:
    ridge = tune(validation, Method("ridge"), design.dim)
    if len(validation.sample) == 1:
        return ridge, [], "One task cannot show whether transfer helps, so nothing is transferred."
    tried = [(tune(validation, Method.parse(name), design.dim), bar) for name, bar in _transfer_methods(design)]
    everything, best = [ridge, *(scored for scored, _ in tried)], tried[0][0]
    tasks = int((~np.isnan(ridge.losses)).sum())
    for scored, bar in tried[1:]:
        if tasks < _FEWEST_FOR_ERRORS or (
            scored.settings.values.get("smooth") and not _trend_is_real(validation, scored, tried[0][0], design)
        ):
            continue
        if scored.beats(best, bar) and not _ranks_worse(validation, scored, best):
            best = scored
    if best.beats(ridge, 0.0) and (tasks < _FEWEST_FOR_ERRORS or _share_weights(validation, everything, design)):
        return best, everything, ""
    if best.beats(ridge, 2.0):
        return (
            best,
            everything,
            "The tasks show no common weights; the gain comes from learning how their weights vary.",
        )
    return ridge, everything, "No method clearly beat learning each task alone, so nothing is transferred."


def choice_sentence(choice: Choice) -> str:
    chosen, *others = choice.compared
    if chosen.loss is None:
        return f"Chose {chosen.method} without validation: there are too few rows to score anything."
    text = f"Chose {chosen.method} by {choice.validation} on {plural(choice.tasks, 'task')}"
    text += f", each adapting on {choice.support}" if choice.validation.endswith("tasks") else ""
    text += f": {choice.metric} {number(chosen.loss)}"
    for other in others:
        role = {"ridge": "no transfer", "pooled": "one pooled model"}.get(other.method.partition(":")[0])
        if role and other.loss is not None:
            text += f"; {role} {number(other.loss)} (difference {with_error(other.gain, other.error)})"
    return f"{text}. {choice.reason}".strip()
