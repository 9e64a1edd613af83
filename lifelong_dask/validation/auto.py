"""`auto`: the family, the derived columns, the trend and the method, each decided in a race against the best so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.data.sources import Design
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.families.binary import Binary
from lifelong_dask.methods.base import FINE_C, Starts
from lifelong_dask.methods.pl_f.blend import Blend
from lifelong_dask.methods.pl_f.fit import PLF
from lifelong_dask.methods.pl_f.terms.curves import Curves
from lifelong_dask.methods.registry import Method
from lifelong_dask.methods.ridge import Ridge
from lifelong_dask.numerics.means import known_mean
from lifelong_dask.prediction.scores import AUC
from lifelong_dask.validation.folds import best_of
from lifelong_dask.validation.race import FEWEST_FOR_ERRORS, Candidate, Race
from lifelong_dask.validation.rivals import families, with_floor, with_levels, with_logarithms, with_seasons

# Beyond this many features the weights vary independently: a full covariance has too many entries to learn.
_MOST_FULL_COVARIANCE = 60
_MOST_CURVED = 150
# Each member of a blend is fitted to all rows, and with many a single model has little error to average away.
_MOST_BLENDED_ROWS = 200_000
_HEAVY_KURTOSIS = 6
_SUBSPACE_FEATURES = range(16, 121)
# Ridge with another family than the paper's is no closed form, so it gets a coarse grid.
_COARSE_C = (0.1, 1.0, 10.0, 100.0)


class Decision(NamedTuple):
    chosen: Candidate
    compared: list[Candidate]
    reason: str = ""


def auto(race: Race, summary: Summary) -> Decision:
    """`summary` is of all training rows, of which the race has a sample."""
    validation = race.validation
    recipe, sample = validation.recipe, validation.sample
    if len(sample) == 1:
        reason = "One task cannot show whether transfer helps, so nothing is transferred."
        return Decision(best_ridge(race, recipe), [], reason)
    # Without these the user has asked for the formulas on the columns as they are.
    free = recipe.standardize and recipe.intercept
    best = _best_encoding(race, with_floor(recipe, summary), summary) if free else _plain(recipe)
    best = _best_covariance(race, best)
    compared = [best]
    enough = len(sample) >= FEWEST_FOR_ERRORS
    if enough:
        best = _best_trend(race, best)
    ridge = best_ridge(race, best.recipe)
    others = _paper_methods(race, best.recipe)
    for rival in others if enough else ():
        # Each is the best of a grid, which flatters it.
        if race.gain(rival, best, race.folds).exceeds(2.0) and not _ranks_worse(race, rival, best):
            best = race.winner(best, [rival], 2.0)
    compared = [ridge, *compared, *others]
    gain = race.gain(best, ridge, race.folds)
    # Ridge can learn neither a drift nor a grouping.
    if (enough and (recipe.roles.time or recipe.roles.groups)) or _share_weights(race, compared[1]):
        # Two tasks say next to nothing of how tasks vary, so there the means decide.
        errors = 2.0 if enough else 4.0 if len(sample) > 2 else 0.0
        # A gain caps each task's part, which hides the few tasks that have a rare class.
        if not (race.gain(ridge, best, race.folds).exceeds(errors) and _excess(race, ridge, best) < 0):
            return Decision(_blended(race, best, summary) if enough else best, [*compared, best])
    elif enough and gain.exceeds(1.5):
        return Decision(best, compared, "The tasks show no common weights; the gain comes from learning how they vary.")
    reason = "No method clearly beat learning each task alone, so nothing is transferred."
    return Decision(ridge, [*compared, best], reason)


def _design(recipe: Recipe, sample: Table) -> Design:
    return sample.cached(_encoding, recipe).design


def _encoding(sample: Table, recipe: Recipe) -> Encoding:
    return Encoding.of_table(recipe, sample)


def _plain(recipe: Recipe) -> Candidate:
    """Quick, and seldom far off: the weights vary independently, or where tasks can drift, only the intercept does."""
    covariance = "intercept" if recipe.roles.time and recipe.intercept else "diagonal"
    return Candidate(recipe, PLF(covariance=covariance, ep=isinstance(recipe.family, Binary)))


def _best_covariance(race: Race, plain: Candidate) -> Candidate:
    design = _design(plain.recipe, race.validation.sample)
    if len(race.validation.sample) < FEWEST_FOR_ERRORS or design.dim == 1:
        return plain
    forms = ["diagonal"] + ["full"] * (design.dim <= _MOST_FULL_COVARIANCE) + ["intercept"] * plain.recipe.intercept
    # Correlations between weights are worth little on any one task, so a race would seldom find them.
    holder = plain.changed(covariance="full") if "full" in forms and not plain.recipe.roles.time else plain
    return race.winner(holder, [plain.changed(covariance=form) for form in forms], 1.5 if race.backtests else 1.0)


def _best_encoding(race: Race, recipe: Recipe, summary: Summary) -> Candidate:
    sample = race.validation.sample
    favourite, *others = families(recipe, sample, summary)
    # With a logarithmic link, logarithms of skewed columns are the rule, and without one the exception.
    best, *rivals = (
        _plain(with_logarithms(own, sample) if own.family.link == "log" else own) for own in (favourite, *others)
    )
    best = race.winner(best, rivals, 1.0)
    raw = best.recipe.changed(derived=recipe.derived)
    best = race.winner(best, [_plain(own) for own in (raw, with_logarithms(raw, sample))], 0.5)
    if not best.recipe.family_name and _has_heavy_tails(race, best):
        best = race.winner(best, [_plain(best.recipe.changed(family_name="heavy"))], 0.5)
    if _design(best.recipe, sample).dim <= _MOST_CURVED:
        best = race.winner(best, [_plain(own) for own in with_seasons(best.recipe, sample)])
        best = race.winner(best, [_plain(with_levels(best.recipe, sample))], 1.0)
    if race.backtests:
        best = race.winner(best, [_plain(best.recipe.changed(time_line=False))], 1.0)
    return best


def _has_heavy_tails(race: Race, candidate: Candidate) -> bool:
    if candidate.recipe.classes or candidate.recipe.roles.family:
        return False
    # A single fold may hold none of the few wild rows.
    fitted = race.fitted(candidate, race.racing_folds)
    errors = [prior.scores(prior.adapt(fold.batch), fold.batch) - fold.batch.y for fold, prior in fitted]
    squares = np.square(np.concatenate([np.empty(0), *errors]))
    return bool(len(squares) * (squares @ squares) > _HEAVY_KURTOSIS * squares.sum() ** 2)


def _best_trend(race: Race, straight: Candidate) -> Candidate:
    """Curves and trees cost the plain reading of the weights, so each must also raise the likelihood clearly."""
    design = _design(straight.recipe, race.validation.sample)
    size = Curves.of(design).size
    # A trend that is learned from one period must clearly pay before it is trusted with the next.
    errors = 1.0 if race.backtests else 0.0
    curved, boosted = straight.changed(smooth=True), straight.changed(trees=True)
    gains = _likelihood_gains(race, [boosted] + [curved] * (0 < size <= _MOST_CURVED - design.dim), straight)
    best = race.winner(straight, [curved], errors) if gains.get(curved, 0.0) > 3 + size / 3 else straight
    if gains.get(boosted, 0.0) <= 3:
        return best
    rivals = [best.changed(trees=True)]
    # What looks like the tasks' own slopes is often a shared curve.
    rivals += [boosted.changed(covariance="intercept")] * (design.intercept is not None)
    return race.winner(best, rivals, errors)


def _blended(race: Race, best: Candidate, summary: Summary) -> Candidate:
    """Rivals that were about as good err in other places, so their mean with the best often beats it."""
    wide = _design(best.recipe, race.validation.sample).dim > _MOST_FULL_COVARIANCE
    if not isinstance(best.settings, PLF) or wide or summary.rows > _MOST_BLENDED_ROWS:
        return best
    leads = {
        rival.settings: race.gain(best, rival, folds)
        for rival, folds in race.rivals_of(best).items()
        if rival.recipe == best.recipe and isinstance(rival.settings, PLF)
    }
    close = sorted((own for own, lead in leads.items() if not lead.exceeds(1.0)), key=lambda own: leads[own].share)
    if not close:
        return best
    return race.winner(best, [Candidate(best.recipe, Blend((best.settings, *close[:2])))])


def _likelihood_gains(race: Race, rivals: Sequence[Candidate], holder: Candidate) -> dict[Candidate, float]:
    """In the first fold. Empty if the budget does not allow the fits."""
    if race.spent + len(rivals) > race.validation.scheme.budget:
        race.cut_short = True
        return {}
    race.spent += race.run([holder, *rivals], race.folds[:1])
    fitted = {own: race.trials[own, race.folds[0]].prior.summary().log_likelihood or 0.0 for own in (holder, *rivals)}
    return {rival: fitted[rival] - fitted[holder] for rival in rivals}


def _best_of(race: Race, candidates: Sequence[Candidate], folds: Sequence[int]) -> Candidate:
    means = np.array([known_mean(race.losses(candidate, folds)) for candidate in candidates])
    return candidates[best_of(means, race.validation.metric)]


def best_ridge(race: Race, recipe: Recipe) -> Candidate:
    closed = recipe.family.fits_by_least_squares()
    candidates = [Candidate(recipe, Ridge(C)) for C in (FINE_C if closed else _COARSE_C)]
    return _best_of(race, candidates, race.folds if closed else race.folds[:2])


def _paper_methods(race: Race, recipe: Recipe) -> list[Candidate]:
    if not recipe.family.fits_by_least_squares() or recipe.roles.groups:
        return []
    dim = _design(recipe, race.validation.sample).dim
    names = ["pooled"] if recipe.roles.time or dim > _MOST_CURVED else ["pl-g:sigma=10", "pooled"]
    names += ["pl-l:k=3:sigma=10"] * (dim in _SUBSPACE_FEATURES and not recipe.roles.time)
    grids = (Method.parse(name).candidates(dim, paper=name != "pooled") for name in names)
    return [_best_of(race, [Candidate(recipe, settings) for settings in grid], race.folds[:2]) for grid in grids]


def _ranks_worse(race: Race, rival: Candidate, holder: Candidate) -> bool:
    """Better probabilities are no reason to take a classifier that orders a task's rows worse."""
    return AUC.name in holder.recipe.family.metrics and _excess(race, rival, holder, AUC.name) < 0


def _excess(race: Race, rival: Candidate, holder: Candidate, metric: str | None = None) -> float:
    """The rival's mean score less the holder's."""
    return float(known_mean(race.losses(rival, race.folds, metric) - race.losses(holder, race.folds, metric)))


def _share_weights(race: Race, candidate: Candidate) -> bool:
    """Whether the tasks' mean slopes are clearly not zero, by Wald's test. Then transfer needs no further proof."""
    sample = race.validation.sample
    if len(sample) > 4 * FEWEST_FOR_ERRORS:
        ((fold, prior),) = race.fitted(candidate, race.folds[:1])
        encoding = fold.encoding
    else:
        # Of few tasks, none can be spared.
        encoding = sample.cached(_encoding, candidate.recipe)
        prior = candidate.settings.fit(encoding.tasks(sample), Starts(rough=True))
    # Ridge knows the mean of a quantity, but not which of two classes is rare.
    slopes = (encoding.design.spreads > 0) | (isinstance(encoding.recipe.family, Binary) & (encoding.design.means != 0))
    ratios = np.concatenate(
        [
            encoding.design.contrasts(np.asarray(own.mean))[slopes] / np.asarray(own.mean_errors)[slopes]
            for own in prior.summaries()
        ]
    )
    # With no slopes, what is shared is how the levels vary, which ridge cannot learn.
    return bool(
        not len(ratios) or scipy.special.chdtrc(len(ratios), ratios @ ratios) < (0.01 if len(sample) > 2 else 1e-4)
    )
