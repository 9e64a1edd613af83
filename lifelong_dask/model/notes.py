"""Telling the user how the awkward parts of their data were handled."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from lifelong_dask.data.sources import TaskSource
from lifelong_dask.data.summary import Summary
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.methods.ridge import pooled_moments
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.phrases import listing, plural


def training_notes(encoding: Encoding, summary: Summary) -> Iterator[str]:
    recipe = encoding.recipe
    if summary.unlabelled_rows:
        yield f"Left out {plural(summary.unlabelled_rows, 'row')} with no {recipe.target!r}."
    if len(summary.columns[recipe.target].values) == 1:
        yield f"The target {recipe.target!r} is constant, so the prior is sure of it and new rows will hardly move it."
    for name in recipe.features:
        column = summary.columns[name]
        missing = summary.rows - column.present
        if not column.present:
            yield f"Column {name!r} is empty and has no effect."
        elif missing:
            outcome = "a category of their own" if column.kind == "text" else "the mean and a weight for being missing"
            yield f"Column {name!r} is missing in {plural(missing, 'row')}, which get {outcome}."
        elif len(column.counts or column.values) == 1 and recipe.standardize and recipe.intercept:
            yield f"Column {name!r} is constant and gets weight 0."
        if alike := _lookalikes(column.counts or ()):
            yield f"Column {name!r} has categories that look alike and are kept apart: {listing(alike, 6)}."
        if not recipe.standardize and 0 < 1e5 * column.deviation < abs(column.mean):
            yield f"Column {name!r} lies far from zero, which costs accuracy unless it is standardised."
    if summary.one_row_tasks:
        yield f"Kept {plural(summary.one_row_tasks, 'task')} with one row; such tasks lean on the prior."
    if recipe.classes and summary.one_value_tasks:
        yield f"Kept {plural(summary.one_value_tasks, 'task')} with one class only; such tasks have no AUC."


def _lookalikes(labels: Iterable[str]) -> list[str]:
    groups = defaultdict(list)
    for label in labels:
        groups[" ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())].append(label)
    return [label for group in groups.values() if len(group) > 1 for label in group]


def collinearity_notes(encoding: Encoding, tasks: TaskSource) -> Iterator[str]:
    # Columns that are independent in the first tasks are so in all, which saves most fits a pass.
    if not _dependent_terms(encoding, pooled_moments(next(tasks.batches()).head())):
        return
    if names := _dependent_terms(encoding, tasks.shared_sum(pooled_moments)):
        yield (
            f"Collinear with earlier columns: {listing(names, 6)}. They are kept and share their weight "
            "with those columns, which does not harm predictions."
        )


def _dependent_terms(encoding: Encoding, moments: Floats) -> list[str]:
    """Terms that earlier ones span, apart from the last level of a category, which always is."""
    expected = {f.term_names[-1] for f in encoding.features if f.kind == "text" and len(f.levels) != 2}
    order = [*range(len(encoding.terms), encoding.dim), *range(len(encoding.terms))]
    left, names, dependent = moments.copy(), encoding.term_names, []
    for column in order:
        if left[column, column] > 1e-10 * moments[column, column]:
            left -= np.outer(left[column], left[column] / left[column, column])
        elif encoding.terms[column].spread and names[column] not in expected:
            dependent.append(names[column])
    return dependent


def unfamiliar_notes(counts: Mapping[tuple[str, str | None], int]) -> Iterator[str]:
    unseen: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, label), rows in counts.items():
        if label is None:
            yield f"Column {name!r} is missing in {plural(rows, 'row')}, handled as in training, or else as its mean."
        else:
            unseen[name][label] = rows
    for name, labels in unseen.items():
        yield (
            f"Column {name!r} has categories that training did not ({listing(sorted(labels), 5)}) in "
            f"{plural(sum(labels.values()), 'row')}, which count as the average category."
        )
