"""Choosing the settings that were left out, and with `auto` the method too, and saying what was chosen."""

import math

import numpy as np

from lifelong_dask.core.numerics.means import known_mean, mean_and_error
from lifelong_dask.core.records.prior import Choice, Comparison
from lifelong_dask.data.families.heavy import StudentT
from lifelong_dask.data.summary import Summary
from lifelong_dask.models.base import PAPER_C
from lifelong_dask.models.ensemble.settings import Candidate, Ensemble
from lifelong_dask.models.paper.ridge import Pooled, Ridge
from lifelong_dask.models.prediction.scores import proper_loss
from lifelong_dask.models.registry import AUTO, Method
from lifelong_dask.train.auto.selection import BASELINE_FOLDS, Decision, Measured, auto, best_among, best_ridge
from lifelong_dask.train.validation.cross_validation import CrossValidation, jobs_of
from lifelong_dask.train.validation.folds import best_of


def choose(cv: CrossValidation, method: Method, summary: Summary, dim: int) -> tuple[Decision, Choice]:
    validation = cv.validation
    decision = auto(cv, summary) if method.name == AUTO else _tuned(cv, method, dim)
    chosen, measured = decision.chosen, decision.measured
    score, losses = proper_loss(chosen.recipe.family), {}
    for candidate in (chosen, *(_baselines(cv, chosen) if method.name == AUTO else ())):
        jobs = measured.folds if candidate == chosen else jobs_of(candidate, cv.folds)
        losses[candidate] = np.where(measured.tasks, cv.losses(jobs, score), np.nan)
    scored = cv.all_folds if len(method.candidates(dim)) > 1 else cv.folds
    if scored != cv.folds:
        losses[chosen] = cv.losses(jobs_of(chosen, scored), score)
    compared = []
    for candidate, by_task in losses.items():
        numbers = (float(known_mean(by_task)), *mean_and_error(by_task - losses[chosen]))
        loss, gain, error = (None if math.isnan(value) else value for value in numbers)
        compared.append(Comparison(method=str(candidate), loss=loss, gain=gain, error=error))
    backtest = float(known_mean(cv.losses(measured.backtests, score)))
    return decision, Choice(
        validation=validation.scheme.describe(len(scored) if scored != cv.all_folds else validation.scheme.folds),
        metric=score.title,
        tasks=int((~np.isnan(losses[chosen])).sum()),
        support=validation.splitter.describe(str(validation.splitter.support)),
        compared=tuple(compared),
        reason=" ".join(filter(None, [_weights_sentence(chosen), decision.reason])),
        backtest=None if math.isnan(backtest) else backtest,
    )


def _tuned(cv: CrossValidation, method: Method, dim: int) -> Decision:
    validation = cv.validation
    candidates = [Candidate(validation.recipe, settings) for settings in method.candidates(dim)]
    if len(candidates) == 1:
        return Decision(candidates[0], Measured.of(cv, candidates[0]))
    best = candidates[best_of(np.concatenate(list(map(cv.tuned_losses, method.chains(dim)))), validation.metric)]
    return Decision(best, Measured.of(cv, best))


def _baselines(cv: CrossValidation, chosen: Candidate) -> list[Candidate]:
    """No transfer, and one model for all tasks."""
    recipe = chosen.recipe.changed(keeps_columns=False)
    # `auto` may have chosen heavy tails for a target that least squares can still pool.
    plain = cv.validation.recipe.changed(keeps_columns=False) if isinstance(recipe.family, StudentT) else recipe
    pooled = [Candidate(plain, Pooled(C)) for C in PAPER_C]
    serves = plain.family.fits_by_least_squares() and not plain.roles.groups
    alone = [] if isinstance(chosen.settings, Ridge) else [best_ridge(cv, recipe)]
    return [*alone, *([best_among(cv, pooled, cv.folds[:BASELINE_FOLDS])] if serves else [])]


def _weights_sentence(chosen: Candidate) -> str:
    ensemble = chosen.settings
    if not isinstance(ensemble, Ensemble) or not ensemble.mixings:
        return ""
    weights = np.mean([mixing.shares for mixing in ensemble.mixings], axis=0)
    shares = [f"{weights[index]:.0%} {ensemble.members[index]}" for index in np.argsort(-weights) if weights[index]]
    return f"Its predictions are {'; '.join(shares)}."
