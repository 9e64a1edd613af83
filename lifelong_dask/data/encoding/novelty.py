"""Rows that training saw nothing like: what the user is told of them, and what widens an interval."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.terms import Feature
from lifelong_dask.data.panel.holidays import unlisted, unlisted_note
from lifelong_dask.data.table import Column

if TYPE_CHECKING:
    from lifelong_dask.data.encoding.encoder import Encoding

# A number is far outside the training range if it is this share of the range beyond it.
_MARGIN = 0.2
_FAR_PERIODS = 2.0
# By column and kind of surprise: a category, None for a missing value, or one of these.
OUTSIDE = "\0outside"
FLOORED = "\0floored"
# Its name is the note itself.
UNLISTED = "\0unlisted"
Surprises = dict[tuple[str, str | None], int]


def _outside(encoding: "Encoding", name: str, column: Column, compressed: bool = False) -> Floats:
    """How far beyond the margin each value lies, in shares of the training range. Empty if none does."""
    if column.kind != "number":
        return np.zeros(0)
    values, (low, high) = column.values, encoding.ranges[name]
    if low == high or low <= values.min(initial=low) <= values.max(initial=high) <= high:
        return np.zeros(0)
    if compressed:
        values, (low, high) = encoding.compressed(name, values), encoding.compressed(name, np.array([low, high]))
    return np.fmax(np.maximum(low - values, values - high) / (high - low) - _MARGIN, 0.0)


def periods_away(encoding: "Encoding", columns: Mapping[str, Column]) -> Floats:
    """How far each row's time lies outside the training period, in lengths of that period."""
    name = encoding.recipe.roles.time or ""
    first, last = encoding.ranges[name]
    return np.maximum(first - columns[name].values, columns[name].values - last) / ((last - first) or np.inf)


def _unseen(feature: Feature, column: Column) -> Mask:
    known = set(feature.levels)
    return np.array([*(label not in known for label in column.labels), False])[column.values]


def surprises(encoding: "Encoding", columns: Mapping[str, Column]) -> Surprises:
    """The number of rows with each."""
    counts: Surprises = {}
    recipe = encoding.recipe
    for name in (name for name in recipe.features if name in columns):
        counts[name, None] = int(columns[name].missing.sum())
        counts[name, OUTSIDE] = int(np.count_nonzero(_outside(encoding, name, columns[name])))
    for how in recipe.derived:
        if how.transform == "log" and how.source in columns:
            too_low = columns[how.source].values < how.floor
            counts[how.source, OUTSIDE] = max(counts[how.source, OUTSIDE], int(too_low.sum()))
    if recipe.roles.time:
        counts[recipe.roles.time, OUTSIDE] = int((periods_away(encoding, columns) > _FAR_PERIODS).sum())
    if recipe.roles.time and recipe.panel and (holidays := recipe.panel.holidays):
        counts[unlisted_note(holidays, "{}"), UNLISTED] = int(
            unlisted(holidays, columns[recipe.roles.time].values).sum()
        )
    for feature in encoding.features:
        if feature.kind == "text" and feature.name in recipe.features and feature.name in columns:
            column = columns[feature.name]
            codes, rows = np.unique(column.values[_unseen(feature, column)], return_counts=True)
            counts |= {(feature.name, column.labels[code]): int(n) for code, n in zip(codes, rows, strict=True)}
    if recipe.target in columns and recipe.least_target is not None:
        counts[recipe.target, FLOORED] = int((columns[recipe.target].values < recipe.least_target).sum())
    return {key: count for key, count in counts.items() if count}


def novelty(encoding: "Encoding", columns: Mapping[str, Column], rows: int) -> Floats | None:
    """For each row: whether each categorical feature's value is unseen, and last how far the numbers lie outside.

    None if no row is unusual.
    """
    found = {
        index: unseen
        for index, (feature, _) in enumerate(encoding.categorical_features)
        if feature.name in columns and (unseen := _unseen(feature, columns[feature.name])).any()
    }
    # A trend bends in the column as the model sees it. In raw units, a skewed one would lie absurdly far out.
    distances = [_outside(encoding, name, columns[name], compressed=True) for name in encoding.recipe.features]
    bends = [np.square(np.minimum(distance * (1 + distance), 1e3)) for distance in distances if distance.any()]
    if not (found or bends):
        return None
    matrix = np.zeros((rows, len(encoding.categorical_features) + 1))
    for index, unseen in found.items():
        matrix[:, index] = unseen
    matrix[:, -1] = sum(bends)
    return matrix


def surprise_notes(counts: Mapping[tuple[str, str | None], int]) -> Iterator[str]:
    unseen: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, label), count in counts.items():
        rows = plural(count, "row")
        if label is None:
            yield f"Column {name!r} is missing in {rows}, handled as in training, or else as its usual value."
        elif label == OUTSIDE:
            yield f"Column {name!r} lies far outside the training data in {rows}, so those are extrapolations."
        elif label == UNLISTED:
            yield name.format(rows)
        elif label == FLOORED:
            yield f"The target {name!r} is below what the chosen family allows in {rows}, which count as its least."
        else:
            unseen[name][label] = count
    for name, labels in unseen.items():
        yield (
            f"Column {name!r} has categories that training did not ({listing(sorted(labels), 5)}) in "
            f"{plural(sum(labels.values()), 'row')}, which count as the average category."
        )
