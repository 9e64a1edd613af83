"""The families and the derived columns that a table's values make worth trying."""

from collections.abc import Iterable, Iterator

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.encoding import Derived
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.positive import small_amount
from lifelong_dask.data.outliers import outlier_rows
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table

# Skewness from which the target is fitted under a logarithm first, and from which that is worth a try.
_SKEWED, _SLIGHTLY_SKEWED = 1.0, 0.25
# A column gets a logarithm from this skewness on, if that leaves at most this share of it.
_SKEWED_COLUMN, _SKEWED_UNDER_LOG_LINK, _MOST_SKEWNESS_LEFT = 1.0, 0.5, 0.75
# From here on, counts are all but normal in their logarithm.
_LARGE_COUNT = 20
_FEWEST_VALUES_FOR_LOG = 8
_FEWEST_LEVELS, _MOST_LEVELS = 4, 24
# The rarest level needs so many rows, and this share of the average level's.
_FEWEST_ROWS_A_LEVEL, _LEAST_LEVEL_SHARE = 20, 1 / 3
_FEWEST_ROWS_FOR_FLOOR = 50


def _skewness(values: Floats) -> float:
    centred = values - values.mean()
    return float(np.mean((centred / (centred.std() or 1.0)) ** 3))


def with_floor(recipe: Recipe, summary: Summary) -> Recipe:
    """A target that is never negative in many rows is taken for an amount, whose intervals are not negative either."""
    target = summary.columns[recipe.target]
    amount = not recipe.classes and target.present >= _FEWEST_ROWS_FOR_FLOOR and target.values[0] >= 0
    return recipe.changed(nonnegative=True) if amount else recipe


def families(recipe: Recipe, sample: Table, summary: Summary) -> list[Recipe]:
    """The favourite first: the one under which the target looks least skewed."""
    if recipe.roles.family or recipe.classes or recipe.roles.size:
        return [recipe]
    column, y = summary.columns[recipe.target], sample.columns[recipe.target].values
    heavy = recipe.changed(family_name="heavy")
    outliers = len(outlier_rows(sample, recipe.target, summary)) > 0
    least, skewness = column.values[0], _skewness(y)
    if least < 0 or skewness < _SLIGHTLY_SKEWED:
        return [heavy, recipe] if outliers else [recipe, heavy]
    amount = recipe.changed(nonnegative=True, damped=True)
    whole = not (y % 1).any()
    if whole and (least == 0 or np.median(y) < _LARGE_COUNT):
        other = amount.changed(family_name="count", least_target=0.0)
    else:
        other = amount.changed(family_name="positive", least_target=(least or small_amount(y)) / 2)
    skewed = skewness > _SKEWED and (least == 0 or abs(_skewness(np.log(y))) < skewness)
    if outliers:
        return [other, heavy]
    return [other, recipe] if skewed or (whole and least == 0) else [recipe, other]


def with_static_covariates(recipe: Recipe, sample: Table) -> Recipe:
    """A task whose rows all have one value of a column cannot show a weight of its own for it."""
    if sample.rows < 2 * len(sample):
        return recipe
    firsts = np.repeat(sample.starts[:-1], sample.sizes)
    by_column = {name: sample.columns[name].bits() for name in recipe.features}
    return recipe.changed(
        static_covariates=tuple(name for name, bits in by_column.items() if (bits == bits[firsts]).all())
    )


def with_logarithms(recipe: Recipe, sample: Table) -> Recipe:
    """Of the columns that are never negative, and that a logarithm makes much less skewed."""
    derived = []
    done = {how.source for how in recipe.derived if how.transform == "log"}
    for name, values in _numbers(sample, recipe.features):
        if name in done or values.min() < 0 or len(np.unique(values)) < _FEWEST_VALUES_FOR_LOG:
            continue
        # Where there are zeros, the shift is a small positive value of the column itself.
        shift = 0.0 if values.min() > 0 else float(f"{np.quantile(values[values > 0], 0.1):.1g}")
        skewness = _skewness(values)
        wanted = _SKEWED_UNDER_LOG_LINK if recipe.family.link == "log" else _SKEWED_COLUMN
        if skewness > wanted and abs(_skewness(np.log(values + shift))) < _MOST_SKEWNESS_LEFT * skewness:
            derived.append(Derived(source=name, transform="log", shift=shift, floor=float(values.min()) / 4))
    return recipe.changed(derived=(*recipe.derived, *derived))


def with_levels(recipe: Recipe, sample: Table) -> Recipe:
    """Whole numbers with few values that recur within tasks, such as a month, also get an effect for each value."""
    derived = []
    for name, values in _numbers(sample, recipe.features):
        levels, counts = np.unique(values, return_counts=True)
        even = counts.min() >= max(_FEWEST_ROWS_A_LEVEL, counts.mean() * _LEAST_LEVEL_SHARE)
        if _FEWEST_LEVELS <= len(levels) <= _MOST_LEVELS and even and not (levels % 1).any():
            derived.append(Derived(source=name, transform="levels"))
    return recipe.changed(derived=(*recipe.derived, *derived))


def _numbers(sample: Table, names: Iterable[str]) -> Iterator[tuple[str, Floats]]:
    for name in names:
        column = sample.columns[name]
        if column.kind == "number" and not column.missing.all():
            yield name, column.values[~column.missing]
