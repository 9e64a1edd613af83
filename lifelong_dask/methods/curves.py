"""Smooth features, which let all tasks share one trend that is not a plane."""

import itertools
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import Design

# In standard deviations. Bumps fade outside the training range, where the straight line takes over.
_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])
# What each bump averages over a normal column.
_LEVELS = np.exp(-(_KNOTS**2) / 4) / np.sqrt(2)
# The number of pairs grows with the square of this.
_MOST_PAIRED = 12


@dataclass(frozen=True)
class Curves:
    """Four bumps for each continuous column, and if the columns are few, a bounded product for each pair."""

    columns: tuple[int, ...] = ()
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    # Places in `columns`.
    bent: tuple[int, ...] = ()
    paired: tuple[int, ...] = ()

    @staticmethod
    def of(design: Design) -> "Curves":
        few = 1 < (design.spreads > 0).sum() <= _MOST_PAIRED
        columns = np.flatnonzero((design.continuous | few) & (design.spreads > 0))
        bent, paired = np.flatnonzero(design.continuous[columns]), np.arange(len(columns) * few)
        parts = (columns, design.means[columns], design.spreads[columns], bent, paired)
        return Curves(*(tuple(part.tolist()) for part in parts))

    @property
    def bumps(self) -> int:
        return len(self.bent) * len(_KNOTS)

    @property
    def size(self) -> int:
        return self.bumps + len(self.paired) * (len(self.paired) - 1) // 2

    def features(self, X: Floats) -> Floats:
        standard = (X[:, list(self.columns)] - self.centres) / self.spreads
        bumps = np.exp(-np.square(standard[:, list(self.bent), None] - _KNOTS) / 2) - _LEVELS
        bounded = 2 * np.tanh(standard / 2)
        products = [bounded[:, first] * bounded[:, second] for first, second in itertools.combinations(self.paired, 2)]
        return np.column_stack([bumps.reshape(len(X), self.bumps), *products])

    def widen(self, block: Block) -> Block:
        """The block with these features as further columns."""
        return block.cached(_widened, self) if self.columns else block


def _widened(block: Block, curves: Curves) -> Block:
    return Block.of(np.hstack([block.X, curves.features(block.X)]), block.y, block.sizes)
