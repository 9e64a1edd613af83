"""The encoded columns times a task's weights, which are N(mean, root rootᵀ). `problem` learns both."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.prior import Matrix, Vector
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.terms.base import SharedWeights, Term


class RandomEffectsRecord(Record):
    mean: Vector
    root: Matrix
    mean_errors: Vector | None = None
    mean_share: Matrix | None = None


@dataclass(frozen=True, eq=False)
class RandomEffects(Term):
    mean: Floats
    # A row of zeros is a column whose weight does not vary between tasks.
    root: Floats
    mean_errors: Floats | None = None
    # The root includes the uncertainty about the mean. Of the covariance, that is (root @ this)(root @ this)ᵀ.
    mean_share: Floats | None = None

    form = "weights"

    def offset(self, batch: Batch) -> Floats:
        return batch.X @ self.mean

    @property
    def own_size(self) -> int:
        return self.root.shape[1]

    def own_columns(self, batch: Batch) -> Floats:
        return batch.X @ self.root

    def shared_weights(self, batch: Batch) -> SharedWeights:
        if self.mean_share is None:
            return super().shared_weights(batch)
        return SharedWeights(self.mean_share, np.zeros((len(batch), self.mean_share.shape[1]), dtype=np.uint64))

    def explain(self, batch: Batch) -> Parts:
        return Parts(batch.X * self.mean, {})

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        return summary._replace(mean=self.mean, root=self.root, mean_errors=self.mean_errors)

    def to_record(self) -> RandomEffectsRecord:
        return RandomEffectsRecord(**{name: array.tolist() for name, array in vars(self).items() if array is not None})

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        record = RandomEffectsRecord.model_validate(stored)
        return cls(**{name: np.array(values) for name, values in record if values is not None})
