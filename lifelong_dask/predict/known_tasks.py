"""The tasks that a model has seen rows of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Ints, Texts, indices_within, owners_of
from lifelong_dask.core.records.base import ColumnKind
from lifelong_dask.data.encoding.spelling import plain_id
from lifelong_dask.data.panel.lives import Lives
from lifelong_dask.data.table import Table
from lifelong_dask.data.task_names import find_ids
from lifelong_dask.models.base import Prior
from lifelong_dask.models.states import States
from lifelong_dask.predict.covariates import Profile

# Bounds the cost of a note.
_MOST_COMPARED = 20_000
_RECENT_ROWS = 36


@dataclass(frozen=True)
class KnownTasks:
    ids: pd.Index
    states: States
    # With a time: by the name of each other column that a query needs.
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    # If the model keeps them for its pages: the last rows' times and targets, of shape (tasks, rows, 2), NaN-padded.
    recent: Floats | None = None
    # With a time.
    lives: Lives | None = None

    @staticmethod
    def none(prior: Prior) -> "KnownTasks":
        return KnownTasks(pd.Index([], dtype=object), prior.start(0))

    @staticmethod
    def concatenate(parts: Sequence["KnownTasks"]) -> "KnownTasks":
        """Of parts with no task in common."""
        ids = pd.Index(np.concatenate([part.ids for part in parts]), dtype=object)
        profiles = {name: Profile.concatenate([part.profiles[name] for part in parts]) for name in parts[0].profiles}
        kept = [part.recent for part in parts if part.recent is not None]
        states = type(parts[0].states).concatenate([part.states for part in parts])
        lives = [part.lives for part in parts if part.lives is not None]
        recent = np.concatenate(kept) if len(kept) == len(parts) else None
        return KnownTasks(ids, states, profiles, recent, Lives.concatenate(lives) if len(lives) == len(parts) else None)

    def take(self, indices: Ints) -> "KnownTasks":
        profiles = {name: profile.take(indices) for name, profile in self.profiles.items()}
        recent, lives = None if self.recent is None else self.recent[indices], self.lives and self.lives.take(indices)
        return KnownTasks(self.ids[indices], self.states.take(indices), profiles, recent, lives)

    def __len__(self) -> int:
        return len(self.ids)

    def indices(self, tasks: Texts) -> Ints:
        return find_ids(self.ids, tasks)

    def notes_on_new(self, tasks: Texts) -> Iterator[str]:
        """On new ids that are likelier to be known ones, misspelled."""
        new = tasks[self.indices(tasks) < 0][:_MOST_COMPARED] if 0 < len(self) <= _MOST_COMPARED else tasks[:0]
        known = {plain_id(task): task for task in self.ids} if len(new) else {}
        if alike := [task for task in new if plain_id(task) in known]:
            yield f"Task {alike[0]!r} is taken as new, though it looks like the known {known[plain_id(alike[0])]!r}."

    def states_of(self, tasks: Texts, prior: Prior) -> States:
        """A task that is not known starts from the prior."""
        indices = self.indices(tasks)
        found = indices >= 0
        if found.all() or not found.any():
            return self.states.take(indices) if found.all() else prior.start(len(tasks))
        states = type(self.states).concatenate([prior.start(1), self.states.take(indices[found])])
        return states.take(np.where(found, np.cumsum(found), 0))

    def latest_of(self, tasks: Texts) -> Floats:
        return np.append(self.states.latest, -np.inf)[self.indices(tasks)]

    def lives_of(self, tasks: Texts) -> Lives:
        if self.lives is None:
            return Lives.blank(len(tasks))
        indices = self.indices(tasks)
        found = indices >= 0
        return Lives.concatenate([Lives.blank(1), self.lives.take(indices[found])]).take(
            np.where(found, np.cumsum(found), 0)
        )

    def profile_of(self, tasks: Texts, name: str, kind: ColumnKind) -> Profile:
        if name not in self.profiles:
            return Profile.blank(kind, len(tasks))
        indices = self.indices(tasks)
        found = indices >= 0
        profile = Profile.concatenate([Profile.blank(kind, 1), self.profiles[name].take(indices[found])])
        return profile.take(np.where(found, np.cumsum(found), 0))

    def _recent(self, table: Table, rows: Floats) -> Floats:
        recent, indices = np.full((len(table), 2 * _RECENT_ROWS, 2), np.nan), self.indices(table.tasks)
        age = np.repeat(table.sizes, table.sizes) - 1 - indices_within(table.sizes)
        recent[owners_of(table.sizes)[age < _RECENT_ROWS], age[age < _RECENT_ROWS]] = rows[age < _RECENT_ROWS]
        if self.recent is not None:
            (known,) = np.nonzero(indices >= 0)
            older = np.minimum(table.sizes[known, None], _RECENT_ROWS) + np.arange(_RECENT_ROWS)
            recent[known[:, None], older] = self.recent[indices[known]]
        return recent[:, :_RECENT_ROWS].copy()

    def updated(
        self,
        table: Table,
        states: States,
        profiled: Mapping[str, ColumnKind],
        rows: Floats | None = None,
        lives: Lives | None = None,
    ) -> "KnownTasks":
        """With the table's tasks in these states. Tasks that were saved without profiles get none.

        `rows` has each row's time and target, if the last ones are to be kept.
        """
        tasks = table.tasks
        names = [name for name in profiled if name in self.profiles or not len(self)]
        profiles = {name: self.profile_of(tasks, name, profiled[name]).updated(table, name) for name in names}
        new = KnownTasks(
            pd.Index(tasks, dtype=object), states, profiles, None if rows is None else self._recent(table, rows), lives
        )
        if not len(self):
            return new
        return KnownTasks.concatenate([self.take(np.setdiff1d(np.arange(len(self)), self.indices(tasks))), new])
