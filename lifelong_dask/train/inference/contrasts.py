"""The combinations of the weights that are reported. Each takes encoded weights to an effect in the user's units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.data.encoding.derived import MONTHS
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.terms import Feature
from lifelong_dask.data.panel.frequency import YEAR
from lifelong_dask.data.table import Column

_CALENDAR = ("weekday", "month", "hour", "holiday", "position")
# The calendar explains this share of the variance of a column such as "working day", and of a number such as the hour.
_MOSTLY, _WHOLLY = 0.8, 0.99


class Contrasts(NamedTuple):
    rows: dict[str, Floats]
    # Those that include the effects of the calendar that come with them.
    with_calendar: set[str]


class Treatment(NamedTuple):
    """As R codes a model: the intercept first, and each category against the first of its column."""

    names: list[str]
    references: list[str | None]
    rows: Floats


def treatment_coding(encoding: Encoding) -> Treatment:
    """Its rows leave out the target's origin."""
    slopes, intercept = (each.T for each in encoding.coefficients(np.eye(encoding.dim)))
    intercept, reference, found = intercept - encoding.origin, None, []
    for feature, span in encoding.spans:
        rows, first = slopes[span], 0
        if len(feature.levels) > 2 and encoding.recipe.intercept:
            intercept, rows, first = intercept + rows[0], rows - rows[0], 1
        if encoding.raw_kinds.get(feature.name) == "date":
            # A date's zero is in 1970.
            intercept, reference = intercept + feature.terms[0].mean * rows[0], f"the mean {feature.name}"
        for name, term, row in list(zip(feature.term_names, feature.terms, rows, strict=True))[first:]:
            if term.spread:
                found.append((name, feature.levels[0] if feature.levels and encoding.recipe.intercept else None, row))
    found = [("(intercept)", reference, intercept), *found] if encoding.recipe.intercept else found
    return Treatment([each[0] for each in found], [each[1] for each in found], np.array([each[2] for each in found]))


def effect_contrasts(encoding: Encoding, X: Floats) -> Contrasts:
    """Of the terms that vary in these rows. Of three or more categories, each is against the average row's."""
    by_weight, found, marked = encoding.coefficients(np.eye(encoding.dim))[0].T, {}, set()
    means, varies = X.mean(axis=0), np.ptp(X, axis=0) > 0
    tied, derived = _tied_to_calendar(encoding, X)
    for feature, span in encoding.spans:
        for index, (name, term) in enumerate(zip(feature.term_names, feature.terms, strict=True), span.start):
            if not varies[index] or (tied[index] and term.continuous):
                continue
            against_average = len(feature.levels) > 2
            if tied[index]:
                has = X[:, index] > means[index]
                change = X[has].mean(axis=0) - (means if against_average else X[~has].mean(axis=0))
                step = 1.0 if feature.levels else change[index] / term.factor
                found[name] = change * tied * encoding.unit / step
                marked |= set() if derived[index] else {name}
            elif against_average:
                found[name] = np.zeros(encoding.dim)
                found[name][span] = (_at_level(feature, index - span.start) - means[span]) * encoding.unit
            else:
                found[name] = by_weight[index]
    return Contrasts(found | dict(_months(encoding)), marked)


def _at_level(feature: Feature, level: int) -> Floats:
    return np.array([((index == level) - term.centre) * term.factor for index, term in enumerate(feature.terms)])


def _tied_to_calendar(encoding: Encoding, X: Floats) -> tuple[Mask, Mask]:
    """The columns that cannot be held still while another of them moves, and those that were derived from the time."""
    derived, tied = np.zeros(encoding.dim, dtype=bool), np.zeros(encoding.dim, dtype=bool)
    for feature, span in encoding.spans:
        how = encoding.recipe.inputs[feature.name][1]
        derived[span] = bool(how and how.transform in _CALENDAR)
    if not derived.any():
        return tied, derived
    gram = np.cov(X, rowvar=False)
    across = gram[derived]
    explained = np.einsum("ij,ij->j", across, np.linalg.pinv(across[:, derived], 1e-10, hermitian=True) @ across)
    for feature, span in encoding.spans:
        least = _WHOLLY if feature.terms and feature.terms[0].continuous else _MOSTLY
        tied[span] = explained[span].sum() > least * np.diag(gram)[span].sum() > 1e-12
    return tied if (tied & ~derived).any() else np.zeros_like(tied), derived


def _months(encoding: Encoding) -> Iterator[tuple[str, Floats]]:
    """From the Fourier terms of the year."""
    middles = Column("date", (np.arange(12) + 0.5) * YEAR / 12)
    by_month: dict[str, Floats] = {}
    for feature, span in encoding.spans:
        source, how = encoding.recipe.inputs[feature.name]
        if how and how.transform in ("sin", "cos") and not how.season:
            rows = by_month.setdefault(source, np.zeros((12, encoding.dim)))
            rows[:, span] = feature.encode(encoding.recipe.derive(how, middles)).T * encoding.unit
    for source, rows in by_month.items():
        yield from zip((f"{source}: month={month}" for month in MONTHS), rows - rows.mean(axis=0), strict=True)
