"""Rows that training saw nothing like: what the user is told of them, and how they widen an interval."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from lifelong_dask.data.table import Column
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.encoding.terms import Feature
from lifelong_dask.methods.base import PriorSummary
from lifelong_dask.numerics.arrays import Floats, Mask
from lifelong_dask.phrases import listing, plural

# A number is far outside the training range if it is this share of the range beyond it.
_MARGIN = 0.2
_FAR_PERIODS = 2.0
# By column and kind of surprise: a category, None for a missing value, or one of these.
OUTSIDE = "\0outside"
FLOORED = "\0floored"
Surprises = dict[tuple[str, str | None], int]


def _outside(encoding: Encoding, name: str, column: Column) -> Floats:
    """How far beyond the margin each value lies, in shares of the training range."""
    low, high = encoding.ranges.get(name, (0.0, 0.0))
    if column.kind != "number" or low == high:
        return np.zeros(len(column.values))
    return np.fmax(np.maximum(low - column.values, column.values - high) / (high - low) - _MARGIN, 0.0)


def periods_away(encoding: Encoding, columns: Mapping[str, Column]) -> Floats:
    """How far each row's time lies outside the training period, in lengths of that period."""
    name = encoding.recipe.roles.time or ""
    first, last = encoding.ranges[name]
    return np.maximum(first - columns[name].values, columns[name].values - last) / ((last - first) or np.inf)


def _unseen(feature: Feature, column: Column) -> Mask:
    known = set(feature.levels)
    return np.array([*(label not in known for label in column.labels), False])[column.values]


def surprises(encoding: Encoding, columns: Mapping[str, Column]) -> Surprises:
    """The number of rows with each."""
    counts: Surprises = {}
    recipe = encoding.recipe
    for name in recipe.features:
        counts[name, None] = int(columns[name].missing.sum())
        counts[name, OUTSIDE] = int(np.count_nonzero(_outside(encoding, name, columns[name])))
    for own in recipe.derived:
        if own.transform == "log":
            too_low = columns[own.source].values < own.floor
            counts[own.source, OUTSIDE] = max(counts[own.source, OUTSIDE], int(too_low.sum()))
    if recipe.roles.time:
        counts[recipe.roles.time, OUTSIDE] = int((periods_away(encoding, columns) > _FAR_PERIODS).sum())
    for feature in encoding.features:
        if feature.kind == "text" and feature.name in recipe.features:
            column = columns[feature.name]
            codes, rows = np.unique(column.values[_unseen(feature, column)], return_counts=True)
            counts |= {(feature.name, column.labels[code]): int(n) for code, n in zip(codes, rows, strict=True)}
    if recipe.target in columns and recipe.floor is not None and recipe.family.link == "log":
        counts[recipe.target, FLOORED] = int((columns[recipe.target].values < recipe.floor).sum())
    return {key: count for key, count in counts.items() if count}


def added_variance(encoding: Encoding, learned: PriorSummary, columns: Mapping[str, Column]) -> Floats | float:
    """Of η. An unseen category's effect varies as the seen ones do. A trend may go on bending beyond the data."""
    variance: Floats | float = 0.0
    first = 0
    for feature in encoding.features:
        span = slice(first, first := first + len(feature.terms))
        if feature.kind != "text" or feature.name not in columns or learned.mean is None:
            continue
        if (unseen := _unseen(feature, columns[feature.name])).any() and len(feature.levels) > 1:
            levels = Column(
                "text", np.arange(len(feature.levels), dtype=np.int32), np.array(feature.levels, dtype=object)
            )
            variance = variance + unseen * np.var(learned.mean[span] @ feature.encode(levels), ddof=1)
    for name in encoding.recipe.features if learned.trend else ():
        # Over its range, a parabola leaves its best line with a standard deviation of 0.075 range².
        distance = _outside(encoding, name, columns[name])
        variance = variance + np.square(learned.trend * np.minimum(distance * (1 + distance), 1e3) / 0.075 / 2)
    return variance


def surprise_notes(counts: Mapping[tuple[str, str | None], int]) -> Iterator[str]:
    unseen: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, label), count in counts.items():
        rows = plural(count, "row")
        if label is None:
            yield f"Column {name!r} is missing in {rows}, handled as in training, or else as its mean."
        elif label == OUTSIDE:
            yield f"Column {name!r} lies far outside the training data in {rows}, so those are extrapolations."
        elif label == FLOORED:
            yield f"The target {name!r} is below what the chosen family allows in {rows}, which count as its least."
        else:
            unseen[name][label] = count
    for name, labels in unseen.items():
        yield (
            f"Column {name!r} has categories that training did not ({listing(sorted(labels), 5)}) in "
            f"{plural(sum(labels.values()), 'row')}, which count as the average category."
        )
