"""Choosing the settings that were left out, and with `auto` the method too, and saying what was chosen."""

import math

import numpy as np

from lifelong_dask.data.summary import Summary
from lifelong_dask.methods.registry import AUTO, Method
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.numerics.means import known_mean, mean_and_error
from lifelong_dask.phrases import number, plural, with_error
from lifelong_dask.records.prior import Choice, Comparison
from lifelong_dask.validation.auto import auto
from lifelong_dask.validation.folds import best_of
from lifelong_dask.validation.race import Candidate, Race


def choose(race: Race, method: Method, summary: Summary, dim: int) -> tuple[Candidate, Choice]:
    validation = race.validation
    if method.name == AUTO:
        chosen, others, reason = auto(race, summary)
        losses = {own: race.losses(own, race.folds) for own in (chosen, *others)}
    else:
        chosen, own = _tuned(race, method, dim)
        losses, reason = {chosen: own}, ""
    compared = []
    for candidate, own in losses.items():
        numbers = (float(known_mean(own)), *mean_and_error(own - losses[chosen]))
        loss, gain, error = (None if math.isnan(value) else value for value in numbers)
        compared.append(Comparison(method=str(candidate), loss=loss, gain=gain, error=error))
    backtest = float(known_mean(race.losses(chosen, race.backtests)))
    support = validation.splitter.support
    return chosen, Choice(
        validation=str(validation.scheme),
        metric=validation.metric.title,
        tasks=int((~np.isnan(losses[chosen])).sum()),
        support=validation.splitter.describe(str(support)),
        compared=tuple(compared),
        reason=reason,
        backtest=None if math.isnan(backtest) else backtest,
        fits=race.spent,
        cut_short=race.cut_short,
    )


def _tuned(race: Race, method: Method, dim: int) -> tuple[Candidate, Floats]:
    validation = race.validation
    candidates = [Candidate(validation.recipe, settings) for settings in method.candidates(dim)]
    if len(candidates) == 1:
        return candidates[0], race.losses(candidates[0], race.folds)
    losses = np.concatenate([validation.scores(chain) for chain in method.chains(dim)])
    best = best_of(known_mean(losses, axis=1), validation.metric)
    return candidates[best], losses[best]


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
    if choice.backtest is not None:
        text += f". In a backtest on later periods it measured {number(choice.backtest)}"
    if choice.cut_short:
        text += f". The budget ended the search after {plural(choice.fits, 'fit')}"
    return f"{text}. {choice.reason}".strip()
