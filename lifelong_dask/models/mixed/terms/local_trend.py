"""A task's damped local trend: a level and a slope that move through time, independently in each task."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import PriorSummary
from lifelong_dask.models.mixed.blocks import StateBlock
from lifelong_dask.models.mixed.parameters import Parameters, modes_at
from lifelong_dask.models.mixed.terms.base import FitSoFar, Term
from lifelong_dask.models.mixed.trend_process import DampedTrend, TrendRecord, TrendScale


@dataclass(frozen=True)
class LocalTrend(Term):
    process: DampedTrend
    # Only while it is fitted.
    scale: TrendScale | None = None

    form = "drift"

    def state_block(self) -> StateBlock:
        return StateBlock(self.process, self.process.covariance, "drift")

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        summary = summary._replace(autocovariances=self.process.autocovariances)
        return summary.with_deviation("tasks' drift", math.sqrt(self.process.covariance[0, 0]))

    def to_record(self) -> TrendRecord:
        return self.process.to_record()

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        return cls(DampedTrend(**dict(TrendRecord.model_validate(stored))))

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return settings.drift and design.period is not None

    @classmethod
    def proposed(cls, fit: FitSoFar) -> Self | None:
        scale = TrendScale.of(fit)
        return cls(scale.process(scale.initial), scale) if scale and fit.tasks.sample.batch.typical_gap else None

    def initial_parameters(self) -> dict[str, float]:
        assert self.scale
        return dict(zip(("level_sd", "reversion", "slope_sd", "damping"), self.scale.initial, strict=True))

    def with_parameters(self, values: Floats) -> Self:
        assert self.scale
        return replace(self, process=self.scale.process(values))

    def log_prior(self, values: Floats) -> tuple[float, Floats]:
        assert self.scale
        return self.scale.log_prior(values)

    def is_doubtful(self, batch: Batch, without: Parameters) -> bool:
        """Unless a task's neighbouring residuals are plainly alike."""
        mode = modes_at(batch, without)
        residuals = mode.slope / np.sqrt(mode.covariance.precisions)
        products = (residuals[1:] * residuals[:-1])[np.diff(owners_of(batch.sizes)) == 0]
        return bool(products.sum() <= 5 * np.linalg.norm(products))
