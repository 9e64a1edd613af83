"""`auto`: fit a short list of members in each fold, and stack them by how they did on the rows held out."""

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
from lifelong_dask.data.families.heavy import Heavy
from lifelong_dask.data.outliers import wild_rows
from lifelong_dask.data.summary import Summary
from lifelong_dask.models.base import FINE_C, Effort, Prior, Starts
from lifelong_dask.models.ensemble.mixing import Forecasts
from lifelong_dask.models.ensemble.prior import kinds_of
from lifelong_dask.models.ensemble.settings import Candidate, Stack, restricted
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.without_transfer import ridge_likelihood
from lifelong_dask.models.paper.ridge import Ridge
from lifelong_dask.train.auto.member_weights import HeldOut, learn_mixings
from lifelong_dask.train.auto.members import FEWEST_TASKS, members
from lifelong_dask.train.validation.cross_validation import Job, Race, jobs_of
from lifelong_dask.train.validation.folds import best_of

# A model that is harder to read must lower the held-out loss by this share, or a squared error by twice as much.
_NEGLIGIBLE = 0.002
# Ridge with another family than the paper's is no closed form, so it gets a coarse grid.
_COARSE_C = (0.1, 1.0, 10.0, 100.0)


class Measured(NamedTuple):
    """What is scored to measure a choice: in each fold, a candidate that the scored rows had no part in choosing."""

    folds: list[Job]
    backtests: list[Job]
    # The sample's tasks that count.
    tasks: Mask

    @staticmethod
    def of(race: Race, candidate: Candidate) -> "Measured":
        everyone = np.ones(len(race.validation.sample), dtype=bool)
        return Measured(jobs_of(candidate, race.folds), jobs_of(candidate, race.backtests), everyone)


class Decision(NamedTuple):
    chosen: Candidate
    measured: Measured
    reason: str = ""
    notes: tuple[str, ...] = ()
    cut_short: bool = False


def auto(race: Race, summary: Summary) -> Decision:
    """`summary` is of all training rows, of which the race has a sample."""
    validation = race.validation
    listed = members(validation, summary)
    folds = [index for index in [*race.folds, *race.backtests] if validation.fold(index).trials]
    if not folds or (len(validation.sample) < FEWEST_TASKS and not race.backtests):
        decision = _from_few_tasks(race, listed[0])
        return decision._replace(reason=f"{decision.reason} {_NONE_TO_SPARE}".strip())
    affordable = listed[: max(validation.scheme.budget // len(folds), 1)]
    survivors, held = held_out(race, affordable, folds)
    if len(validation.sample) < FEWEST_TASKS and (later := np.isin(held.folds, race.backtests)).any():
        held = held.take(later)
    notes = tuple(
        f"auto left out {member}. {race.failures[member]}" for member in affordable if member not in survivors
    )
    survivors, held = _without_twins(survivors, held)
    chosen = _choose(survivors, held, validation.few_rows)
    measured = _cross_fitted(race, survivors, held)
    reason = ""
    if isinstance(chosen.settings, PLF) and not validation.recipe.roles.columns:
        encoding, prior = race.fold((chosen, folds[0])).encoding, race.priors[chosen, folds[0]]
        reason = "" if _share_weights(encoding, prior, 0.01) else _ONLY_VARIATION
    return Decision(chosen, measured, reason, notes, len(affordable) < len(listed))


_ONLY_VARIATION = "The tasks show no common weights, so any gain comes from learning how they vary."
_NONE_TO_SPARE = "All rows had a part in this choice, so its loss may be a little too low."


def held_out(race: Race, candidates: Sequence[Candidate], folds: Sequence[int]) -> tuple[list[Candidate], HeldOut]:
    """The candidates that could be fitted, and what they said of the rows that those folds hold out."""
    forecasts = race.forecasts(candidates, folds)
    survivors = [candidate for candidate in candidates if candidate not in race.failures]
    if not survivors:
        raise InputError(f"No model can be fitted to these rows. {race.failures[candidates[0]]}")
    parts = []
    for index in folds:
        fold = race.fold((survivors[0], index))
        for trial, (shown, query) in enumerate(fold.all_trials):
            told = Forecasts.join([forecasts[candidate, index][trial] for candidate in survivors], -1)
            y = np.maximum(query.y, 0) if told.of_classes else fold.encoding.decode(query.y)
            kinds = kinds_of(shown.mass, query, fold.encoding, race.validation.few_rows) * (index in race.backtests)
            tasks = fold.scored[owners_of(query.sizes)]
            parts += [HeldOut.of(told, y, query.rows.targets().weight, tasks, index, kinds)] if len(y) else []
    if not parts:
        raise InputError("No row could be held out, so auto cannot weigh its members. Name a method, such as pl-f.")
    return survivors, HeldOut.concatenate(parts)


def _without_twins(candidates: Sequence[Candidate], held: HeldOut) -> tuple[list[Candidate], HeldOut]:
    """Where no trees were worth growing, a member equals another, and would take a second share and a second fit."""

    def are_twins(one: int, other: int) -> bool:
        return all(np.allclose(array[..., one], array[..., other], 1e-9, 0) for array in held.forecasts)

    kept = [place for place in range(len(candidates)) if not any(are_twins(place, other) for other in range(place))]
    return [candidates[place] for place in kept], held.only(kept)


def _choose(candidates: Sequence[Candidate], held: HeldOut, few_rows: int) -> Candidate:
    counts = isinstance(candidates[0].recipe.family, Count)
    mixings = learn_mixings(held, counts)
    weights = np.sum([mixing.shares for mixing in mixings], axis=0)
    linear = [place for place, candidate in enumerate(candidates) if isinstance(candidate.settings, PLF)]
    alone = {place: held.only([place]).loss([Mixing(weights=(1.0,))] * len(mixings), counts) for place in linear}
    # The first is the plainest, and keeps a near tie.
    lead = min(alone, key=lambda place: alone[place] * (1 - _NEGLIGIBLE * (place == 0)), default=int(weights.argmax()))
    uncalibrated = [Mixing(weights=mixing.weights, mean_weights=mixing.mean_weights) for mixing in mixings]
    if alone.get(lead, np.inf) * (1 - _NEGLIGIBLE) <= held.loss(uncalibrated, counts):
        return candidates[lead]
    kept = [lead, *(place for place in np.argsort(-weights).tolist() if weights[place] and place != lead)]
    return Stack.of([candidates[place] for place in kept], restricted(mixings, kept), few_rows)


def _cross_fitted(race: Race, candidates: Sequence[Candidate], held: HeldOut) -> Measured:
    """Each fold is scored with weights from the other tasks, and the last origin with those from the earlier ones.

    Where there is only one fold, half of its tasks choose and the others are scored.
    """
    sample = race.validation.sample

    def job(index: int, choosing: Mask) -> list[Job]:
        if not choosing.any():
            return jobs_of(candidates[0], [index])
        return [(_choose(candidates, held.take(choosing), race.validation.few_rows), index)]

    scored = np.ones(len(sample), dtype=bool)
    if len(race.folds) == 1 and len(sample) > 1:
        scored[race.validation.fold(0).scored[1::2]] = False
    folds = []
    for index in race.folds:
        measuring = np.intersect1d(race.validation.fold(index).scored, np.flatnonzero(scored))
        folds += job(index, ~np.isin(held.tasks, measuring))
    backtests = job(race.backtests[0], np.isin(held.folds, race.backtests[1:] or race.folds)) if race.backtests else []
    return Measured(folds, backtests, scored)


def _from_few_tasks(race: Race, plain: Candidate) -> Decision:
    """The prior is kept if the tasks clearly share their slopes. Otherwise each task is learned alone."""
    sample = race.validation.sample
    plain = plain._replace(settings=PLF(covariance="diagonal", ep=isinstance(plain.recipe.family, Binary)))
    if plain.recipe.roles.censored:
        return Decision(plain, Measured.of(race, plain))
    if len(sample) == 1:
        reason = "One task cannot show whether transfer helps, so nothing is transferred."
    else:
        encoding = Encoding.of_table(plain.recipe, sample)
        prior = plain.settings.fit(encoding.tasks(sample), Starts(effort=Effort(rough=True)))
        if _share_weights(encoding, prior, 0.01 if len(sample) > 2 else 1e-4):
            return Decision(plain, Measured.of(race, plain))
        reason = "These few tasks show no common weights, so nothing is transferred."
    recipe = plain.recipe if isinstance(plain.recipe.family, Heavy) else race.validation.recipe
    # Least squares would follow a wild target.
    if isinstance(recipe.family, Gaussian) and not recipe.roles.family and len(wild_rows(sample, recipe.target)):
        recipe = recipe.changed(family_name="heavy")
    ridge = _alone(race, recipe.changed(nonnegative=plain.recipe.nonnegative, keeps_columns=False))
    return Decision(ridge, Measured.of(race, ridge), reason)


def _alone(race: Race, recipe: Recipe) -> Candidate:
    """With few tasks the likelihood tells C far better than the rows held out do."""
    usual = recipe.standardize and recipe.intercept and recipe.family.fits_by_least_squares()
    # A row is left out in closed form under the paper's ridge only.
    if not usual or race.validation.scheme.kind == "loo":
        return best_ridge(race, recipe)
    sample = race.validation.sample
    tasks = Encoding.of_table(recipe, sample).tasks(sample)
    return Candidate(recipe, Ridge(max(FINE_C, key=partial(ridge_likelihood, tasks)), gaussian=True))


def best_ridge(race: Race, recipe: Recipe) -> Candidate:
    closed = recipe.family.fits_by_least_squares()
    candidates = [Candidate(recipe.changed(keeps_columns=False), Ridge(C)) for C in (FINE_C if closed else _COARSE_C)]
    return best_among(race, candidates, race.folds if closed else race.folds[:2])


def best_among(race: Race, candidates: Sequence[Candidate], folds: Sequence[int]) -> Candidate:
    means = np.array([known_mean(race.losses(jobs_of(candidate, folds))) for candidate in candidates])
    return candidates[best_of(means, race.validation.metric)]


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
