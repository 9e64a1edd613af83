"""What the priors have in common that predict a distribution without a linear predictor."""

from typing import TypeVar

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.base import Prior, PriorSummary
from lifelong_dask.models.states import States

_States = TypeVar("_States", bound=States)


class QuantilePrior(Prior[_States]):
    """It has no coefficients, and its score is its mean."""

    @property
    def has_uncertainty(self) -> bool:
        return True

    def scores(self, states: _States, query: Batch) -> Floats:
        return self.predict(states, query).score

    def summary(self) -> PriorSummary:
        return PriorSummary()
