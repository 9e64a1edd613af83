"""Further groupings, nested or crossed: each level of a grouping adds an effect from N(0, τ²) to η.

A slope by a grouping is one more such effect, times a column. It is independent of the level's other effects.

With the tasks integrated out, the effects and the mean weights solve one linear system. Its product with a vector is a
sum over tasks, so conjugate gradients solve it for any number of levels (Ghosh, Hastie and Owen 2022). The effects'
posterior is taken as independent between levels.
"""

import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, count_by_task, indices_among, owners_of
from lifelong_dask.core.numerics.hashing import mix
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.prior import Vector
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.parameters import Parameters, eta_gradient, modes_at
from lifelong_dask.models.mixed.terms.base import (
    FitSoFar,
    Refit,
    RefittedTerm,
    SharedError,
    SharedSystem,
    SharedWeights,
)

# Of conjugate gradients in one refit. Each is a pass over the tasks.
_MOST_STEPS = 40


class GroupingRecord(Record):
    # A hash of each level's label, in rising order.
    keys: list[int]
    effects: Vector
    variances: Vector
    variance: float
    nested: bool
    slope: tuple[int, int] | None = None


class GroupsRecord(Record):
    groupings: list[GroupingRecord]


@dataclass(frozen=True, eq=False)
class Grouping:
    keys: Keys  # sorted
    effects: Floats
    variances: Floats
    # τ², which is also the variance of a level that training never saw.
    variance: float
    # Whether each task lies within one level.
    nested: bool
    # For slopes: the encoded column that the effects multiply, and the index of the grouping whose levels they have.
    slope: tuple[int, int] | None = None

    def factors(self, batch: Batch) -> Floats | float:
        return 1.0 if self.slope is None else batch.X[:, self.slope[0]]

    def deviations(self, batch: Batch, indices: Ints) -> Floats:
        """Of each row's effect, with the sign of its factor."""
        return np.sqrt(np.append(self.variances, self.variance)[indices]) * self.factors(batch)

    def offset(self, batch: Batch, indices: Ints) -> Floats:
        return np.append(self.effects, 0.0)[indices] * self.factors(batch)


@dataclass(frozen=True, eq=False)
class Groups(RefittedTerm):
    groupings: tuple[Grouping, ...]
    # Names the sets of levels, which no refit changes.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    form = "groups"

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return design.groupings > 0

    @staticmethod
    def levels_of(batch: Batch) -> Keys:
        """Of shape (rows, groupings)."""
        assert batch.rows.groups is not None
        return batch.rows.groups

    @classmethod
    def proposed(cls, fit: FitSoFar) -> Self:
        return cls.unfitted(fit.tasks, fit.unit)

    def widened_to(self, tasks: TaskSource, unit: float) -> Self:
        """The sample has seen only some of the levels."""
        return self.unfitted(tasks, unit)

    @classmethod
    def unfitted(cls, tasks: TaskSource, scale: float) -> Self:
        found, mixed = tasks.sum(_levels, cls)
        groupings = []
        for index in range(len(mixed)):
            keys = np.setdiff1d(np.concatenate([of_batch[index] for of_batch in found]), np.zeros(1, dtype=np.uint64))
            nested = bool(mixed[index] <= 0.05 * tasks.census.tasks)
            groupings.append(Grouping(keys, np.zeros(len(keys)), np.zeros(len(keys)), (0.3 * scale) ** 2, nested))
        slopes = [replace(groupings[slope[1]], slope=slope) for slope in cls.slopes_in(tasks.design)]
        return cls((*groupings, *slopes))

    @staticmethod
    def slopes_in(design: Design) -> tuple[tuple[int, int], ...]:
        return design.slopes

    @property
    def _columns(self) -> list[int]:
        """For each of its groupings and slopes, the column of `levels_of` that has its levels."""
        return [each.slope[1] if each.slope else index for index, each in enumerate(self.groupings)]

    def levels(self, batch: Batch) -> Keys:
        """A column for each of its groupings and slopes."""
        return self.levels_of(batch)[:, self._columns]

    def _indexed(self, batch: Batch) -> list[tuple[Grouping, Ints]]:
        indices = batch.latest(_level_indices, _Levels(self.token, self), slot=self.form)
        return list(zip(self.groupings, indices, strict=True))

    def _shared_keys(self, batch: Batch) -> Keys:
        """Rows whose level is missing share it with their task alone."""
        assert batch.rows.task is not None
        return np.where((keys := self.levels(batch)) == 0, batch.rows.task[:, None], keys)

    def offset(self, batch: Batch) -> Floats:
        return total(grouping.offset(batch, indices) for grouping, indices in self._indexed(batch))

    def indicators(self, batch: Batch) -> "scipy.sparse.csr_array":
        """The columns that all levels' effects multiply."""
        blocks = []
        for grouping, indices in self._indexed(batch):
            factors, rows = np.ones(len(indices)) * grouping.factors(batch), np.arange(len(indices))
            blocks.append(
                scipy.sparse.csr_array((factors, (rows, indices)), (len(rows), len(grouping.keys) + 1))[:, :-1]
            )
        return scipy.sparse.hstack(blocks, format="csr")

    @property
    def counts(self) -> list[int]:
        return [len(grouping.keys) for grouping in self.groupings]

    def changed(self, **by_level: Floats) -> Self:
        """With new values of a field that has one for each level, given for all groupings in one array."""
        parts = {name: np.split(values, np.cumsum(self.counts)[:-1]) for name, values in by_level.items()}
        changes: list[dict[str, Any]] = [
            {name: parts[name][index] for name in parts} for index in range(len(self.counts))
        ]
        return replace(
            self, groupings=tuple(replace(each, **new) for each, new in zip(self.groupings, changes, strict=True))
        )

    def shared_errors(self, batch: Batch) -> list[SharedError]:
        return [
            SharedError(grouping.deviations(batch, indices), keys)
            for (grouping, indices), keys in zip(self._indexed(batch), self._shared_keys(batch).T, strict=True)
            if not grouping.nested
        ]

    @property
    def own_size(self) -> int:
        return sum(grouping.nested for grouping in self.groupings)

    def own_columns(self, batch: Batch) -> Floats:
        """A task's rows can correct the error of a level that holds the whole task."""
        columns = [each.deviations(batch, indices) for each, indices in self._indexed(batch) if each.nested]
        return np.column_stack([super().own_columns(batch), *columns])

    def shared_weights(self, batch: Batch) -> SharedWeights:
        nested = [grouping.nested for grouping in self.groupings]
        first_rows = np.minimum(batch.starts[:-1], len(batch.y) - 1)
        return SharedWeights(np.eye(self.own_size), self._shared_keys(batch)[first_rows][:, nested])

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        for column, grouping in zip(self._columns, self.groupings, strict=True):
            deviation = math.hypot(summary.deviations.get(column, 0), grouping.variance**0.5)
            summary = summary.with_deviation(column, deviation)
        return summary

    def explain(self, batch: Batch) -> Parts:
        offsets = [grouping.offset(batch, indices) for grouping, indices in self._indexed(batch)]
        return Parts.of(np.zeros((1, batch.dim)), zip(self._columns, offsets, strict=True))

    def probe(self, batch: Batch) -> Floats:
        indexed = enumerate(self._indexed(batch))
        return total(
            _signs(batch, self, index) * grouping.deviations(batch, indices) for index, (grouping, indices) in indexed
        )

    def refit(self, system: SharedSystem) -> Refit:
        tasks, at, basis = system.tasks, system.parameters, system.basis
        information, by_mean, gradients, seen = tasks.sum(_level_information, at, self)
        variances = [
            _between_levels(grouping, gradient, weight, 0.0 if system.flat else 0.2 * system.scale)
            for grouping, gradient, weight in zip(self.groupings, gradients, seen, strict=True)
        ]
        counts = self.counts
        edges = np.cumsum([len(system.mean), *counts])[:-1]
        penalty = np.concatenate([system.precisions, np.repeat(1 / np.array(variances), counts)])
        current = np.concatenate([system.mean, *(grouping.effects for grouping in self.groupings)])
        inverse = np.linalg.pinv(basis.T @ information @ basis + np.diag(system.precisions), hermitian=True)
        posterior = 1 / (np.concatenate(seen) + penalty[edges[0] :])

        def product(vector: Floats) -> Floats:
            mean, *effects = np.split(vector, edges)
            on_mean, on_levels = tasks.sum(_product, at, self, basis @ mean, effects)
            return np.concatenate([on_mean @ basis, *on_levels]) + penalty * vector

        def precondition(vector: Floats) -> Floats:
            return np.concatenate([inverse @ vector[: edges[0]], posterior * vector[edges[0] :]])

        shape = (len(current), len(current))
        change, unfinished = scipy.sparse.linalg.cg(
            scipy.sparse.linalg.LinearOperator(shape, product, dtype=np.float64),
            np.concatenate([by_mean @ basis, *gradients]) - penalty * current,
            M=scipy.sparse.linalg.LinearOperator(shape, precondition, dtype=np.float64),
            rtol=1e-2,
            maxiter=_MOST_STEPS,
        )
        effects = np.split(current + change, edges)[1:]
        errors = np.split(posterior, edges[1:] - edges[0])
        groupings = tuple(
            replace(grouping, effects=effects[index], variances=errors[index], variance=variances[index])
            for index, grouping in enumerate(self.groupings)
        )
        failure = f"the groupings' effects were not settled after {_MOST_STEPS} steps" if unfinished else None
        return Refit(replace(self, groupings=groupings), change[: edges[0]], failure)

    def to_record(self) -> GroupsRecord:
        stored = [
            {name: np.asarray(value).tolist() for name, value in vars(grouping).items()} for grouping in self.groupings
        ]
        return GroupsRecord.model_validate({"groupings": stored})

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        groupings = []
        for record in GroupsRecord.model_validate(stored).groupings:
            arrays = np.array(record.keys, dtype=np.uint64), np.array(record.effects), np.array(record.variances)
            groupings.append(Grouping(*arrays, record.variance, record.nested, record.slope))
        return cls(tuple(groupings))


@dataclass(frozen=True)
class _Levels:
    token: uuid.UUID
    term: Groups = field(compare=False)


def _level_indices(batch: Batch, levels: _Levels) -> list[Ints]:
    """An unknown or missing level gets the index after the last."""
    pairs = zip(levels.term.groupings, levels.term.levels(batch).T, strict=True)
    return [indices_among(grouping.keys, keys) for grouping, keys in pairs]


def _levels(batch: Batch, kind: type[Groups]) -> tuple[list[list[Keys]], Ints]:
    """Each grouping's levels, and in how many tasks it has several."""
    groups = kind.levels_of(batch)
    differs = groups != np.repeat(groups[batch.starts[:-1]], batch.sizes, axis=0)
    return [[np.unique(keys) for keys in groups.T]], np.array(
        [np.count_nonzero(count_by_task(changed, batch.starts)) for changed in differs.T]
    )


def _signs(batch: Batch, term: Groups, grouping: int) -> Floats:
    """Random, but the same for a task's rows in one level."""
    assert batch.rows.task is not None
    draws = mix(term.levels(batch)[:, grouping] + mix(batch.rows.task + np.uint64(grouping)))
    return 1.0 - 2.0 * (draws >> np.uint64(63))


def _by_level(grouping: Grouping, indices: Ints, values: Floats) -> Floats:
    return np.bincount(indices, values, len(grouping.keys) + 1)[:-1].astype(np.float64, copy=False)


def _level_information(batch: Batch, at: Parameters, groups: Groups) -> tuple[Any, ...]:
    """The information and gradient of the mean weights. For each grouping, its levels' gradients and information."""
    mode = batch.latest(modes_at, at)
    covariance = mode.covariance
    by_eta = eta_gradient(batch, at, mode)
    owners = owners_of(batch.sizes)
    gradients, seen = [], []
    for index, (grouping, indices) in enumerate(groups._indexed(batch)):
        # Exact without states, and for nested levels. Otherwise the signs cancel other levels' rows on average.
        factors = np.ones(len(indices)) * grouping.factors(batch)
        signs = (_signs(batch, groups, index) * factors)[:, None]
        given_u = _by_level(grouping, indices, (signs * covariance.whiten_transposed(covariance.whiten(signs)))[:, 0])
        pair, pairs = pd.factorize(owners * (len(grouping.keys) + 1) + indices)
        summed = scipy.sparse.csr_array((factors, (pair, np.arange(len(pair))))) @ covariance.explained
        explained = _by_level(grouping, pairs % (len(grouping.keys) + 1), np.square(summed).sum(axis=1))
        gradients.append(_by_level(grouping, indices, by_eta * factors))
        seen.append(np.maximum(given_u - explained, 1e-6 * np.abs(given_u)))
    X = at.widened(batch).X
    return covariance.information(X), by_eta @ X, tuple(gradients), tuple(seen)


def _product(
    batch: Batch, at: Parameters, groups: Groups, mean: Floats, effects: list[Floats]
) -> tuple[Floats, tuple[Floats, ...]]:
    X = at.widened(batch).X
    indexed = groups._indexed(batch)
    eta = X @ mean + total(
        np.append(values, 0.0)[indices] * each.factors(batch)
        for values, (each, indices) in zip(effects, indexed, strict=True)
    )
    solved, _ = batch.latest(modes_at, at).covariance.solve(eta)
    return solved @ X, tuple(
        _by_level(grouping, indices, solved * grouping.factors(batch)) for grouping, indices in indexed
    )


def _between_levels(grouping: Grouping, gradient: Floats, information: Floats, guess: float) -> float:
    """τ² by MacKay's fixed point, from what each level's rows say of it with all else held.

    One pseudo-observation of the guessed size keeps it off zero.
    """
    natural = gradient + information * grouping.effects
    variance, pseudo_count = grouping.variance, 1 if guess > 0 else 0
    for _ in range(50):
        posterior = 1 / (information + 1 / variance)
        determined = information @ posterior + pseudo_count
        variance = max(
            float((np.square(natural * posterior).sum() + guess**2) / max(determined, 1e-12)), 1e-12 * grouping.variance
        )
    return variance
