"""The damped local trend: a level that reverts to zero, pushed by a damped slope. Own and common trends follow it.

    d level = (slope − reversion × level) dt + level_sd dW,      d slope = −damping × slope dt + noise

Time is counted in typical steps between a task's rows. The process is stationary, so it has no origin in time. Its
limits are no trend, a random walk and a local linear trend.
"""

import math
from dataclasses import asdict, dataclass

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.kalman import Loading
from lifelong_dask.core.records.base import Record
from lifelong_dask.models.mixed.terms.base import FitSoFar

# The hyperprior's standard deviations, on the logarithms of the four parameters.
_SPREADS = np.array([2.0, 1.5, 2.0, 1.5])
_WALL = np.array([0.0, 0.5, 0.0, 0.5])


class TrendRecord(Record):
    level_sd: float
    reversion: float
    slope_sd: float
    damping: float
    step: float


@dataclass(frozen=True)
class DampedTrend:
    level_sd: float
    reversion: float
    slope_sd: float
    damping: float
    # One step, in the units of the time column.
    step: float

    @property
    def loading(self) -> Loading:
        return 1.0, 0.0

    @property
    def covariance(self) -> Floats:
        """Of level and slope, in the long run."""
        cross = self.slope_sd**2 / (self.reversion + self.damping)
        return np.array([[(self.level_sd**2 / 2 + cross) / self.reversion, cross], [cross, self.slope_sd**2]])

    def _transitions(self, gaps: Floats) -> tuple[Floats, Floats, Floats]:
        """From the level to the level, from the slope to the level, and from the slope to the slope."""
        steps = np.abs(gaps) / self.step
        level, slope = np.exp(-self.reversion * steps), np.exp(-self.damping * steps)
        push = steps * np.maximum(level, slope) * scipy.special.exprel(-abs(self.reversion - self.damping) * steps)
        return level, push, slope

    def autocovariances(self, lags: Floats) -> Floats:
        """Of the level."""
        level, push, _ = self._transitions(lags)
        variance, cross = self.covariance[0]
        return level * variance + push * cross

    def discretised(self, gaps: Floats) -> tuple[Floats, Floats]:
        """The exact transitions T and innovation covariances Q, each of shape (gaps, 2, 2).

        A negative gap leads back in time, by the regression of the earlier state on the later one.
        """
        T = np.zeros((len(gaps), 2, 2))
        T[:, 0, 0], T[:, 0, 1], T[:, 1, 1] = self._transitions(gaps)
        P = self.covariance
        if (back := gaps < 0).any():
            T[back] = P @ T[back].transpose(0, 2, 1) @ np.linalg.inv(P)
        return T, P - T @ P @ T.transpose(0, 2, 1)

    def to_record(self) -> TrendRecord:
        return TrendRecord(**asdict(self))


@dataclass(frozen=True)
class TrendScale:
    """Takes an unconstrained vector to a process, and holds that vector's hyperprior."""

    step: float
    # The whole period, in steps, and the scale of η.
    span: float
    scale: float

    @staticmethod
    def of(fit: FitSoFar) -> "TrendScale | None":
        """None if all rows have the same time."""
        period = fit.tasks.design.period
        assert period
        length = period[1] - period[0]
        step = fit.tasks.sample.batch.typical_gap or length / 10
        return TrendScale(step, length / step, fit.typical_score) if length else None

    @property
    def initial(self) -> Floats:
        rate = 1 / math.sqrt(max(self.span, 2.0))
        return np.log([0.15, rate, 0.03, rate])

    def process(self, vector: Floats) -> DampedTrend:
        level_sd, reversion, slope_sd, damping = np.exp(np.clip(vector, -12, 3)).tolist()
        return DampedTrend(level_sd * self.scale, reversion, slope_sd * self.scale, damping, self.step)

    def log_prior(self, vector: Floats) -> tuple[float, Floats]:
        """With a wall: a trend that is large and gone within a step is noise, which is the family's to model."""
        excess = (vector - self.initial) / _SPREADS
        beyond = np.maximum(vector - _WALL, 0.0)
        return -(excess @ excess) / 2 - 25 * beyond @ beyond, -excess / _SPREADS - 50 * beyond
