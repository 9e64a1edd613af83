"""Statistics of a block that hold under every encoding, so that they are computed once and for all.

They are taken in the block's own terms: numbers centred on the block's means, an indicator for each
category and for missing values, and a constant. Any encoding is a linear map of those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.numerics.arrays import Ints, Keys
from lifelong_dask.data.encoding.encoder import Encoding, design_matrix
from lifelong_dask.data.encoding.terms import Feature
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table


@dataclass(frozen=True)
class PortableStatistics:
    features: tuple[Feature, ...]
    keys: Keys
    sizes: Ints
    statistics: Statistics

    @staticmethod
    def of(table: Table, features: tuple[Feature, ...]) -> "PortableStatistics":
        terms = design_matrix(features, table.columns, table.rows, intercept=False)
        statistics = Statistics.of(terms, np.ones(table.rows), table.starts)
        return PortableStatistics(features, table.keys, table.sizes, statistics)

    def encoded(self, encoding: Encoding) -> Statistics:
        by_name = {feature.name: feature for feature in self.features}
        tops = dict(zip(by_name, np.cumsum([0, *(len(f.terms) for f in self.features)]), strict=False))
        mapping = np.zeros((self.statistics.rows.shape[1], encoding.dim + 1))
        lefts = [*np.cumsum([0, *(len(f.terms) for f in encoding.features)])[:-1], encoding.dim]
        for feature, left in zip((*encoding.features, encoding.target), lefts, strict=True):
            part, top = feature.from_terms_of(by_name[feature.name]), tops[feature.name]
            span = slice(left, left + len(feature.terms))
            mapping[top : top + len(part) - 1, span], mapping[-1, span] = part[:-1], part[-1]
        if encoding.recipe.intercept:
            mapping[-1, -2] = 1.0
        return Statistics(self.statistics.rows @ mapping, self.statistics.starts)


def own_features(summary: Summary, names: Sequence[str]) -> tuple[Feature, ...]:
    features = []
    for name in names:
        feature = Feature.learn(name, summary.columns[name], summary.rows, every_level=True)
        if feature.kind != "text":
            value, *others = feature.terms
            value = value.model_copy(update={"centre": value.mean, "factor": 1 / (value.spread or 1.0)})
            feature = feature.model_copy(update={"terms": (value, *others)})
        features.append(feature)
    return tuple(features)


def look_up(parts: Sequence[PortableStatistics], encoding: Encoding, keys: Keys) -> Statistics:
    """The encoded statistics of the tasks with these keys."""
    known = np.concatenate([part.keys for part in parts])
    order = np.argsort(known)
    statistics = Statistics.concatenate([part.encoded(encoding) for part in parts])
    return statistics.take(order[np.searchsorted(known, keys, sorter=order)])
