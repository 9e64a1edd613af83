"""Random draws that depend on a seed, a purpose and a key alone, and so not on how the rows are sharded."""

from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Keys
from lifelong_dask.core.numerics.hashing import draw, mix


class Draws(NamedTuple):
    number: int
    seed: int

    def uniform(self, keys: Keys, *purpose: object) -> Floats:
        """Of shape (keys, number), strictly between 0 and 1. Equal keys get equal draws."""
        bits = mix(draw(keys, self.seed, *purpose)[:, None] + mix(np.arange(1, self.number + 1, dtype=np.uint64)))
        return ((bits >> np.uint64(12)) + 0.5) / 2**52

    def normal(self, keys: Keys, *purpose: object) -> Floats:
        distinct, indices = np.unique(keys, return_inverse=True)
        return scipy.special.ndtri(self.uniform(distinct, *purpose))[indices]

    def normals(self, keys: Keys, size: int, *purpose: object) -> Floats:
        """Of shape (keys, size, number)."""
        drawn = np.empty((len(keys), size, self.number))
        for entry in range(size):
            drawn[:, entry] = self.normal(keys, entry, *purpose)
        return drawn


def symmetric_root(covariances: Floats) -> Floats:
    """Of matrices along the last two axes, which may be singular."""
    sizes, directions = np.linalg.eigh(covariances)
    return (directions * np.sqrt(np.maximum(sizes, 0.0))[..., None, :]) @ directions.swapaxes(-1, -2)
