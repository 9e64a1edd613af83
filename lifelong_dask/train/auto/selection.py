"""`auto`: fit a short list of members in each fold, and average them by how they did on the rows held out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Mask, owners_of
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.count import Count
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.families.heavy import StudentT
from lifelong_dask.data.outliers import outlier_rows
from lifelong_dask.data.summary import Summary
from lifelong_dask.models.base import FINE_C, Effort, Prior, Starts
from lifelong_dask.models.ensemble.mixing import Forecasts
from lifelong_dask.models.ensemble.prior import RowKind, kinds_of
from lifelong_dask.models.ensemble.settings import Candidate, Ensemble, restricted
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.without_transfer import ridge_likelihood
from lifelong_dask.models.paper.ridge import Ridge
from lifelong_dask.models.series.contexts.prior import ContextSettings
from lifelong_dask.models.series.pretrained.fit import Pretrained
from lifelong_dask.train.auto.member_weights import HeldOut, learn_mixings, toward_shipped, with_check
from lifelong_dask.train.auto.members import FEWEST_TASKS, members
from lifelong_dask.train.validation.cross_validation import CrossValidation, Job, jobs_of
from lifelong_dask.train.validation.folds import best_of

# A model that is harder to read must lower the held-out loss by this share, or a squared error by twice as much.
_NEGLIGIBLE = 0.002
# Before any backtest, the adapted prior and `gp` each count so many times as much as the prior that ships.
_LEARNED_ODDS = 3
# Ridge with another family than the paper's is no closed form, so it gets a coarse grid.
_COARSE_C = (0.1, 1.0, 10.0, 100.0)
# A baseline that is no closed form is tuned on so many folds.
BASELINE_FOLDS = 2
# Of the test for common slopes. Two tasks hardly show how much slopes vary, so their errors are too small.
_TEST_LEVEL, _TEST_LEVEL_FOR_TWO = 0.01, 1e-4


class Measured(NamedTuple):
    """What is scored to measure a choice: in each fold, a candidate that the scored rows had no part in choosing."""

    folds: list[Job]
    backtests: list[Job]
    # The sample's tasks that count.
    tasks: Mask

    @staticmethod
    def of(cv: CrossValidation, candidate: Candidate) -> "Measured":
        everyone = np.ones(len(cv.validation.sample), dtype=bool)
        return Measured(jobs_of(candidate, cv.folds), jobs_of(candidate, cv.backtests), everyone)


class Decision(NamedTuple):
    chosen: Candidate
    measured: Measured
    reason: str = ""
    notes: tuple[str, ...] = ()


def auto(cv: CrossValidation, summary: Summary) -> Decision:
    """`summary` is of all training rows, of which `cv` has a sample."""
    validation = cv.validation
    listed = members(validation, summary)
    folds = [index for index in [*cv.folds, *cv.backtests] if validation.fold(index).trials]
    if not folds or (len(validation.sample) < FEWEST_TASKS and not cv.backtests):
        decision = _from_few_tasks(cv, listed[0])
        return decision._replace(reason=f"{decision.reason} {_NONE_TO_SPARE}".strip())
    survivors, held = held_out(cv, listed, folds)
    if len(validation.sample) < FEWEST_TASKS and (later := np.isin(held.folds, cv.backtests)).any():
        held = held.take(later)
    notes = tuple(f"auto left out {member}. {cv.failures[member]}" for member in listed if member not in survivors)
    survivors, held = _without_twins(survivors, held)
    chosen = _choose(survivors, held, validation.few_rows, _has_leads(cv, held))
    measured = _cross_fitted(cv, survivors, held)
    reason = ""
    if isinstance(chosen.settings, PLF) and not validation.recipe.roles.columns:
        encoding, prior = cv.fold((chosen, folds[0])).encoding, cv.priors[chosen, folds[0]]
        reason = "" if _share_weights(encoding, prior, _TEST_LEVEL) else _ONLY_VARIATION
    return Decision(chosen, measured, reason, notes)


_ONLY_VARIATION = "The tasks show no common weights, so any gain comes from learning how they vary."
_NONE_TO_SPARE = "All rows had a part in this choice, so its loss may be a little too low."


def held_out(
    cv: CrossValidation, candidates: Sequence[Candidate], folds: Sequence[int]
) -> tuple[list[Candidate], HeldOut]:
    """The candidates that could be fitted, and what they said of the rows that those folds hold out."""
    forecasts = cv.forecasts(candidates, folds)
    survivors = [candidate for candidate in candidates if candidate not in cv.failures]
    if not survivors:
        raise InputError(f"No model can be fitted to these rows. {cv.failures[candidates[0]]}")
    parts = []
    for index in folds:
        fold = cv.fold((survivors[0], index))
        for trial, (shown, query) in enumerate(fold.all_trials):
            joined = Forecasts.join([forecasts[candidate, index][trial] for candidate in survivors], -1)
            y = np.maximum(query.y, 0) if joined.of_classes else fold.encoding.decode(query.y)
            kinds = np.full(len(y), RowKind.WITHIN_TRAINING)
            if index in cv.backtests:
                kinds = kinds_of(shown.mass, query, fold.encoding, cv.validation.few_rows)
            tasks = fold.scored[owners_of(query.sizes)]
            origin = trial % len(fold.trials) if index in cv.backtests else 0
            parts += [HeldOut.of(joined, y, query.rows.targets().weight, tasks, index, kinds, origin)] if len(y) else []
    if not parts:
        raise InputError("No row could be held out, so auto cannot weigh its members. Name a method, such as pl-f.")
    return survivors, HeldOut.concatenate(parts)


def _without_twins(candidates: Sequence[Candidate], held: HeldOut) -> tuple[list[Candidate], HeldOut]:
    """Where no trees were worth growing, a member equals another, and would take a second share and a second fit."""

    def are_twins(one: int, other: int) -> bool:
        return all(np.allclose(array[..., one], array[..., other], 1e-9, 0) for array in held.forecasts)

    kept = [index for index in range(len(candidates)) if not any(are_twins(index, other) for other in range(index))]
    return [candidates[index] for index in kept], held.only(kept)


def _has_leads(cv: CrossValidation, held: HeldOut) -> bool:
    return any(prior.leads for (_, fold), prior in cv.priors.items() if fold in held.folds)


def _choose(candidates: Sequence[Candidate], held: HeldOut, few_rows: int, has_leads: bool = False) -> Candidate:
    counts = isinstance(candidates[0].recipe.family, Count)
    mixings = learn_mixings(held, counts)
    settings = [candidate.settings for candidate in candidates]
    shares = np.array(
        [isinstance(each, ContextSettings) * (1 if each == Pretrained() else _LEARNED_ODDS) for each in settings]
    )
    if shipped := [index for index, each in enumerate(settings) if each == Pretrained()]:
        mixings = with_check(toward_shipped(mixings, held, shares / shares.sum(), counts), held, shipped[0])
    if has_leads:
        # A lead helps for a few steps only, and a squared error would hardly notice those among the later ones.
        mixings = *mixings[:2], mixings[2].model_copy(update={"mean_weights": mixings[2].weights})
    weights = np.sum([mixing.shares for mixing in mixings], axis=0)
    linear = [index for index, candidate in enumerate(candidates) if isinstance(candidate.settings, PLF)]
    alone = {index: held.only([index]).loss([Mixing(weights=(1.0,))] * len(mixings), counts) for index in linear}
    # The first is the plainest, and keeps a near tie.
    handicapped = {index: loss * (1 - _NEGLIGIBLE) if index == 0 else loss for index, loss in alone.items()}
    lead = min(handicapped, key=handicapped.__getitem__, default=int(weights.argmax()))
    uncalibrated = [Mixing(weights=mixing.weights, mean_weights=mixing.mean_weights) for mixing in mixings]
    if not shipped and alone.get(lead, np.inf) * (1 - _NEGLIGIBLE) <= held.loss(uncalibrated, counts):
        return candidates[lead]
    kept = list(dict.fromkeys([lead, *(index for index in np.argsort(-weights).tolist() if weights[index]), *shipped]))
    return Ensemble.of([candidates[index] for index in kept], restricted(mixings, kept), few_rows)


def _cross_fitted(cv: CrossValidation, candidates: Sequence[Candidate], held: HeldOut) -> Measured:
    """Each fold is scored with weights from the other tasks, and the last origin with those from the earlier ones.

    Where there is only one fold, half of its tasks choose and the others are scored.
    """
    sample = cv.validation.sample

    def job(index: int, choosing: Mask) -> list[Job]:
        if not choosing.any():
            return jobs_of(candidates[0], [index])
        rows = held.take(choosing)
        return [(_choose(candidates, rows, cv.validation.few_rows, _has_leads(cv, rows)), index)]

    scored = np.ones(len(sample), dtype=bool)
    if len(cv.folds) == 1 and len(sample) > 1:
        scored[cv.validation.fold(0).scored[1::2]] = False
    folds = []
    for index in cv.folds:
        measuring = np.intersect1d(cv.validation.fold(index).scored, np.flatnonzero(scored))
        folds += job(index, ~np.isin(held.tasks, measuring))
    backtests = job(cv.backtests[0], np.isin(held.folds, cv.backtests[1:] or cv.folds)) if cv.backtests else []
    return Measured(folds, backtests, scored)


def _from_few_tasks(cv: CrossValidation, plain: Candidate) -> Decision:
    """The prior is kept if the tasks clearly share their slopes. Otherwise each task is learned alone."""
    sample = cv.validation.sample
    plain = plain._replace(settings=PLF(covariance="diagonal", ep=isinstance(plain.recipe.family, Binary)))
    if plain.recipe.roles.censored:
        return Decision(plain, Measured.of(cv, plain))
    if len(sample) == 1:
        reason = "One task cannot show whether transfer helps, so nothing is transferred."
    else:
        encoding = Encoding.of_table(plain.recipe, sample)
        prior = plain.settings.fit(encoding.tasks(sample), Starts(effort=Effort(rough=True)))
        if _share_weights(encoding, prior, _TEST_LEVEL if len(sample) > 2 else _TEST_LEVEL_FOR_TWO):
            return Decision(plain, Measured.of(cv, plain))
        reason = "These few tasks show no common weights, so nothing is transferred."
    recipe = plain.recipe if isinstance(plain.recipe.family, StudentT) else cv.validation.recipe
    # Least squares would follow an outlier.
    if isinstance(recipe.family, Gaussian) and not recipe.roles.family and len(outlier_rows(sample, recipe.target)):
        recipe = recipe.changed(family_name="heavy")
    ridge = _alone(cv, recipe.changed(nonnegative=plain.recipe.nonnegative, keeps_columns=False))
    return Decision(ridge, Measured.of(cv, ridge), reason)


def _alone(cv: CrossValidation, recipe: Recipe) -> Candidate:
    """With few tasks the likelihood tells C far better than the rows held out do."""
    usual = recipe.standardize and recipe.intercept and recipe.family.fits_by_least_squares()
    # A row is left out in closed form under the paper's ridge only.
    if not usual or cv.validation.scheme.kind == "loo":
        return best_ridge(cv, recipe)
    sample = cv.validation.sample
    tasks = Encoding.of_table(recipe, sample).tasks(sample)
    return Candidate(recipe, Ridge(max(FINE_C, key=partial(ridge_likelihood, tasks)), gaussian=True))


def best_ridge(cv: CrossValidation, recipe: Recipe) -> Candidate:
    closed = recipe.family.fits_by_least_squares()
    candidates = [Candidate(recipe.changed(keeps_columns=False), Ridge(C)) for C in (FINE_C if closed else _COARSE_C)]
    return best_among(cv, candidates, cv.folds if closed else cv.folds[:BASELINE_FOLDS])


def best_among(cv: CrossValidation, candidates: Sequence[Candidate], folds: Sequence[int]) -> Candidate:
    means = np.array([known_mean(cv.losses(jobs_of(candidate, folds))) for candidate in candidates])
    return candidates[best_of(means, cv.validation.metric)]


def _share_weights(encoding: Encoding, prior: Prior, level: float) -> bool:
    """Whether the tasks' mean slopes are not zero, by Wald's test at that level."""
    design = encoding.design
    # Ridge knows the mean of a quantity, but not which of two classes is rare.
    slopes = (design.spreads > 0) | (isinstance(design.family, Binary) & (design.means != 0))
    ratios = np.concatenate(
        [
            design.contrasts(np.asarray(learned.mean))[slopes] / np.asarray(learned.mean_errors)[slopes]
            for learned in prior.summaries()
        ]
    )
    # With no slopes, what is shared is how the levels vary, which ridge cannot learn.
    return bool(not len(ratios) or scipy.special.chdtrc(len(ratios), ratios @ ratios) < level)
