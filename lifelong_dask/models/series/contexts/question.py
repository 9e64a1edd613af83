"""Contexts, and the rows that are asked of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 60_000, 4_000


class Question(NamedTuple):
    # Of shape (origins, ages), and the known covariates, (origins, ages, covariates).
    y: Floats
    x: Floats
    # For each row, in rising order of its origin: that, the periods ahead, and the covariates.
    owners: Ints
    ahead: Ints
    x_ahead: Floats

    @property
    def starts(self) -> Ints:
        return np.searchsorted(self.owners, np.arange(len(self.y) + 1))

    def parts(self) -> Iterator["Question"]:
        """Small enough for the processor's cache, and without the columns that are empty."""
        starts, first = self.starts, 0
        while first < len(self.y):
            fitting = int(np.searchsorted(starts, starts[first] + _ROWS_AT_ONCE))
            last = max(min(first + _CELLS_AT_ONCE // self.y.shape[1], fitting, len(self.y)), first + 1)
            rows, width = slice(starts[first], starts[last]), max(int(spans_of(self.y[first:last]).max()), 8)
            if rows.stop > rows.start:
                contexts = self.y[first:last, :width], self.x[first:last, :width]
                yield Question(*contexts, self.owners[rows] - first, self.ahead[rows], self.x_ahead[rows])
            first = last


def spans_of(y: Floats) -> Ints:
    """The periods from each context's oldest value on."""
    seen = ~np.isnan(y)
    return np.asarray((y.shape[1] - seen[:, ::-1].argmax(axis=1)) * seen.any(axis=1))
