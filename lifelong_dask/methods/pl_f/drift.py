"""A level that wanders and reverts to zero, pushed by a damped slope.

    d level = (slope − reversion × level) dt + level_sd dW,      d slope = −damping × slope dt + noise

Time is counted in typical steps between a task's rows. The process is stationary, so it has no origin in time. Its
limits are no drift, a random walk and a local trend.
"""

import math
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.data.batch import Batch
from lifelong_dask.numerics.arrays import Floats, Ints
from lifelong_dask.numerics.kalman import StateSpace
from lifelong_dask.records.prior import DriftRecord

# The hyperprior's standard deviations, on the logarithms of the four parameters.
_SPREADS = np.array([2.0, 1.5, 2.0, 1.5])
_WALL = np.array([0.0, 0.5, 0.0, 0.5])


@dataclass(frozen=True)
class Drift:
    level_sd: float
    reversion: float
    slope_sd: float
    damping: float
    # One step, in the units of the time column.
    step: float

    @property
    def covariance(self) -> Floats:
        """Of level and slope, in the long run."""
        cross = self.slope_sd**2 / (self.reversion + self.damping)
        return np.array([[(self.level_sd**2 / 2 + cross) / self.reversion, cross], [cross, self.slope_sd**2]])

    def discretised(self, gaps: Floats) -> tuple[Floats, Floats]:
        """The exact transitions T and innovation covariances Q, each of shape (gaps, 2, 2).

        A negative gap leads back in time, by the regression of the earlier state on the later one.
        """
        steps = np.abs(gaps) / self.step
        T = np.zeros((len(gaps), 2, 2))
        T[:, 0, 0] = np.exp(-self.reversion * steps)
        T[:, 1, 1] = np.exp(-self.damping * steps)
        T[:, 0, 1] = (
            steps
            * np.maximum(T[:, 0, 0], T[:, 1, 1])
            * scipy.special.exprel(-abs(self.reversion - self.damping) * steps)
        )
        P = self.covariance
        if (back := gaps < 0).any():
            T[back] = P @ T[back].transpose(0, 2, 1) @ np.linalg.inv(P)
        return T, P - T @ P @ T.transpose(0, 2, 1)

    def state_space(self, batch: Batch) -> StateSpace:
        gaps, steps = batch.cached(distinct_gaps)
        initial = np.tile(self.covariance, (len(batch), 1, 1))
        return StateSpace(*self.discretised(gaps), steps, initial, batch.starts)

    def to_record(self) -> DriftRecord:
        return DriftRecord(**asdict(self))


@dataclass(frozen=True)
class DriftScale:
    """Takes an unconstrained vector to a drift, and holds that vector's hyperprior."""

    step: float
    # The whole period, in steps, and the scale of η.
    span: float
    scale: float

    @property
    def initial(self) -> Floats:
        rate = 1 / math.sqrt(max(self.span, 2.0))
        return np.log([0.15, rate, 0.03, rate])

    def drift(self, vector: Floats) -> Drift:
        level_sd, reversion, slope_sd, damping = np.exp(np.clip(vector, -12, 3)).tolist()
        return Drift(level_sd * self.scale, reversion, slope_sd * self.scale, damping, self.step)

    def log_prior(self, vector: Floats) -> tuple[float, Floats]:
        """With a wall: a drift that is large and gone within a step is noise, which is the family's to model."""
        excess = (vector - self.initial) / _SPREADS
        beyond = np.maximum(vector - _WALL, 0.0)
        return -(excess @ excess) / 2 - 25 * beyond @ beyond, -excess / _SPREADS - 50 * beyond


def row_gaps(time: Floats, batch: Batch) -> Floats:
    """The time since the row before in the same task, and zero for a task's first row."""
    gaps = np.diff(time, prepend=0.0)
    gaps[batch.starts[:-1][batch.sizes > 0]] = 0.0
    return gaps


def distinct_gaps(batch: Batch) -> tuple[Floats, Ints]:
    assert batch.rows.time is not None
    places, gaps = pd.factorize(row_gaps(batch.rows.time, batch))
    return gaps, places.astype(np.int64)


def typical_step(batch: Batch) -> float | None:
    """None if no task has rows at two times."""
    assert batch.rows.time is not None
    gaps = row_gaps(batch.rows.time, batch)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else None
