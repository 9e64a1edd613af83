"""Smooth features, which let all tasks share one trend that is not a plane."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.records.base import Record
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design
from lifelong_dask.models.base import Parts, PriorSummary
from lifelong_dask.models.mixed.terms.base import ColumnTerm, FitSoFar

# In standard deviations. Bumps fade outside the training range, where the straight line takes over.
_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])
# What each bump averages over a normal column.
_LEVELS = np.exp(-(_KNOTS**2) / 4) / np.sqrt(2)
# The number of pairs grows with the square of this.
_MOST_PAIRED = 12


class CurvesRecord(Record):
    inputs: tuple[int, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    smoothed: tuple[int, ...]
    paired: tuple[int, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Curves(ColumnTerm):
    """Four bumps for each continuous column, and if the columns are few, a bounded product for each pair."""

    inputs: tuple[int, ...] = ()
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    # Indices into `inputs`.
    smoothed: tuple[int, ...] = ()
    paired: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()

    form = "curves"
    joins_at_once = True

    @classmethod
    def is_wanted(cls, settings: Any, design: Design) -> bool:
        return settings.smooth

    @classmethod
    def proposed(cls, fit: FitSoFar) -> Self | None:
        curves = cls.of(fit.tasks.design)
        return curves if curves.size else None

    @classmethod
    def of(cls, design: Design) -> Self:
        few = 1 < (design.spreads > 0).sum() <= _MOST_PAIRED
        columns = np.flatnonzero((design.continuous | few) & (design.spreads > 0))
        smoothed, paired = np.flatnonzero(design.continuous[columns]), np.arange(len(columns) if few else 0)
        parts = (columns, design.means[columns], design.spreads[columns], smoothed, paired)
        return cls(*(tuple(part.tolist()) for part in parts))

    @property
    def bumps(self) -> int:
        return len(self.smoothed) * len(_KNOTS)

    @property
    def size(self) -> int:
        return self.bumps + len(self.paired) * (len(self.paired) - 1) // 2

    @property
    def penalty_groups(self) -> tuple[tuple[int, float], ...]:
        return (self.bumps, 0.2), (self.size - self.bumps, 0.1)

    @property
    def typical_size(self) -> float:
        """About the standard deviation of the offset: over normal columns a bump's is 0.3, and a product's 0.7."""
        return float(np.linalg.norm(np.repeat([0.3, 0.7], [self.bumps, self.size - self.bumps]) * self.weights))

    def shared_columns(self, batch: Batch) -> Floats:
        standard = (batch.X[:, list(self.inputs)] - self.centres) / self.spreads
        bumps = np.exp(-np.square(standard[:, list(self.smoothed), None] - _KNOTS) / 2) - _LEVELS
        bounded = 2 * np.tanh(standard / 2)
        products = [bounded[:, first] * bounded[:, second] for first, second in itertools.combinations(self.paired, 2)]
        return np.column_stack([bumps.reshape(len(standard), self.bumps), *products])

    def offset(self, batch: Batch) -> Floats:
        return self.shared_columns(batch) @ np.array(self.weights)

    def finished(self, weights: Floats) -> Self:
        return replace(self, weights=tuple(weights.tolist()))

    def explain(self, batch: Batch) -> Parts:
        """A product is shared equally by its two columns."""
        owners = np.zeros((self.size, batch.dim))
        inputs = np.array(self.inputs, dtype=np.int64)
        owners[np.arange(self.bumps), np.repeat(inputs[list(self.smoothed)], len(_KNOTS))] = 1.0
        for index, pair in enumerate(itertools.combinations(self.paired, 2), self.bumps):
            owners[index, inputs[list(pair)]] = 0.5
        return Parts((self.shared_columns(batch) * self.weights) @ owners, {})

    def summarise(self, summary: PriorSummary) -> PriorSummary:
        return summary.with_trend(self.inputs, self.typical_size)

    def to_record(self) -> CurvesRecord:
        return CurvesRecord(**asdict(self))

    @classmethod
    def from_record(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**dict(CurvesRecord.model_validate(stored)))
