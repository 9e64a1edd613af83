"""The tables of a fitted mixed model: fixed effects, variance components and the likelihood.

The variances' errors come from the average information (Gilmour, Thompson and Cullis 1995), which is the information
on one further column for each of them. So one pass over the tasks gives everything.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask, owners_of, scores_by_task
from lifelong_dask.core.numerics.draws import symmetric_root
from lifelong_dask.core.numerics.linear import independent_columns
from lifelong_dask.core.records.inference import Correlation, FixedEffect, MixedTable, VarianceComponent
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.families.positive import Positive
from lifelong_dask.data.sources import MemoryTasks, TaskSource, ViewedTasks
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.joint import groups_of, is_exact, joint_at
from lifelong_dask.models.mixed.one_vs_rest import relabelled
from lifelong_dask.models.mixed.parameters import Parameters
from lifelong_dask.models.mixed.posterior import Mode
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.sandwich import ClusteredFit, Estimates
from lifelong_dask.models.mixed.terms.base import ColumnTerm
from lifelong_dask.predict.model import Model
from lifelong_dask.train.inference.contrasts import Treatment, treatment_coding

RESIDUAL = "Residual"
# With more random effects than this, their correlations are not given.
_MOST_CORRELATED = 10
# Of more rows a sample is read, and its information is scaled.
_MOST_ROWS = 1_000_000
_NAMES: dict[str | int, str] = {
    "tasks' drift": "local trend",
    "common drift": "common trend",
    "common shocks": "shocks",
}


@dataclass(frozen=True)
class _RandomEffects:
    """In the user's units. The encoded columns times the basis are the columns that they multiply."""

    names: list[str]
    basis: Floats
    covariance: Floats
    # Of the encoded weights' covariance.
    root: Floats
    # The entries of the covariance that are reported, the variances first.
    entries: list[tuple[int, int]]
    # How many entries were fitted.
    free: int

    @staticmethod
    def of(prior: GaussianPrior, encoding: Encoding, coding: Treatment) -> "_RandomEffects":
        root, share = prior.weights.root, prior.weights.mean_share
        # The root includes the uncertainty about the mean.
        root = root if share is None else root @ symmetric_root(np.eye(len(share)) - share @ share.T)
        encoded = root @ root.T
        deviations = np.sqrt(np.diag(encoded).clip(0.0))
        varying = np.flatnonzero(deviations)
        correlations = encoded[np.ix_(varying, varying)] / np.outer(deviations[varying], deviations[varying])
        names, rows = coding.names, coding.rows
        if independent := len(varying) > 1 and np.allclose(correlations, np.eye(len(varying)), atol=1e-6):
            # They are independent at the columns' means only, so that is where the intercept is given.
            factors = np.array([*(term.factor for term in encoding.terms), 1.0])[: encoding.dim] * encoding.unit
            names, rows = [*encoding.term_names, "(intercept at the means)"], np.diag(factors)
        covariance = rows @ encoded @ rows.T
        kept = np.flatnonzero(np.abs(rows[:, varying]).sum(axis=1))
        pairs = [] if independent else list(itertools.combinations(range(len(kept)), 2))
        entries = [(index, index) for index in range(len(kept))] + (pairs if len(kept) <= _MOST_CORRELATED else [])
        basis, names = _inverse(rows)[:, kept], [names[index] for index in kept]
        return _RandomEffects(names, basis, covariance[np.ix_(kept, kept)], root, entries, len(kept) + len(pairs))


def _inverse(rows: Floats) -> Floats:
    """From the right. The rows' sizes can differ by many powers of ten."""
    sizes = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    return np.linalg.pinv(rows / sizes[:, None], 1e-13) / sizes


@dataclass(frozen=True)
class _Columns:
    """The fixed effects' columns. Then for each variance, the slope of the rows' covariance times their dual."""

    basis: Floats
    random: _RandomEffects
    has_noise: bool

    def __call__(self, batch: Batch, mode: Mode) -> Floats:
        Z, dual = self.random.basis.T @ batch.X.T, mode.slope
        sums = np.repeat(np.add.reduceat(Z * dual, batch.starts[:-1], axis=1), batch.sizes, axis=1)
        by_entry = [Z[one] * sums[other] + (one != other) * Z[other] * sums[one] for one, other in self.random.entries]
        # These two are by the logarithm of a variance.
        noise = dual / mode.covariance.precisions * self.has_noise
        trend = mode.own_eta - scores_by_task(mode.covariance.Z, batch.starts, mode.u)
        return np.array([*self.basis.T @ batch.X.T, *by_entry, noise, trend * bool(mode.covariance.space)]).T


def mixed_table(model: Model, tasks: TaskSource, sample: MemoryTasks) -> MixedTable:
    """For an ensemble, of its first member. Several classes each have their own rows."""
    named = isinstance(model.settings, PLF)
    flat = isinstance(model.settings, PLF) and model.settings.is_flat
    whole = flat or (named and (tasks.census.rows <= _MOST_ROWS or tasks.design.groupings > 0))
    source, tables = tasks if whole else sample, []
    for output, prior in enumerate(model.prior.linear_priors()):
        assert isinstance(prior, GaussianPrior)
        viewed, some = source, sample
        if isinstance(model.family, Multiclass):
            design = replace(tasks.design, family=Binary())
            viewed = ViewedTasks(source, design, relabelled, model.family, output)
            some = MemoryTasks(relabelled(sample.batch, model.family, output), design)
        tables.append(_table(model, prior, output, viewed, some, tasks.census.rows / source.census.rows))
    if len(tables) == 1:
        return tables[0]
    joined = {
        name: tuple(itertools.chain(*(getattr(table, name) for table in tables)))
        for name in ("effects", "components", "correlations")
    }
    return tables[0].model_copy(update={**joined, "log_likelihood": None})


def _table(
    model: Model, prior: GaussianPrior, output: int, tasks: TaskSource, sample: MemoryTasks, scale: float
) -> MixedTable:
    """All tasks have `scale` times the rows of these."""
    encoding, coding, terms = model.encoding, treatment_coding(model.encoding), prior.terms[1:]
    random, basis = _RandomEffects.of(prior, encoding, coding), _inverse(coding.rows)
    if curves := tuple(term for term in terms if isinstance(term, ColumnTerm)):
        tasks = ViewedTasks(tasks, tasks.design, _with_offsets, curves)
    at = Parameters(prior.family, prior.weights.mean, random.root, tuple(term for term in terms if term not in curves))
    joint = joint_at(tasks, at, _Columns(basis, random, "noise" in vars(prior.family)))
    information, width = joint.on_weights() * scale, len(coding.names)
    free = independent_columns(information[:width, :width])
    covariance, across = _inverted(information[np.ix_(free, free)]), information[free, width:]
    of_variances = _inverted((information[width:, width:] - across.T @ covariance @ across) / 2)
    # A column that the others span leaves its effect to them.
    rows = coding.rows[free] + covariance @ information[free, :width] @ (
        coding.rows * ~np.isin(range(width), free)[:, None]
    )
    joint, exact, criterion, likelihood = joint.only(free), is_exact(terms), _criterion(model), None
    if exact:
        # Generalised least squares at the fitted variances, which undoes what a hyperprior has shrunk.
        values = rows @ at.mean + np.linalg.solve(joint.information, joint.gradient)[: len(free)]
        varies = np.isin([coding.names[index] for index in free], random.names)
        found = Estimates(
            values, np.sqrt(np.diag(covariance)), _degrees(model, prior, sample.batch, basis[:, free], varies)
        )
    else:
        found = ClusteredFit(prior, sample.batch, encoding.design, sample.batch.X[:, :0]).of(rows)
    if exact and scale == 1:
        likelihood = joint.log_likelihood(criterion == "REML") + tasks.sum(_left_out, encoding)
    effects = [
        FixedEffect(
            term=coding.names[index],
            output=output,
            value=value + (0.0 if index else encoding.origin),
            error=error,
            df=df if math.isfinite(df) else None,
            reference=coding.references[index],
        )
        for index, (value, error, df) in zip(free, np.array(found).T.tolist(), strict=True)
    ]
    groupings = len(groups.counts) if (groups := groups_of(terms)) else 0
    return MixedTable(
        criterion=criterion,
        errors="model" if exact else "clustered",
        effects=tuple(effects),
        components=tuple(_components(model, prior, output, random, np.sqrt(np.diag(of_variances).clip(0.0)))),
        correlations=tuple(_correlations(random, of_variances, output)),
        log_likelihood=likelihood,
        parameters=len(free) + random.free + len(prior.family.initial_shape()) + groupings,
    )


def _with_offsets(batch: Batch, terms: tuple[ColumnTerm, ...]) -> Batch:
    offset = batch.targets.offset + sum(term.offset(batch) for term in terms)
    return Batch.of_rows(batch.rows._replace(offset=offset), batch.sizes)


def _inverted(information: Floats) -> Floats:
    sizes = np.sqrt(np.diag(information).clip(0.0))
    sizes = np.outer(*[np.where(sizes, sizes, np.inf)] * 2)
    return np.linalg.pinv(information / sizes, 1e-13, hermitian=True) / sizes


def _criterion(model: Model) -> Literal["ML", "REML", "penalised"]:
    if not (isinstance(model.settings, PLF) and model.settings.is_flat):
        return "penalised"
    return "REML" if model.settings.reml else "ML"


def _left_out(batch: Batch, encoding: Encoding) -> float:
    """The part of the log density of the user's target that the encoded one lacks."""
    weight = np.ones(len(batch.y)) if batch.rows.weight is None else batch.rows.weight
    if (trials := batch.rows.trials) is not None:
        return -float(weight @ (np.log1p(trials) + scipy.special.betaln(batch.y + 1, trials - batch.y + 1)))
    if isinstance(family := encoding.recipe.family, Positive):
        return -float(weight @ family.response(batch.y))
    return -float(weight.sum()) * math.log(encoding.unit)


def _degrees(model: Model, prior: GaussianPrior, batch: Batch, basis: Floats, varies: Mask) -> Floats:
    """By containment: an effect is measured by the fewest units that it is constant within, or varies between."""
    if not prior.family.is_quadratic():
        return np.full(basis.shape[1], np.inf)
    X, groups = batch.X @ basis, groups_of(prior.terms)
    units = [(owners_of(batch.sizes), model.tasks, varies)]
    for grouping, keys in zip(groups.groupings, groups.levels(batch).T, strict=True) if groups else ():
        slope = basis[grouping.slope[0]] != 0 if grouping.slope else np.zeros(len(varies), dtype=bool)
        units.append((keys, len(grouping.keys), slope))
    degrees = np.full(len(varies), float(model.rows - model.tasks - len(varies) + 1))
    for keys, count, has_slope in units:
        constant = _constant_within(X, keys)
        # The levels that hold these units take their own degrees, and those of the columns that they determine.
        outer = [unit for unit in units if unit[1] < count and _nests(unit[0], keys)]
        holders, taken, _ = max(outer, key=lambda unit: unit[1], default=(np.zeros(len(X)), 1, None))
        left = count - taken - (constant & ~_constant_within(X, holders)).sum()
        degrees = np.where(constant | has_slope, np.minimum(degrees, left), degrees)
    return np.maximum(degrees, 1.0)


def _first_of_level(keys: Any) -> Ints:
    _, firsts, levels = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[levels]


def _constant_within(X: Floats, keys: Any) -> Mask:
    return np.abs(X - X[_first_of_level(keys)]).max(axis=0) <= 1e-8 * np.abs(X).max(axis=0)


def _nests(outer: Any, inner: Any) -> bool:
    return bool((outer == outer[_first_of_level(inner)]).all())


def _components(
    model: Model, prior: GaussianPrior, output: int, random: _RandomEffects, errors: Floats
) -> Iterator[VarianceComponent]:
    """The task's own have no group's name, since a model learns that of its task column last."""
    encoding, family = model.encoding, prior.family

    def component(group: str | None, term: str, variance: float, error: Any, levels: int | None) -> VarianceComponent:
        deviation = math.sqrt(max(variance, 0.0))
        return VarianceComponent(
            group=group, term=term, output=output, deviation=deviation, error=error or None, levels=levels
        )

    for name, variance, error in zip(random.names, np.diag(random.covariance), errors, strict=False):
        yield component(None, name, variance, error, model.tasks)
    for part, deviation in prior.summary().deviations.items():
        if part in _NAMES:
            variance, own = (deviation * encoding.unit) ** 2, part == "tasks' drift"
            yield component(None if own else "all", _NAMES[part], variance, own and variance * errors[-1], None)
    groups = groups_of(prior.terms)
    for index, grouping in enumerate(groups.groupings if groups else ()):
        column, index = grouping.slope or (None, index)
        size = (encoding.unit * (1.0 if column is None else encoding.terms[column].factor)) ** 2
        # The precision of each level's own estimate around zero.
        precisions = (grouping.variance - grouping.variances).clip(0.0) / grouping.variance**2
        error = size * math.sqrt(2 / max(float(precisions @ precisions), 1e-300))
        term = "(intercept)" if column is None else encoding.term_names[column]
        yield component(encoding.recipe.roles.groups[index], term, size * grouping.variance, error, len(grouping.keys))
    if noise := vars(family).get("noise", 0.0) * encoding.unit**2:
        yield component(
            RESIDUAL, "" if family.is_quadratic() else "(scale of Student's t)", noise, noise * errors[-2], None
        )
    if dispersion := vars(family).get("dispersion"):
        yield component(RESIDUAL, "(overdispersion)", dispersion, None, None)


def _correlations(random: _RandomEffects, of_variances: Floats, output: int) -> Iterator[Correlation]:
    variances = np.diag(random.covariance)
    for index, (one, other) in enumerate(random.entries):
        if one != other and (size := math.sqrt(variances[one] * variances[other])):
            value, entries = random.covariance[one, other] / size, [one, other, index]
            slope = np.array([-value / 2 / variances[one], -value / 2 / variances[other], 1 / size])
            error = math.sqrt(max(slope @ of_variances[np.ix_(entries, entries)] @ slope, 0.0))
            yield Correlation(terms=(random.names[one], random.names[other]), output=output, value=value, error=error)
