"""How a task's hidden state moves in time: its own drift, and the error of the common drift's forecast.

Beyond the last training time all tasks share that error. Each task estimates it for itself, from its own later rows,
so that a task's predictions never depend on which other tasks have been observed.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.methods.pl_f.common_drift import CommonDrift
from lifelong_dask.methods.pl_f.drift import Drift
from lifelong_dask.numerics.arrays import Floats


class Dynamics(NamedTuple):
    own: Drift | None
    common: CommonDrift | None

    @property
    def size(self) -> int:
        return 2 * (self.own is not None) + 2 * (self.common is not None)

    def initial(self) -> Floats:
        """The state's covariance before a task has shown a row."""
        pairs = [self.own.covariance] if self.own else []
        pairs += [self.common.error_covariance] if self.common else []
        return self._joined([pair[None] for pair in pairs], 1)[0]

    def between(self, since: Floats, until: Floats) -> tuple[Floats, Floats]:
        """T and Q of shape (n, k, k), from each time to the other. `since` is −∞ for a task without rows."""
        own_gaps = np.where(np.isfinite(since), until - since, 0.0)
        gaps = [(self.own, own_gaps)] if self.own else []
        if self.common:
            last = self.common.knots[-1]
            gaps.append((self.common.process, np.maximum(until - np.maximum(since, last), 0.0)))
        moves = []
        for process, own in gaps:
            places, distinct = pd.factorize(own)
            moves.append([matrices[places] for matrices in process.discretised(distinct)])
        return self._joined([T for T, _ in moves], len(until)), self._joined([Q for _, Q in moves], len(until))

    def _joined(self, pairs: list[Floats], count: int) -> Floats:
        matrices = np.zeros((count, self.size, self.size))
        for first, own in zip(range(0, self.size, 2), pairs, strict=True):
            matrices[:, first : first + 2, first : first + 2] = own
        return matrices
