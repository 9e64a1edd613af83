"""Choosing the settings that were left out, and with `auto` the method too, and saying what was chosen."""

import math

import numpy as np

from lifelong_dask.core.numerics.means import known_mean, mean_and_error
from lifelong_dask.core.phrases import number, plural, with_error
from lifelong_dask.core.records.prior import Choice, Comparison
from lifelong_dask.data.families.heavy import Heavy
from lifelong_dask.data.summary import Summary
from lifelong_dask.models.base import PAPER_C
from lifelong_dask.models.ensemble.settings import Candidate, Stack
from lifelong_dask.models.paper.ridge import Pooled, Ridge
from lifelong_dask.models.prediction.scores import proper_loss
from lifelong_dask.models.registry import AUTO, Method
from lifelong_dask.train.auto.selection import Decision, Measured, auto, best_among, best_ridge
from lifelong_dask.train.validation.cross_validation import Race, jobs_of
from lifelong_dask.train.validation.folds import best_of


def choose(race: Race, method: Method, summary: Summary, dim: int) -> tuple[Decision, Choice]:
    validation = race.validation
    decision = auto(race, summary) if method.name == AUTO else _tuned(race, method, dim)
    chosen, measured = decision.chosen, decision.measured
    score, losses = proper_loss(chosen.recipe.family), {}
    for candidate in (chosen, *(_baselines(race, chosen) if method.name == AUTO else ())):
        jobs = measured.folds if candidate == chosen else jobs_of(candidate, race.folds)
        losses[candidate] = np.where(measured.tasks, race.losses(jobs, score), np.nan)
    if len(method.candidates(dim)) > 1:
        # Tuning has fitted every fold.
        losses[chosen] = validation.scores((chosen.settings,))[0]
    compared = []
    for candidate, by_task in losses.items():
        numbers = (float(known_mean(by_task)), *mean_and_error(by_task - losses[chosen]))
        loss, gain, error = (None if math.isnan(value) else value for value in numbers)
        compared.append(Comparison(method=str(candidate), loss=loss, gain=gain, error=error))
    backtest = float(known_mean(race.losses(measured.backtests, score)))
    return decision, Choice(
        validation=str(validation.scheme),
        metric=score.title,
        tasks=int((~np.isnan(losses[chosen])).sum()),
        support=validation.splitter.describe(str(validation.splitter.support)),
        compared=tuple(compared),
        reason=" ".join(filter(None, [_weights_sentence(chosen), decision.reason])),
        backtest=None if math.isnan(backtest) else backtest,
        fits=sum(job[0].settings.iterative and not isinstance(job[0].settings, Stack) for job in race.priors)
        * (method.name == AUTO),
        cut_short=decision.cut_short,
    )


def _tuned(race: Race, method: Method, dim: int) -> Decision:
    validation = race.validation
    candidates = [Candidate(validation.recipe, settings) for settings in method.candidates(dim)]
    if len(candidates) == 1:
        return Decision(candidates[0], Measured.of(race, candidates[0]))
    losses = np.concatenate([validation.scores(chain) for chain in method.chains(dim)])
    best = candidates[best_of(known_mean(losses, axis=1), validation.metric)]
    return Decision(best, Measured.of(race, best))


def _baselines(race: Race, chosen: Candidate) -> list[Candidate]:
    """No transfer, and one model for all tasks."""
    recipe = chosen.recipe.changed(keeps_columns=False)
    # `auto` may have chosen heavy tails for a target that least squares can still pool.
    plain = race.validation.recipe.changed(keeps_columns=False) if isinstance(recipe.family, Heavy) else recipe
    pooled = [Candidate(plain, Pooled(C)) for C in PAPER_C]
    serves = plain.family.fits_by_least_squares() and not plain.roles.groups
    alone = [] if isinstance(chosen.settings, Ridge) else [best_ridge(race, recipe)]
    return [*alone, *([best_among(race, pooled, race.folds[:2])] if serves else [])]


def _weights_sentence(chosen: Candidate) -> str:
    stack = chosen.settings
    if not isinstance(stack, Stack) or not stack.mixings:
        return ""
    weights = np.mean([mixing.shares for mixing in stack.mixings], axis=0)
    shares = [f"{weights[place]:.0%} {stack.members[place]}" for place in np.argsort(-weights) if weights[place]]
    return f"Its predictions are {'; '.join(shares)}."


def choice_sentence(choice: Choice, tasks: int = 0) -> str:
    """`tasks` are all that the model was fitted to. Validation scores a sample of them."""
    chosen, *others = choice.compared
    if chosen.loss is None:
        return f"Chose {chosen.method} without validation: there are too few rows to score anything."
    some = f"{choice.tasks:,} of the {tasks:,} tasks" if choice.tasks < tasks else plural(choice.tasks, "task")
    text = f"Chose {chosen.method} by {choice.validation} on {some}"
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
