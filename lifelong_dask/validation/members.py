"""The models that `auto` weighs: a short list whose members err in different ways."""

import numpy as np

from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.families.binary import Binary
from lifelong_dask.methods.episodes.fit import Episodes, Naive
from lifelong_dask.methods.pl_f.fit import PLF
from lifelong_dask.methods.pl_f.terms.curves import Curves
from lifelong_dask.methods.series.regimes import Regimes
from lifelong_dask.stacking.settings import Candidate
from lifelong_dask.validation.calendar import with_clock, with_seasons
from lifelong_dask.validation.folds import Validation
from lifelong_dask.validation.rivals import families, with_floor, with_levels, with_logarithms

# Beyond this many columns the weights vary independently: a full covariance has too many entries to learn.
_MOST_FULL_COVARIANCE = 60
# Beyond this many, no further columns are made for curves, and no trees are grown.
_MOST_CURVED = 150


def members(validation: Validation, summary: Summary) -> list[Candidate]:
    """In order of their worth, since a budget cuts the list short. The first is a plain `pl-f`."""
    sample = validation.sample
    recipe = with_clock(validation.recipe, sample)
    # Without these the user has asked for the formulas on the columns as they are.
    if not (recipe.standardize and recipe.intercept):
        return [_linear(recipe, sample, covariance) for covariance in ("full", "diagonal")]
    recipe = with_floor(recipe, summary)
    if _encoding(sample, recipe).dim <= _MOST_CURVED:
        recipe = with_seasons(recipe, sample)
    favourite, *others = (
        with_logarithms(each, sample) if each.family.link == "log" else each
        for each in families(recipe, sample, summary)
    )
    support = validation.splitter.support.amount
    flexible = _flexible(favourite, sample, summary, int(support) if support >= 1 else None)
    richer = with_levels(with_logarithms(favourite, sample), sample)
    curves = Curves.of(_encoding(sample, favourite).design).size
    narrow = _encoding(sample, richer).dim <= _MOST_CURVED
    timed = recipe.roles.time is not None
    found = [
        _linear(favourite, sample, "intercept" if timed else "full"),
        *flexible * narrow,
        _linear(richer if narrow else favourite, sample, "diagonal"),
        *[_linear(favourite, sample, "intercept", trees=True)] * (narrow and bool(recipe.features)),
        *(_linear(other, sample, "intercept" if timed else "diagonal") for other in others),
        *[_linear(favourite, sample, "diagonal", smooth=True)] * (0 < curves <= _MOST_CURVED and bool(recipe.features)),
        *[_linear(favourite.changed(time_line=False), sample, "intercept")] * timed,
        *[_linear(favourite, sample, "full")] * timed,
    ]
    return list(dict.fromkeys(found))


def _linear(recipe: Recipe, sample: Table, covariance: str, **terms: bool) -> Candidate:
    if covariance == "full" and _encoding(sample, recipe).dim > _MOST_FULL_COVARIANCE:
        covariance = "diagonal"
    return Candidate(recipe, PLF(covariance=covariance, ep=isinstance(recipe.family, Binary), **terms))


def _flexible(recipe: Recipe, sample: Table, summary: Summary, support: int | None) -> list[Candidate]:
    """The members that are no linear model."""
    if recipe.classes:
        return [Candidate(recipe, Episodes(support=support))]
    y, roles = sample.columns[recipe.target].values, recipe.roles
    amount = summary.columns[recipe.target].values[0] >= 0 and y.any()
    scales = ["identity", "log"] if amount else ["identity"]
    level = recipe.changed(time_line=False) if roles.time else recipe
    found = []
    if roles.time and not roles.weight:
        found += [Candidate(level, Regimes(scale)) for scale in scales] + [Candidate(recipe, Regimes(scales[-1]))]
    found += [
        Candidate(recipe, Episodes(scale, support))
        for scale in [*scales, *["rate"] * bool(amount and np.mean(y == 0) > 0.02)]
    ]
    found += [Candidate(level, Episodes("identity", support))]
    seasonal = bool(recipe.clock and recipe.clock.cycles)
    return found + [
        Candidate(level, Naive(rule)) for rule in ["mean", *["last"] * bool(roles.time), *["season"] * seasonal]
    ]


def _encoding(sample: Table, recipe: Recipe) -> Encoding:
    return sample.cached(_learned, recipe)


def _learned(sample: Table, recipe: Recipe) -> Encoding:
    return Encoding.of_table(recipe, sample)
