"""Smooth features of numeric columns, which let all tasks share one curved trend."""

from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import Design

# In standard deviations. Bumps fade outside the training range, where the straight line takes over.
_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])
# What each bump averages over a normal column.
_LEVELS = np.exp(-(_KNOTS**2) / 4) / np.sqrt(2)


@dataclass(frozen=True)
class Curves:
    columns: tuple[int, ...] = ()
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()

    @staticmethod
    def of(design: Design) -> "Curves":
        columns = np.flatnonzero(design.continuous & (design.spreads > 0))
        return Curves(*(tuple(part.tolist()) for part in (columns, design.means[columns], design.spreads[columns])))

    @property
    def size(self) -> int:
        return len(self.columns) * len(_KNOTS)

    def bumps(self, X: Floats) -> Floats:
        standard = (X[:, list(self.columns)] - self.centres) / self.spreads
        return (np.exp(-np.square(standard[:, :, None] - _KNOTS) / 2) - _LEVELS).reshape(len(X), self.size)

    def widen(self, block: Block) -> Block:
        """The block with the bumps as further columns."""
        return block.cached(_widened, self) if self.columns else block


def _widened(block: Block, curves: Curves) -> Block:
    return Block.of(np.hstack([block.X, curves.bumps(block.X)]), block.y, block.sizes)
