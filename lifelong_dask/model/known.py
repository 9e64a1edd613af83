"""The tasks that a model has seen rows of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lifelong_dask.methods.base import Prior, States
from lifelong_dask.numerics.arrays import Ints, Texts


@dataclass(frozen=True)
class KnownTasks:
    ids: pd.Index
    states: States

    @staticmethod
    def none(prior: Prior) -> "KnownTasks":
        return KnownTasks(pd.Index([], dtype=object), prior.start(0))

    def __len__(self) -> int:
        return len(self.ids)

    def places(self, tasks: Texts) -> Ints:
        """Where each task is among the known ones, or −1."""
        return self.ids.get_indexer(pd.Index(tasks, dtype=object)).astype(np.int64)

    def states_of(self, tasks: Texts, prior: Prior) -> States:
        """A task that is not known starts from the prior."""
        places = self.places(tasks)
        found = places >= 0
        if found.all() or not found.any():
            return self.states.take(places) if found.all() else prior.start(len(tasks))
        states = type(self.states).concatenate([prior.start(1), self.states.take(places[found])])
        return states.take(np.where(found, np.cumsum(found), 0))

    def updated(self, tasks: Texts, states: States) -> "KnownTasks":
        if not len(self):
            return KnownTasks(pd.Index(tasks, dtype=object), states)
        kept = np.setdiff1d(np.arange(len(self)), self.places(tasks))
        ids = self.ids[kept].append(pd.Index(tasks, dtype=object))
        return KnownTasks(ids, type(states).concatenate([self.states.take(kept), states]))
