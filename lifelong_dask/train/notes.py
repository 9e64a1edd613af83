"""Telling the user how the awkward parts of their data were handled."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.linear import independent_columns
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.spelling import lookalikes
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.sources import TaskSource
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.base import Prior
from lifelong_dask.models.ensemble.prior import EnsemblePrior
from lifelong_dask.models.paper.ridge import pooled_moments
from lifelong_dask.models.series.pretrained.fit import PretrainedPrior

_MOST_COMPARED_ROWS = 6_000


def training_notes(encoding: Encoding, summary: Summary) -> Iterator[str]:
    recipe = encoding.recipe
    if summary.unlabelled_rows:
        yield f"Left out {plural(summary.unlabelled_rows, 'row')} with no {recipe.target!r}."
    if len(summary.columns[recipe.target].values) == 1:
        yield f"The target {recipe.target!r} is constant, so the prior is sure of it and new rows will hardly move it."
    for name in recipe.features:
        column = summary.columns[name]
        missing = int(summary.rows - column.present)
        if not column.present:
            yield f"Column {name!r} is empty and has no effect."
        elif missing:
            outcome = "a category of their own" if column.kind == "text" else "the mean and a weight for being missing"
            yield f"Column {name!r} is missing in {plural(missing, 'row')}, which get {outcome}."
        elif len(column.counts or column.values) == 1 and recipe.standardize and recipe.intercept:
            yield f"Column {name!r} is constant and gets weight 0."
        if alike := lookalikes(column.counts or ()):
            yield f"Column {name!r} has categories that look alike and are kept apart: {listing(alike, 6)}."
        if not recipe.standardize and 0 < 1e5 * column.deviation < abs(column.mean):
            yield f"Column {name!r} lies far from zero, which costs accuracy unless it is standardised."
    if summary.one_row_tasks:
        yield f"Kept {plural(summary.one_row_tasks, 'task')} with one row; such tasks lean on the prior."
    if recipe.classes and summary.one_value_tasks:
        yield f"Kept {plural(summary.one_value_tasks, 'task')} with one class only; such tasks have no AUC."


def collinearity_notes(encoding: Encoding, tasks: TaskSource) -> Iterator[str]:
    # Columns that are independent in the first tasks are so in all, which saves most fits a pass.
    if not _dependent_terms(encoding, pooled_moments(tasks.head())):
        return
    if names := _dependent_terms(encoding, tasks.shared_sum(pooled_moments)):
        yield (
            f"Collinear with earlier columns: {listing(names, 6)}. They are kept and share their weight "
            "with those columns, which does not harm predictions."
        )


def _dependent_terms(encoding: Encoding, moments: Floats) -> list[str]:
    """Terms that earlier ones span, apart from the last level of a category, which always is."""
    expected = {f.term_names[-1] for f in encoding.features if f.kind == "text" and len(f.levels) != 2}
    expected |= {name for f in encoding.features if f.name.endswith(": level") for name in f.term_names}
    order = [*range(len(encoding.terms), encoding.dim), *range(len(encoding.terms))]
    kept, names = {order[index] for index in independent_columns(moments[np.ix_(order, order)])}, encoding.term_names
    dependent = (column for column in range(len(names)) if column not in kept and encoding.terms[column].spread)
    return [names[column] for column in dependent if names[column] not in expected]


def suspicious_columns(recipe: Recipe, sample: Table) -> Iterator[str]:
    """Columns that give the target away, and numbers that look like a code for "missing"."""
    target = sample.columns[recipe.target]
    for name in (*recipe.features, *([] if recipe.classes else [recipe.target])) if sample.rows >= 30 else ():
        column = sample.columns[name]
        if name != recipe.target and len(recipe.features) > 1 and _gives_away(column, target, bool(recipe.classes)):
            yield (
                f"Column {name!r} all but gives the target away. If it is not known at the time of a prediction, "
                "leave it out."
            )
        if column.kind == "number" and (code := _missing_code(column.values[~column.missing])) is not None:
            yield (
                f"Column {name!r} holds {code:g} in {plural(int((column.values == code).sum()), 'row')}, far from "
                f"its other values. If that stands for a missing value, give --missing={code:g}, or make it NaN."
            )


def _gives_away(column: Column, target: Column, classes: bool) -> bool:
    rows = np.flatnonzero(~column.missing)
    rows = rows[:: 1 + len(rows) // _MOST_COMPARED_ROWS]
    x, y = column.values[rows], target.values[rows]
    levels, codes = np.unique(x, return_inverse=True)
    if len(x) < 30 or len(levels) < 2 or not np.ptp(y):
        return False
    if len(levels) <= len(x) / 10:
        left = y - (np.bincount(codes, y) / np.bincount(codes))[codes]
        return bool(left.var() < 1e-3 * y.var())
    if column.kind == "text":
        return False
    if classes:
        # Sorted by the column, each class is one run.
        return bool(np.count_nonzero(np.diff(y[np.argsort(x)])) < len(np.unique(y)))
    ranks = np.unique(y, return_inverse=True)[1]
    return bool(max(abs(np.corrcoef(x, y)[0, 1]), abs(np.corrcoef(codes, ranks)[0, 1])) > 0.9995)


def _missing_code(values: Floats) -> float | None:
    """An extreme such as −999, 9999 or −200 that recurs, with a gap between it and the rest."""
    for code in (values.min(), values.max()) if len(values) else ():
        coded = values == code
        if np.count_nonzero(coded) < 2 or not re.fullmatch(r"-?9{2,}\d?(\.9+)?|-\d0+|-[19]", f"{code:.10g}"):
            continue
        rest = np.unique(values[~coded])
        if len(rest) < 7:
            return None
        sign_differs = code < 0 <= rest.min()
        if np.abs(rest - code).min() > (10 * np.median(np.diff(rest)) if sign_differs else np.ptp(rest) / 2):
            return float(code)
    return None


def outlier_note(target: str, rows: Iterable[str], family: Family) -> str:
    advice = (
        "The family heavy (Student's t) gives them little say."
        if family.name == "heavy"
        else "They can distort the whole fit."
    )
    return f"The target {target!r} has outliers in {'; '.join(rows)}. {advice} Correct or remove those that are faults."


def doubted_ends(prior: Prior, encoding: Encoding, sample: Table) -> list[str]:
    """On the series whose last value the shipped prior takes for a slip."""
    if isinstance(prior, EnsemblePrior) and prior.reference is not None:
        encoding, prior = (predictor := prior.members[prior.reference].predictor).encoding, predictor.prior
    if not isinstance(prior, PretrainedPrior):
        return []
    recent = sample.last_rows(prior.reader.length)
    if not (doubted := prior.reader.ends_in_outlier(prior.adapt(encoding.batch(recent)))).any():
        return []
    return [
        f"The last row of {listing(np.sort(sample.tasks[doubted]), 3)} lies far from those before it. The forecast "
        "takes it for a slip more than for a new level. If that period is not complete, leave it out."
    ]


def lead_notes(prior: Prior, encoding: Encoding) -> list[str]:
    lags = {encoding.past[lead.column]: lead.lag for lead in prior.leads}
    return [
        f"The past covariate {name!r} leads the target by {plural(lag, 'period')}, so forecasts use its history."
        for name, lag in lags.items()
    ]
