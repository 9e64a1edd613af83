"""What each known task's other columns usually hold, for the periods in which the user does not say."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, count_by_task, starts_of, sum_by_task
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.table import Column, Table


@dataclass(frozen=True)
class Profile:
    """Of one raw column, with an entry for each task."""

    latest: Column
    # Rows with a value, and how often the value changed. For numbers, their mean and summed squared deviations.
    tallies: Floats

    @staticmethod
    def blank(kind: ColumnKind, tasks: int) -> "Profile":
        return Profile(Column.blank(kind, tasks), np.zeros((tasks, 4)))

    @staticmethod
    def concatenate(parts: Sequence["Profile"]) -> "Profile":
        return Profile(Column.concatenate([part.latest for part in parts]), np.vstack([part.tallies for part in parts]))

    def take(self, tasks: Ints) -> "Profile":
        return Profile(self.latest.take(tasks), self.tallies[tasks])

    @property
    def varies(self) -> bool:
        return bool(self.tallies[:, 1].any())

    @property
    def usual(self) -> Column:
        """A number's mean. Of anything else, the value of a task that has had only one."""
        count, changes, mean, _ = self.tallies.T
        kind, values = self.latest.kind, self.latest.values
        otherwise = np.where(count > 0, mean, np.nan) if kind == "number" else Column.blank(kind, len(count)).values
        return Column(kind, np.where(changes > 0, otherwise, values), self.latest.labels)

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.tallies[:, 3] / np.maximum(self.tallies[:, 0] - 1, 1))

    def updated(self, table: Table, name: str) -> "Profile":
        """After these rows of the same tasks."""
        column, tasks = table.columns[name], len(table)
        sizes, missing = table.sizes, column.missing
        if missing.any():
            sizes, column = count_by_task(~missing, table.starts), column.take(~missing)
        starts, joined = starts_of(sizes), Column.concatenate([self.latest, column])
        values, shown = joined.values[tasks:], np.flatnonzero(sizes)
        # A task's first row is compared with its latest one from before.
        changed = values != joined.values[tasks - 1 : -1]
        changed[starts[shown]] = (values[starts[shown]] != joined.values[shown]) & ~self.latest.missing[shown]
        count, changes, mean, squares = self.tallies.T
        total = np.maximum(count + sizes, 1)
        if column.kind == "number":
            shift = sum_by_task(values - np.repeat(mean, sizes), starts) / total
            mean = mean + shift
            squares = squares + sum_by_task(np.square(values - np.repeat(mean, sizes)), starts) + count * shift**2
        latest = joined.take(np.where(sizes > 0, tasks + starts[1:] - 1, np.arange(tasks))).compact()
        return Profile(
            latest, np.column_stack([count + sizes, changes + count_by_task(changed, starts), mean, squares])
        )


def as_arrays(profiles: Mapping[str, Profile]) -> dict[str, np.ndarray]:
    """Named by position, since a column's name may be any text."""
    described = [[name, profile.latest.kind, profile.latest.labels.tolist()] for name, profile in profiles.items()]
    arrays = {"profiles.labels": np.frombuffer(json.dumps(described).encode(), dtype=np.uint8)}
    for index, profile in enumerate(profiles.values()):
        arrays |= {f"profiles.{index}.latest": profile.latest.values, f"profiles.{index}.tallies": profile.tallies}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Profile]:
    described = json.loads(arrays["profiles.labels"].tobytes())
    return {
        name: Profile(
            Column(kind, arrays[f"profiles.{index}.latest"], np.array(labels, dtype=object)),
            arrays[f"profiles.{index}.tallies"],
        )
        for index, (name, kind, labels) in enumerate(described)
    }
