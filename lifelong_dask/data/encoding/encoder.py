"""An encoding: learned from the training tasks' summary, and applied to any rows after that."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import DEFAULT_HORIZON, MAX_FEATURES
from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.core.numerics.threads import part_by_part
from lifelong_dask.core.phrases import listing
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.core.records.encoding import EncodingRecord, Term
from lifelong_dask.data.batch import Batch, Observations, RawRows
from lifelong_dask.data.encoding.novelty import novelty
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import check_values
from lifelong_dask.data.encoding.spelling import respelled
from lifelong_dask.data.encoding.terms import Feature
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.panel.covariates import respelled_columns
from lifelong_dask.data.sources import Categories, Design, MemoryTasks
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.data.summary import ColumnSummary, Summary
from lifelong_dask.data.table import Column, Table

_MOST_CELLS_AT_ONCE = 2**24


class Encoding(EncodingRecord):
    """The design matrix has the features' terms in order, then the constant if there is one."""

    recipe: Recipe
    features: tuple[Feature, ...]
    target: Feature

    @staticmethod
    def learn(recipe: Recipe, summary: Summary, prepared: dict[str, ColumnSummary] | None = None) -> "Encoding":
        """`summary` is of the raw columns. Where the recipe derives columns or weighs rows, `prepared` is of those."""
        # Trees, and searches along a flat likelihood, would magnify a difference in the last bit.
        columns = {name: column.rounded() for name, column in (prepared or summary.columns).items()}
        rows = columns[recipe.target].present
        features = [Feature.learn(name, columns[name], rows) for name in recipe.inputs]
        dim = sum(len(feature.terms) for feature in features)
        if dim > MAX_FEATURES:
            widest = max(features, key=lambda feature: len(feature.terms))
            cause = (
                f" Column {widest.name!r} alone gives {len(widest.terms)}; name it with --groups."
                if widest.levels
                else ""
            )
            raise InputError(f"Encoding gives {dim:,} features; the limit is {MAX_FEATURES:,}.{cause}")
        if not dim and not recipe.intercept:
            raise InputError("There is nothing to fit: no feature and no intercept.")
        if recipe.standardize:
            features = [_standardised(feature, recipe.intercept) for feature in features]
        raw = {name: summary.columns[name] for name in (*recipe.features, *recipe.roles.columns)}
        quantities = raw if recipe.classes else raw | {recipe.target: summary.columns[recipe.target]}
        return Encoding(
            recipe=recipe,
            features=tuple(features),
            target=_target(recipe, columns[recipe.target]),
            raw_kinds={name: column.kind for name, column in raw.items()},
            ranges={name: column.extremes for name, column in raw.items() if column.kind != "text"},
            moments={
                name: (column.mean, column.deviation) for name, column in quantities.items() if column.kind == "number"
            },
            past=tuple(name for name in recipe.roles.past if summary.columns[name].kind == "number"),
        )

    @staticmethod
    def of_table(recipe: Recipe, table: Table) -> "Encoding":
        return Encoding.learn(
            recipe,
            table.cached(Summary.of, recipe.target),
            None if recipe.is_linear else prepared_summaries(table, recipe),
        )

    @property
    def kinds(self) -> dict[str, ColumnKind]:
        """Of the raw columns that a query needs."""
        roles = self.recipe.roles
        return {name: kind for name, kind in self.raw_kinds.items() if name not in (roles.weight, roles.censored)}

    @property
    def period(self) -> tuple[float, float] | None:
        """The first and the last time of training."""
        return self.ranges[self.recipe.roles.time] if self.recipe.roles.time else None

    @property
    def end(self) -> float:
        """The time after which a row is a forecast."""
        return self.period[1] if self.period else math.inf

    @property
    def labelled_kinds(self) -> dict[str, ColumnKind]:
        """The same with the target, and with what says whether that is censored."""
        kinds = {name: kind for name, kind in self.raw_kinds.items() if name != self.recipe.roles.weight}
        return kinds | {self.target.name: self.target.kind}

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
        return 1.0 if self.recipe.classes else 1.0 / self.target.terms[0].factor

    @property
    def origin(self) -> float:
        return 0.0 if self.recipe.classes else self.target.terms[0].centre

    @property
    def design(self) -> Design:
        roles = self.recipe.roles
        constant = [(1.0, 0.0, False)] if self.recipe.intercept else []
        means, spreads, continuous = np.array([*map(_encoded, self.terms), *constant]).T
        target_mean, target_spread, _ = _encoded(self.target.terms[0])
        return Design(
            self.recipe.family,
            means,
            spreads,
            continuous > 0,
            target_mean,
            target_spread or 1.0,
            self.period,
            len(roles.groups),
            self._categories,
            len(self.recipe.classes or ()),
            self.origin,
            self.unit,
            self.recipe.frequency,
            roles.horizon or DEFAULT_HORIZON,
            self,
            tuple(index for index, source in enumerate(self.sources) if source in self.recipe.static_covariates),
            tuple((self.sources.index(name), roles.groups.index(group)) for name, group in roles.slopes),
        )

    @cached_property
    def sources(self) -> list[str]:
        """The raw column behind each term."""
        return [self.recipe.inputs[feature.name][0] for feature in self.features for _ in feature.terms]

    @cached_property
    def _categories(self) -> tuple[Categories, ...]:
        found = []
        for feature, columns in self.spans:
            if len(feature.levels) > 2 and self.recipe.intercept:
                factors, shares = zip(*((term.factor, term.mean) for term in feature.terms), strict=True)
                found.append(Categories(columns, factors, shares))
        return tuple(found)

    @cached_property
    def spans(self) -> list[tuple[Feature, slice]]:
        """Each feature with its slice among the encoded columns."""
        edges = np.cumsum([0, *(len(feature.terms) for feature in self.features)]).tolist()
        return list(zip(self.features, map(slice, edges, edges[1:]), strict=True))

    @cached_property
    def categorical_features(self) -> list[tuple[Feature, slice]]:
        return [(feature, span) for feature, span in self.spans if len(feature.levels) > 1]

    def matrix(self, columns: Mapping[str, Column], rows: int) -> Floats:
        if self.recipe.damped:
            columns = {**columns, **{name: self._damped(name, columns[name]) for name in self._plain_numbers}}
        return design_matrix(self.features, self.recipe.prepared(columns), rows, self.recipe.intercept)

    @cached_property
    def _plain_numbers(self) -> list[str]:
        derived = {how.source for how in self.recipe.derived}
        plain = (
            feature for feature in self.features if feature.name in self.recipe.features and feature.name not in derived
        )
        return [feature.name for feature in plain if feature.kind == "number" and feature.terms[0].continuous]

    def _damped(self, name: str, column: Column) -> Column:
        """Far from its mean a column goes on as a logarithm, so that exp(η) grows as a power and no faster."""
        mean, deviation = self.moments[name]
        inside = np.clip(column.values, mean - 3 * deviation, mean + 3 * deviation)
        return Column("number", inside + deviation / 3 * np.arcsinh(3 * (column.values - inside) / deviation))

    def compressed(self, name: str, values: Floats) -> Floats:
        """A feature's numbers after their logarithm or their damping, if they have one."""
        column = Column("number", values)
        for how in self.recipe.derived:
            if how.source == name and how.transform == "log":
                return self.recipe.derive(how, column).values
        return self._damped(name, column).values if self.recipe.damped and name in self._plain_numbers else values

    def labels(self, columns: Mapping[str, Column]) -> Floats:
        column = columns[self.target.name]
        if len(self.target.terms) == 1:
            return self.recipe.family.coded(self.target.encode(column)[0])
        classes = pd.Index(self.recipe.classes)
        if column.kind == "text":
            return np.append(classes.get_indexer(column.labels), -1)[column.values].astype(np.float64)
        return classes.get_indexer(column.values).astype(np.float64)

    def observations(self, columns: Mapping[str, Column], rows: int) -> Observations:
        """Columns that a query lacks may be absent: the target, the weight and the past covariates."""
        roles = self.recipe.roles
        past = [columns[name].values if name in columns else np.full(rows, np.nan) for name in self.past]
        return Observations(
            self.matrix(columns, rows),
            self.labels(columns) if self.target.name in columns else np.zeros(rows),
            weight=columns[roles.weight].values if roles.weight and roles.weight in columns else None,
            offset=np.log(columns[roles.exposure].values) if roles.exposure else None,
            trials=columns[roles.trials].values if roles.trials else None,
            time=columns[roles.time].values if roles.time else None,
            groups=np.column_stack([columns[name].level_keys() for name in roles.groups]) if roles.groups else None,
            past=np.column_stack(past) if past else None,
            novelty=novelty(self, columns, rows),
            raw=RawRows(columns, np.arange(rows)) if self.recipe.keeps_columns or roles.monotone else None,
        )

    def batch(self, table: Table) -> Batch:
        # The batch must not keep the table alive, which caches batches.
        columns, sizes, keys = table.columns, table.sizes, table.keys
        statistics: Callable[[], Statistics] | None = None
        if table.known_statistics and self.recipe.is_linear:
            statistics = partial(table.known_statistics, self, keys)
        elif table.rows * self.dim > _MOST_CELLS_AT_ONCE:
            statistics = partial(self._statistics_by_parts, replace(table))
        return Batch(
            sizes,
            self.dim,
            lambda: self.observations(columns, int(sizes.sum()))._replace(task=np.repeat(keys, sizes)),
            statistics,
            weighted=self.recipe.roles.weight in columns,
        )

    def _statistics_by_parts(self, table: Table) -> Statistics:
        """So that a method that needs only the statistics never holds the whole design matrix."""
        spans = self.batch(table).spans(small=True)
        parts = part_by_part(lambda span: self._statistics_of(table.between(*span)), spans)
        return Statistics.gather(parts, table.sizes, self.dim)

    def _statistics_of(self, table: Table) -> Statistics:
        return Batch.of_rows(self.observations(table.columns, table.rows), table.sizes).statistics

    def constant(self, rows: int) -> Prediction:
        """The training mean for every row, or the classes' shares."""
        prediction = Prediction.bare(np.full(rows, self.design.target_mean))
        shares = [term.mean for term in self.target.terms]
        return prediction._replace(probabilities=np.tile(shares, (rows, 1))) if len(shares) > 1 else prediction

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
        for columns, _, shares in self._categories:
            average = slopes[..., columns] @ np.array(shares)
            slopes[..., columns] -= np.asarray(average)[..., None]
            intercepts = intercepts + average
        return slopes, intercepts

    def all_coefficients(self, weights: Floats) -> Floats:
        """The same in one array, intercept last."""
        slopes, intercepts = self.coefficients(weights)
        return np.concatenate([slopes, np.asarray(intercepts)[..., None]], axis=-1)

    def conformed(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """With categories and labels spelled as training spelled them."""
        columns = respelled_columns(columns, self.recipe.panel.spellings) if self.recipe.panel else columns
        levels = {feature.name: feature.levels for feature in (*self.features, self.target) if feature.kind == "text"}
        return {name: respelled(column, levels[name]) if name in levels else column for name, column in columns.items()}

    def checked(self, columns: Mapping[str, Column], where: Callable[[str, int], str]) -> dict[str, Column]:
        """Rows to adapt on or to predict, spelled as in training. `where` says where a column's row is."""
        recipe, columns = self.recipe, self.conformed(columns)
        check_values(columns, recipe.target, recipe.roles, where)
        if recipe.classes and recipe.target in columns:
            values = columns[recipe.target].decoded()
            if (strange := ~pd.Index(values).isin(recipe.classes) & ~columns[recipe.target].missing).any():
                row = int(strange.argmax())
                raise InputError(
                    f"{where(recipe.target, row)}: the label {str(values[row])!r} is not one of the prior's, "
                    f"{listing(recipe.classes)}."
                )
        return columns


def design_matrix(features: Sequence[Feature], columns: Mapping[str, Column], rows: int, intercept: bool) -> Floats:
    edges = np.cumsum([0, *(len(feature.terms) for feature in features)]).tolist()
    X = np.empty((rows, edges[-1] + intercept))
    # A stretch of rows at a time, so that turning columns into rows stays in the cache and needs no second copy.
    step = 8_192
    by_column = np.ones((X.shape[1], min(step, rows)))
    for first in range(0, rows, step):
        span = slice(first, first + step)
        stretch = by_column[:, : len(X[span])]
        for feature, top, bottom in zip(features, edges, edges[1:], strict=False):
            feature.encode(columns[feature.name].take(span), stretch[top:bottom])
        X[span] = stretch.T
    return X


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


def _target(recipe: Recipe, column: ColumnSummary) -> Feature:
    name = recipe.target
    if recipe.classes and not isinstance(recipe.family, Binary):
        counts = column.counts or {}
        levels = tuple(map(str, recipe.classes))
        terms = [
            Term(role="level", level=level, mean=counts.get(level, 0) / column.present, spread=0.5) for level in levels
        ]
        return Feature(
            name=name,
            kind="text" if isinstance(recipe.classes[0], str) else "number",
            terms=tuple(terms),
            levels=levels,
        )
    if recipe.classes and column.kind == "text":
        negative, positive = map(str, recipe.classes)
        share = (column.counts or {}).get(positive, 0) / column.present
        term = Term(role="level", level=positive, mean=share, spread=0.5, centre=0.5, factor=2.0)
        return Feature(name=name, kind="text", terms=(term,), levels=(negative, positive))
    centre, size = 0.0, recipe.target_scale
    if recipe.classes:
        low, high = map(float, recipe.classes)
        centre, size = (low + high) / 2, (high - low) / 2
    else:
        if recipe.standardize:
            centre = column.mean if recipe.intercept else 0.0
            size = math.hypot(column.mean - centre, column.deviation) or 1.0
        centre, size = recipe.family.scaling(centre, size)
    term = Term(role="value", mean=column.mean, spread=column.deviation, centre=centre, factor=1 / size)
    return Feature(name=name, kind="number", terms=(term,))


def prepared_summaries(table: Table, recipe: Recipe) -> dict[str, ColumnSummary]:
    """Of the columns that are encoded, and of the target, with the rows' weights."""
    target = table.columns[recipe.target]
    if recipe.classes and target.kind == "number" and not isinstance(recipe.family, Binary):
        codes, labels = pd.factorize(target.values)
        target = Column(
            "text", codes.astype(np.int32), np.array([str(label) for label in labels.tolist()], dtype=object)
        )
    columns = recipe.prepared(table.columns) | {recipe.target: target}
    owners = owners_of(table.sizes)
    summaries = {name: ColumnSummary.of(column, owners) for name, column in columns.items()}
    if recipe.roles.weight:
        weights = table.columns[recipe.roles.weight].values
        summaries = {name: summaries[name].weighted(column, weights) for name, column in columns.items()}
    return summaries
