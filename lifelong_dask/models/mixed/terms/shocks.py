"""Shocks that move all tasks at one time and are gone by the next, as weather or a campaign does.

Each time is a level of a grouping. At a time to come the shock is unknown, but the same in all tasks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lifelong_dask.core.numerics.arrays import Keys
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.data.table import Column
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.terms.groups import Groups


@dataclass(frozen=True, eq=False)
class Shocks(Groups):
    form = "shocks"

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return settings.shocks and design.period is not None

    @staticmethod
    def levels_of(batch: Batch) -> Keys:
        assert batch.rows.time is not None
        return Column("number", batch.rows.time).level_keys()[:, None]

    @staticmethod
    def slopes_in(design: Design) -> tuple[tuple[int, int], ...]:
        return ()

    def explain(self, batch: Batch) -> Parts:
        return Parts(np.zeros((1, batch.dim)), {"common shock": self.offset(batch)})

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        return summary.with_deviation("common shocks", self.groupings[0].variance ** 0.5)
