"""Everything that decides the result of a repeat."""

from functools import cached_property

import numpy as np

from lifelong_dask.core.records.run import Contrast, PlanRecord
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.table import Table
from lifelong_dask.models.base import Settings
from lifelong_dask.models.registry import Chain, Method
from lifelong_dask.train.validation.splits import positions

BASELINE = "ridge"


def draw_contrast(contrast: Contrast, pool: Table, *purpose: object) -> Table:
    """Tasks of one class against each of the others. No row is in two tasks."""
    order = np.argsort(positions(pool, *purpose, "contrast") + np.repeat(pool.starts[:-1], pool.sizes))
    is_anchor = pool.tasks == contrast.anchor
    firsts = pool.starts[:-1]
    anchors = firsts[is_anchor] + np.arange((len(pool) - 1) * contrast.rows).reshape(-1, contrast.rows)
    rows = order[np.hstack([anchors, firsts[~is_anchor, None] + np.arange(contrast.rows)]).ravel()]
    columns = {name: column.take(rows) for name, column in pool.columns.items()}
    return Table(pool.tasks[~is_anchor], np.full(len(pool) - 1, 2 * contrast.rows), columns, pool.sources[rows])


class Plan(PlanRecord):
    recipe: Recipe

    @property
    def labels(self) -> tuple[str, ...]:
        """The methods that were asked for, and the baseline, which the report needs in any case."""
        return self.methods if BASELINE in self.methods else (*self.methods, BASELINE)

    @cached_property
    def chains(self) -> dict[str, list[Chain]]:
        return {label: Method.parse(label).chains(self.dim, self.validation == "paper") for label in self.labels}

    def candidates(self, label: str) -> list[Settings]:
        return [settings for chain in self.chains[label] for settings in chain]

    @property
    def slices(self) -> list[tuple[str, int]]:
        """The parts of the grid that can be validated apart: a method, and one of its chains."""
        tuned = [label for label in self.labels if len(self.candidates(label)) > 1]
        return [(label, chain) for label in tuned for chain in range(len(self.chains[label]))]
