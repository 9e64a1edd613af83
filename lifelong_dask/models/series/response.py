"""The target in the user's units, and the way back to a prediction."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.series import ResponseRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction, bounded_exp
from lifelong_dask.data.families.positive import small_amount
from lifelong_dask.data.sources import Design

# A quantile of an amount is at most e to this power times its median. Otherwise one outlier could decide every mean.
WIDEST_LOG = 4.0


class Response(ResponseRecord):
    @staticmethod
    def of(batch: Batch, design: Design) -> "Response":
        plain = Response(origin=design.target_origin, unit=design.target_unit)
        y = plain.target(batch)
        if y.min() < 0 or not y.any():
            return plain
        small = small_amount(y)
        shift, least = (0.0, small / 2) if y.min() > 0 else (max(small, np.median(y[y > 0]) / 1e4), 0.0)
        return plain.model_copy(update={"shift": shift, "least": least})

    @property
    def is_amount(self) -> bool:
        return self.shift is not None

    def target(self, batch: Batch) -> Floats:
        y = batch.y * self.unit + self.origin
        # Encoding and decoding can leave a zero a little off.
        return np.where(np.abs(y) < 1e-12 * abs(self.origin), 0.0, y)

    def logarithm(self, y: Floats) -> Floats:
        return np.log(np.maximum(y, self.least) + (self.shift or 0.0))

    def from_logarithm(self, logarithms: Floats) -> Floats:
        return bounded_exp(logarithms) - (self.shift or 0.0)

    def prediction(self, mean: Floats, quantiles: Floats) -> Prediction:
        """From the user's units."""
        if self.is_amount:
            mean, quantiles = np.maximum(mean, 0.0), np.maximum(quantiles, 0.0)
        encoded = (mean - self.origin) / self.unit
        return Prediction(encoded, encoded, quantiles=(quantiles - self.origin) / self.unit)
