"""The logarithm of a row's exposure, which makes the expected target proportional to it. Nothing is learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.base import Record
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.base import Parts
from lifelong_dask.models.mixed.terms.base import Term


@dataclass(frozen=True)
class Exposure(Term):
    form = "exposure"

    def offset(self, batch: Batch) -> Floats | float:
        return 0.0 if batch.rows.offset is None else batch.rows.offset

    def explain(self, batch: Batch) -> Parts:
        offset = batch.rows.offset
        return Parts(np.zeros((1, batch.dim)), {} if offset is None else {"exposure": offset})

    def to_record(self) -> Record:
        return Record()

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        return cls()
