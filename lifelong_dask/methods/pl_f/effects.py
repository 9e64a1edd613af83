"""Parts of the linear predictor η that all tasks share, beside the mean of their weights."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.numerics.arrays import Floats


class SharedEffect(ABC):
    """PL-F learns an effect either as further columns, whose weights are the same for all tasks, or as an offset."""

    def columns(self, batch: Batch) -> Floats:
        """Of shape (rows, size)."""
        return np.empty((len(batch.y), 0))

    @property
    def penalty_groups(self) -> tuple[tuple[int, float], ...]:
        """For each run of its columns that shares a hyperprior: their number, and a guess at their joint size."""
        return ()

    @abstractmethod
    def offset(self, batch: Batch) -> Floats:
        """What it adds to each row's η."""

    @abstractmethod
    def refit(self, weights: Floats) -> Self:
        """The effect with these weights on its columns."""
