"""The models that `auto` weighs: a short list whose members err in different ways."""

import numpy as np

from lifelong_dask.core.numerics.arrays import indices_within
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.terms.curves import Curves
from lifelong_dask.models.series.episodes.fit import Episodes, Naive
from lifelong_dask.models.series.gp.fit import GP
from lifelong_dask.models.series.pretrained.fit import Pretrained
from lifelong_dask.models.series.regimes.fit import Regimes
from lifelong_dask.train.auto.seasons import with_seasons
from lifelong_dask.train.auto.transforms import (
    families,
    with_floor,
    with_levels,
    with_logarithms,
    with_static_covariates,
)
from lifelong_dask.train.validation.folds import Validation

# With fewer, held-out tasks say too little to weigh anything by, and only backtests can.
FEWEST_TASKS = 5
# Beyond this many columns the weights vary independently: a full covariance has too many entries to learn.
_MOST_FULL_COVARIANCE = 60
# Beyond this many, no further columns are made for curves, and no trees are grown.
_MOST_CURVED = 150
# Fits with local trends are slow, so with a time the less useful of them are tried on up to this many rows only.
_FEW_ROWS = 4_000
# With a larger share of zeros, the trees predict a rate and not a logarithm.
_MANY_ZEROS = 0.1
# The shipped prior reads one row a period, and learns the shared effects of up to so many columns.
_MOST_REPEATED, _MOST_SHARED = 0.2, 400
# With fewer rows, a new series has no context to describe, and all that is known comes from the panel.
_FEWEST_CONTEXT_ROWS = 5


def members(validation: Validation, summary: Summary) -> list[Candidate]:
    """The first is a plain `pl-f`."""
    sample, recipe = validation.sample, validation.recipe
    # Without these the user has asked for the formulas on the columns as they are.
    if not (recipe.standardize and recipe.intercept):
        return [_linear(recipe, sample, covariance) for covariance in ("full", "diagonal")]
    recipe = with_static_covariates(with_floor(recipe, summary), sample)
    if _encoding(sample, recipe).dim <= _MOST_CURVED:
        recipe = with_seasons(recipe, sample)
    favourite, *others = (
        with_logarithms(each, sample) if each.family.link == "log" else each
        for each in families(recipe, sample, summary)
    )
    amount = validation.splitter.support.amount
    support = int(amount) if amount >= 1 else None
    shipped = _shipped(recipe, sample, support)
    gp = [Candidate(recipe, GP())] if shipped and _has_known_covariates(recipe) else []
    if shipped and validation.is_long:
        # The others read too short a window of such series to earn their time.
        adapted = Candidate(recipe, Pretrained(adapt=True, seasons="shared", support=support))
        return [_linear(favourite, sample, "intercept"), *shipped, *gp, adapted]
    richer = with_levels(with_logarithms(favourite, sample), sample)
    narrow = _encoding(sample, richer).dim <= _MOST_CURVED
    flexible = _flexible(favourite, sample, summary, support) if narrow else []
    trees = narrow and bool(recipe.features)
    smooth = []
    if recipe.features and 0 < Curves.of(_encoding(sample, favourite).design).size <= _MOST_CURVED:
        smooth = [_linear(favourite, sample, "diagonal", smooth=True)]
    if _encoding(sample, favourite).dim > _MOST_FULL_COVARIANCE:
        # Only a normal target has statistics that keep a fit to many columns quick.
        others = [other for other in others if other.family.is_quadratic()]
    boosted = [_linear(favourite if recipe.roles.time else richer, sample, "intercept", trees=True)] if trees else []
    if recipe.roles.time:
        if sample.rows > _FEW_ROWS:
            # These would add more time than accuracy: trees on a second scale, and what `gp` does as well.
            flexible = [each for each in flexible if each.settings != Episodes("log", support) or recipe.roles.exposure]
            if gp:
                flexible, boosted = [each for each in flexible if not isinstance(each.settings, Regimes)], []
        found = [_linear(favourite, sample, "intercept"), *shipped, *gp, *flexible]
        # Without covariates, the others follow each series' own season and trend at less cost.
        if recipe.features or not shipped or sample.rows <= _FEW_ROWS:
            found += [_linear(favourite, sample, "full"), *boosted]
        # With few tasks the weights stay near equal, so further forms of one model would outvote all others.
        if sample.rows <= _FEW_ROWS and len(sample) >= FEWEST_TASKS:
            found += [*smooth, *(_linear(other, sample, "intercept") for other in others)]
    else:
        found = [_linear(favourite, sample, "full"), *boosted, *flexible, *smooth]
        found += [_linear(richer if narrow else favourite, sample, "diagonal")]
        found += [_linear(other, sample, "diagonal", trees=trees) for other in others]
    return list(dict.fromkeys(found))


def _linear(recipe: Recipe, sample: Table, covariance: str, smooth: bool = False, trees: bool = False) -> Candidate:
    if covariance == "full" and _encoding(sample, recipe).dim > _MOST_FULL_COVARIANCE:
        covariance = "diagonal"
    return Candidate(
        recipe, PLF(covariance=covariance, ep=isinstance(recipe.family, Binary), smooth=smooth, trees=trees)
    )


def _shipped(recipe: Recipe, sample: Table, support: int | None) -> list[Candidate]:
    """It needs no fit, and is what the others' forecasts are checked against."""
    if recipe.classes or recipe.roles.trials or not (recipe.roles.time and recipe.frequency):
        return []
    if _encoding(sample, recipe).dim > _MOST_SHARED:
        return []
    if support is not None and support < _FEWEST_CONTEXT_ROWS:
        return []
    periods = np.rint(recipe.frequency.periods(sample.columns[recipe.roles.time].values))
    if np.mean((np.diff(periods, prepend=np.inf) == 0) & (indices_within(sample.sizes) > 0)) > _MOST_REPEATED:
        return []
    return [Candidate(recipe, Pretrained())]


def _has_known_covariates(recipe: Recipe) -> bool:
    worked_out = {rule.name for rule in recipe.panel.calendar_columns} if recipe.panel else set()
    return bool(set(recipe.features) - set(recipe.static_covariates) - worked_out)


def _flexible(recipe: Recipe, sample: Table, summary: Summary, support: int | None) -> list[Candidate]:
    """The members that are no linear model."""
    roles = recipe.roles
    if roles.trials:
        return []
    rules = ["mean", "last"] if roles.time else ["mean"]
    if recipe.classes:
        # Without a time, the shares of a task's classes say no more than the intercepts of `pl-f` do.
        naive = map(Naive, rules if roles.time else ())
        return [Candidate(recipe, each) for each in (Episodes(support=support), *naive)]
    y = sample.columns[recipe.target].values
    amount = summary.columns[recipe.target].values[0] >= 0 and y.any()
    found = []
    if roles.time and not roles.weight:
        # Only one of the two extends the trend that all tasks share.
        found += [
            Candidate(recipe.changed(time_line=False), Regimes()),
            Candidate(recipe, Regimes("log" if amount else "identity")),
        ]
    scales = [] if roles.exposure else ["identity"]
    if amount:
        scales += ["rate" if recipe.family.name == "count" or np.mean(y == 0) > _MANY_ZEROS else "log"]
    if recipe.frequency and recipe.frequency.seasonal_periods:
        rules += ["season", "seasons"]
    return found + [
        Candidate(recipe, each) for each in (*(Episodes(scale, support) for scale in scales), *map(Naive, rules))
    ]


def _encoding(sample: Table, recipe: Recipe) -> Encoding:
    return sample.cached(_learned, recipe)


def _learned(sample: Table, recipe: Recipe) -> Encoding:
    return Encoding.of_table(recipe, sample)
