"""The columns of a design matrix, each defined by one raw column."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_CATEGORIES
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.encoding import FeatureRecord, Term
from lifelong_dask.data.panel.holidays import AND, ORDINARY, shares_of
from lifelong_dask.data.summary import ColumnSummary
from lifelong_dask.data.table import Column

# An indicator is scaled as a balanced one would be. Its own deviation would magnify rare categories.
_INDICATOR_SPREAD = 0.5


class Feature(FeatureRecord):
    """A raw column and the terms that it becomes."""

    @staticmethod
    def learn(name: str, column: ColumnSummary, rows: float, every_level: bool = False) -> "Feature":
        if column.counts is None:
            raise InputError(
                f"Column {name!r} has more than {MAX_CATEGORIES} categories, which is the limit. "
                "Name it with --groups (groups= in Python), which takes any number of levels, or leave it out."
            )
        counts: dict[str, float] = defaultdict(float)
        for label, count in column.counts.items():
            for level, share in shares_of(label).items():
                counts[level] += share * count
        levels = tuple(sorted(counts))
        if column.kind == "text":
            # Of two categories, the second says all.
            shown = levels[1:] if len(levels) == 2 and not every_level else levels
            terms = [_indicator("level", counts[level] / rows, level) for level in shown]
            if counts.keys() != column.counts.keys():
                # The shares of holidays that come together can lie anywhere.
                terms = [term.model_copy(update={"spread": _INDICATOR_SPREAD}) for term in terms]
        else:
            two_valued = len(column.values) == 2
            spread = (column.values[1] - column.values[0]) / 2 if two_valued else column.deviation
            terms = [Term(role="value", mean=column.mean, spread=spread, continuous=len(column.values) > 2)]
        if column.present < rows * (1 - 1e-12):
            terms.append(_indicator("missing", 1 - column.present / rows))
        return Feature(name=name, kind=column.kind, terms=tuple(terms), levels=levels)

    @property
    def term_names(self) -> list[str]:
        suffixes = {"value": "", "level": "={}", "missing": " is missing"}
        return [self.name + suffixes[term.role].format(term.level) for term in self.terms]

    @property
    def each_level(self) -> Column:
        return Column("text", np.arange(len(self.levels), dtype=np.int32), np.array(self.levels, dtype=object))

    @property
    def shares(self) -> dict[str, float]:
        """Of the levels, in training. Of two, the first has no term."""
        shares = {term.level: term.mean for term in self.terms}
        return {level: shares.get(level, 1 - sum(shares.values())) for level in self.levels}

    def encode(self, column: Column, out: Floats | None = None) -> Floats:
        """A row for each term, with an entry for each row of the column."""
        out = np.empty((len(self.terms), len(column.values))) if out is None else out
        if self.kind == "text":
            out[:] = self._by_label([*column.labels, None]).T[:, column.values]
            return out
        value, *others = self.terms
        np.subtract(column.values, value.centre, out=out[0])
        out[0] *= value.factor
        missing = np.isnan(column.values)
        if missing.any():
            out[0, missing] = (value.mean - value.centre) * value.factor
        for row, term in enumerate(others, 1):
            out[row] = (missing - term.centre) * term.factor
        return out

    def from_terms_of(self, other: "Feature") -> Floats:
        """The matrix that takes [the other's terms, 1] to these terms.

        `other` has a term for every state of the column in the rows at hand, and scales no indicator.
        """
        if self.kind == "text":
            by_label = self._by_label([term.level for term in other.terms])
            return np.vstack([by_label, np.zeros(len(self.terms))])
        theirs = other.terms[0]
        present, absent = self.encode(Column(self.kind, np.array([theirs.mean, np.nan]))).T
        slope = np.zeros(len(self.terms))
        slope[0] = self.terms[0].factor / theirs.factor
        return np.array([slope, *[absent - present] * (len(other.terms) - 1), present])

    def _by_label(self, labels: Sequence[str | None]) -> Floats:
        known = {*self.levels, *(term.level for term in self.terms)}
        position = {term.level: index for index, term in enumerate(self.terms)}
        raw = np.zeros((len(labels), len(self.terms)))
        for row, label in enumerate(labels):
            if label and AND in label:
                # A holiday that training never had counts for nothing.
                label = AND.join(key for key in label.split(AND) if key in known) or ORDINARY
            shares: Mapping[Any, float] = shares_of(label) if label else {label: 1.0}
            if not shares.keys() & known:
                raw[row] = [term.mean for term in self.terms]
            for level in shares.keys() & position.keys():
                raw[row, position[level]] = shares[level]
        return (raw - [term.centre for term in self.terms]) * [term.factor for term in self.terms]


def _indicator(role: Literal["level", "missing"], share: float, level: str | None = None) -> Term:
    return Term(role=role, level=level, mean=share, spread=_INDICATOR_SPREAD if 0 < share < 1 else 0.0)
