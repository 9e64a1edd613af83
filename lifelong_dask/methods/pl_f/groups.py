"""Further groupings, nested or crossed: each level of a grouping adds an effect from N(0, τ²) to η.

With the tasks integrated out, the effects and the mean weights solve one linear system. Its product with a vector is a
sum over tasks, so conjugate gradients solve it for any number of levels (Ghosh, Hastie and Owen 2022). The effects'
posterior is taken as independent between levels.
"""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import TaskSource, total
from lifelong_dask.methods.base import Parts
from lifelong_dask.methods.pl_f.effects import LevelEffect, Parameters, SharedSystem, eta_gradient, modes_at, widened
from lifelong_dask.numerics.arrays import Floats, Ints, Keys, count_by_task, owners_of
from lifelong_dask.numerics.hashing import mix
from lifelong_dask.records.prior import GroupsRecord


@dataclass(frozen=True, eq=False)
class Grouping:
    keys: Keys  # sorted
    effects: Floats
    variances: Floats
    # τ², which is also the variance of a level that training never saw.
    variance: float
    # Whether each task lies within one level.
    nested: bool

    def places(self, keys: Keys) -> Ints:
        """An unknown or missing level gets the place after the last."""
        places = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, np.uint64(0))[places] == keys, places, len(self.keys))

    def effects_at(self, places: Ints) -> Floats:
        return np.append(self.effects, 0.0)[places]

    def variances_at(self, places: Ints) -> Floats:
        return np.append(self.variances, self.variance)[places]


@dataclass(frozen=True, eq=False)
class Groups(LevelEffect):
    groupings: tuple[Grouping, ...]
    # Names the sets of levels, which no refit changes.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @staticmethod
    def unfitted(tasks: TaskSource, scale: float) -> "Groups":
        found, mixed = tasks.sum(_levels)
        groupings = []
        for place in range(tasks.design.groupings):
            keys = np.setdiff1d(np.concatenate([own[place] for own in found]), np.zeros(1, dtype=np.uint64))
            nested = bool(mixed[place] <= 0.05 * tasks.census.tasks)
            groupings.append(Grouping(keys, np.zeros(len(keys)), np.zeros(len(keys)), (0.3 * scale) ** 2, nested))
        return Groups(tuple(groupings))

    def _placed(self, batch: Batch) -> list[tuple[Grouping, Ints]]:
        places = batch.latest(_places, _Levels(self.token, self.groupings))
        return list(zip(self.groupings, places, strict=True))

    def offset(self, batch: Batch) -> Floats:
        return total(own.effects_at(places) for own, places in self._placed(batch))

    def variance(self, batch: Batch) -> Floats | float:
        return sum((own.variances_at(places) for own, places in self._placed(batch) if not own.nested), start=0.0)

    def task_columns(self, batch: Batch) -> Floats:
        columns = [np.sqrt(own.variances_at(places)) for own, places in self._placed(batch) if own.nested]
        return np.column_stack([super().task_columns(batch), *columns])

    @property
    def task_column_count(self) -> int:
        return sum(own.nested for own in self.groupings)

    def explain(self, batch: Batch) -> Parts:
        effects = [own.effects_at(places) for own, places in self._placed(batch)]
        return Parts(np.zeros((1, batch.dim)), dict(enumerate(effects)))

    def probe(self, batch: Batch) -> Floats:
        placed = enumerate(self._placed(batch))
        return total(_signs(batch, index) * np.sqrt(own.variances_at(places)) for index, (own, places) in placed)

    def refit(self, system: SharedSystem) -> tuple[Self, Floats]:
        tasks, at, basis = system.tasks, system.parameters, system.basis
        information, by_mean, gradients, seen = tasks.sum(_level_information, at, self)
        variances = [
            _between_levels(own, gradient, weight, 0.0 if system.flat else 0.2 * system.scale)
            for own, gradient, weight in zip(self.groupings, gradients, seen, strict=True)
        ]
        counts = [len(own.keys) for own in self.groupings]
        edges = np.cumsum([len(system.mean), *counts])[:-1]
        penalty = np.concatenate([system.precisions, np.repeat(1 / np.array(variances), counts)])
        current = np.concatenate([system.mean, *(own.effects for own in self.groupings)])
        inverse = np.linalg.pinv(basis.T @ information @ basis + np.diag(system.precisions), hermitian=True)
        posterior = 1 / (np.concatenate(seen) + penalty[edges[0] :])

        def product(vector: Floats) -> Floats:
            mean, *effects = np.split(vector, edges)
            on_mean, on_levels = tasks.sum(_product, at, self, basis @ mean, effects)
            return np.concatenate([on_mean @ basis, *on_levels]) + penalty * vector

        def precondition(vector: Floats) -> Floats:
            return np.concatenate([inverse @ vector[: edges[0]], posterior * vector[edges[0] :]])

        shape = (len(current), len(current))
        change, _ = scipy.sparse.linalg.cg(
            scipy.sparse.linalg.LinearOperator(shape, product, dtype=np.float64),
            np.concatenate([by_mean @ basis, *gradients]) - penalty * current,
            M=scipy.sparse.linalg.LinearOperator(shape, precondition, dtype=np.float64),
            rtol=1e-2,
            maxiter=40,
        )
        effects = np.split(current + change, edges)[1:]
        errors = np.split(posterior, edges[1:] - edges[0])
        groupings = tuple(
            replace(own, effects=effects[index], variances=errors[index], variance=variances[index])
            for index, own in enumerate(self.groupings)
        )
        return replace(self, groupings=groupings), change[: edges[0]]

    def to_record(self) -> GroupsRecord:
        stored = [{name: np.asarray(value).tolist() for name, value in vars(own).items()} for own in self.groupings]
        return GroupsRecord.model_validate({"groupings": stored})

    @staticmethod
    def from_record(record: GroupsRecord) -> "Groups":
        return Groups(
            tuple(
                Grouping(
                    np.array(own.keys, dtype=np.uint64),
                    np.array(own.effects),
                    np.array(own.variances),
                    own.variance,
                    own.nested,
                )
                for own in record.groupings
            )
        )


@dataclass(frozen=True)
class _Levels:
    token: uuid.UUID
    groupings: tuple[Grouping, ...] = field(compare=False)


def _places(batch: Batch, levels: _Levels) -> list[Ints]:
    assert batch.rows.groups is not None
    return [own.places(keys) for own, keys in zip(levels.groupings, batch.rows.groups.T, strict=True)]


def _levels(batch: Batch) -> tuple[list[list[Keys]], Ints]:
    """Each grouping's levels, and in how many tasks it has several."""
    groups = batch.rows.groups
    assert groups is not None
    differs = groups != np.repeat(groups[batch.starts[:-1]], batch.sizes, axis=0)
    return [[np.unique(keys) for keys in groups.T]], np.array(
        [np.count_nonzero(count_by_task(own, batch.starts)) for own in differs.T]
    )


def _signs(batch: Batch, grouping: int) -> Floats:
    """Random, but the same for a task's rows in one level."""
    assert batch.rows.groups is not None and batch.rows.task is not None
    draws = mix(batch.rows.groups[:, grouping] + mix(batch.rows.task + np.uint64(grouping)))
    return 1.0 - 2.0 * (draws >> np.uint64(63))


def _by_level(own: Grouping, places: Ints, values: Floats) -> Floats:
    return np.bincount(places, values, len(own.keys) + 1)[:-1].astype(np.float64, copy=False)


def _level_information(batch: Batch, at: Parameters, groups: Groups) -> tuple[Any, ...]:
    """The information and gradient of the mean weights. For each grouping, its levels' gradients and information."""
    mode = batch.latest(modes_at, at)
    covariance = mode.covariance
    by_eta = eta_gradient(batch, at, mode)
    owners = owners_of(batch.sizes)
    gradients, seen = [], []
    for index, (own, places) in enumerate(groups._placed(batch)):
        # Exact without drift, and for nested levels. Otherwise the signs cancel other levels' rows on average.
        signs = _signs(batch, index)[:, None]
        given_u = _by_level(own, places, (signs * covariance.whiten_transposed(covariance.whiten(signs)))[:, 0])
        pair, pairs = pd.factorize(owners * (len(own.keys) + 1) + places)
        summed = scipy.sparse.csr_array((np.ones(len(pair)), (pair, np.arange(len(pair))))) @ covariance.explained
        explained = _by_level(own, pairs % (len(own.keys) + 1), np.square(summed).sum(axis=1))
        gradients.append(_by_level(own, places, by_eta))
        seen.append(np.maximum(given_u - explained, 1e-6 * np.abs(given_u)))
    X = widened(batch, at.column_effects).X
    return covariance.information(X), by_eta @ X, tuple(gradients), tuple(seen)


def _product(
    batch: Batch, at: Parameters, groups: Groups, mean: Floats, effects: list[Floats]
) -> tuple[Floats, tuple[Floats, ...]]:
    X = widened(batch, at.column_effects).X
    placed = groups._placed(batch)
    eta = X @ mean + total(np.append(values, 0.0)[places] for values, (_, places) in zip(effects, placed, strict=True))
    solved, _ = batch.latest(modes_at, at).covariance.solve(eta)
    return solved @ X, tuple(_by_level(own, places, solved) for own, places in placed)


def _between_levels(own: Grouping, gradient: Floats, information: Floats, guess: float) -> float:
    """τ² by MacKay's fixed point, from what each level's rows say of it with all else held.

    One made-up level of the guessed size keeps it off zero.
    """
    natural = gradient + information * own.effects
    variance = own.variance
    for _ in range(50):
        posterior = 1 / (information + 1 / variance)
        determined = information @ posterior + (guess > 0)
        variance = max(
            float((np.square(natural * posterior).sum() + guess**2) / max(determined, 1e-12)), 1e-12 * own.variance
        )
    return variance
