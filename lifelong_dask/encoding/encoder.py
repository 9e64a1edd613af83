"""An encoding: learned from the training tasks' summary, and applied to any rows after that."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.limits import MAX_FEATURES
from lifelong_dask.data.sources import Design, MemoryTasks
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Column, Table
from lifelong_dask.encoding.recipe import Recipe
from lifelong_dask.encoding.terms import Feature
from lifelong_dask.errors import InputError
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.records.encoding import EncodingRecord, Term


class Encoding(EncodingRecord):
    """The design matrix has the features' terms in order, then the constant if there is one."""

    recipe: Recipe
    features: tuple[Feature, ...]
    target: Feature

    @staticmethod
    def learn(recipe: Recipe, summary: Summary) -> "Encoding":
        features = [Feature.learn(name, summary.columns[name], summary.rows) for name in recipe.features]
        dim = sum(len(feature.terms) for feature in features)
        if dim > MAX_FEATURES:
            widest = max(features, key=lambda feature: len(feature.terms))
            cause = f" Column {widest.name!r} alone gives {len(widest.terms)}." if widest.levels else ""
            raise InputError(f"Encoding gives {dim:,} features; the limit is {MAX_FEATURES:,}.{cause}")
        if not dim and not recipe.intercept:
            raise InputError("There is nothing to fit: no feature and no intercept.")
        if recipe.standardize:
            features = [_standardised(feature, recipe.intercept) for feature in features]
        return Encoding(recipe=recipe, features=tuple(features), target=_target(recipe, summary))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(term.mean for term in (*self.terms, *self.target.terms)))

    @cached_property
    def terms(self) -> list[Term]:
        return [term for feature in self.features for term in feature.terms]

    @property
    def term_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.term_names]

    @property
    def dim(self) -> int:
        return len(self.terms) + self.recipe.intercept

    @property
    def unit(self) -> float:
        """One unit of the encoded target, in the user's units."""
        return 1.0 / self.target.terms[0].factor if self.recipe.family.rescaled else 1.0

    @property
    def origin(self) -> float:
        return self.target.terms[0].centre if self.recipe.family.rescaled else 0.0

    @property
    def design(self) -> Design:
        constant = [(1.0, 0.0, False)] * self.recipe.intercept
        means, spreads, continuous = np.array([*map(_encoded, self.terms), *constant]).T
        target_mean, target_spread, _ = _encoded(self.target.terms[0])
        return Design(self.recipe.family, means, spreads, continuous > 0, target_mean, target_spread or 1.0)

    def matrix(self, columns: Mapping[str, Column], rows: int) -> Floats:
        return design_matrix(self.features, columns, rows, self.recipe.intercept)

    def labels(self, columns: Mapping[str, Column]) -> Floats:
        return self.recipe.family.coded(self.target.encode(columns[self.target.name])[0])

    def unlabelled(self, columns: Mapping[str, Column], rows: int) -> Observations:
        return Observations(self.matrix(columns, rows), np.zeros(rows))

    def batch(self, table: Table) -> Batch:
        # The batch must not keep the table alive, which caches batches.
        known = table.known_statistics
        columns, rows, keys = table.columns, table.rows, table.keys
        return Batch(
            table.sizes,
            self.dim,
            lambda: Observations(self.matrix(columns, rows), self.labels(columns)),
            None if known is None else lambda: known(self, keys),
        )

    def tasks(self, table: Table) -> MemoryTasks:
        return MemoryTasks(self.batch(table), self.design)

    def decode(self, scores: Floats) -> Floats:
        return scores * self.unit + self.origin

    def coefficients(self, weights: Floats) -> tuple[Floats, Floats]:
        """Slopes and intercepts in the units of the user's columns, for weights along the last axis.

        Where every category has a term, only their differences matter, so each is given against the average.
        """
        slopes = weights[..., : len(self.terms)] * [term.factor for term in self.terms] * self.unit
        constant = weights[..., -1] * self.unit if self.recipe.intercept else 0.0
        intercepts = self.origin + constant - slopes @ np.array([term.centre for term in self.terms])
        first = 0
        for feature in self.features:
            own, first = slopes[..., first : first + len(feature.terms)], first + len(feature.terms)
            if len(feature.levels) > 2 and self.recipe.intercept:
                average = own @ np.array([term.mean for term in feature.terms])
                own -= np.asarray(average)[..., None]
                intercepts = intercepts + average
        return slopes, intercepts


def design_matrix(features: Sequence[Feature], columns: Mapping[str, Column], rows: int, intercept: bool) -> Floats:
    parts = [feature.encode(columns[feature.name]) for feature in features]
    return np.ascontiguousarray(np.concatenate([*parts, np.ones((int(intercept), rows))]).T)


def _encoded(term: Term) -> tuple[float, float, bool]:
    return (term.mean - term.centre) * term.factor, term.spread * term.factor, term.continuous


def _standardised(feature: Feature, intercept: bool) -> Feature:
    terms = []
    for term in feature.terms:
        # Centring adds a constant to the model, so it needs an intercept.
        size = term.spread if intercept else math.hypot(term.mean, term.spread)
        scaling = {"centre": term.mean if intercept else 0.0, "factor": 1 / size if size else 0.0}
        terms.append(term.model_copy(update=scaling))
    return feature.model_copy(update={"terms": tuple(terms)})


def _target(recipe: Recipe, summary: Summary) -> Feature:
    name, column = recipe.target, summary.columns[recipe.target]
    if recipe.classes and column.kind == "text":
        negative, positive = map(str, recipe.classes)
        share = (column.counts or {}).get(positive, 0) / summary.rows
        term = Term(role="level", level=positive, mean=share, spread=0.5, centre=0.5, factor=2.0)
        return Feature(name=name, kind="text", terms=(term,), levels=(negative, positive))
    centre, size = 0.0, recipe.target_scale
    if recipe.classes:
        low, high = map(float, recipe.classes)
        centre, size = (low + high) / 2, (high - low) / 2
    elif recipe.standardize:
        centre = column.mean if recipe.intercept else 0.0
        size = math.hypot(column.mean - centre, column.deviation) or 1.0
    term = Term(role="value", mean=column.mean, spread=column.deviation, centre=centre, factor=1 / size)
    return Feature(name=name, kind="number", terms=(term,))
