"""What a family must tell the rest of the package about a target y, given its linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from lifelong_dask.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.records.base import TaskKind


class Derivatives(NamedTuple):
    """For each row: ln p(y | η), its slope in η, and minus its second derivative."""

    log_density: Floats
    slope: Floats
    curvature: Floats


class Prediction(NamedTuple):
    """Arrays with one entry a query row, in encoded units. What a method cannot say is None."""

    # The posterior mean of η, and the expected target.
    score: Floats
    mean: Floats
    # (rows, classes)
    probabilities: Floats | None = None
    # The posterior variance of η.
    variance: Floats | None = None
    # What a task's own rows say of its noise: a factor on the predictive variance, and Student's degrees of freedom.
    inflation: Floats | None = None
    df: Floats | None = None

    @staticmethod
    def bare(score: Floats) -> "Prediction":
        return Prediction(score, score)

    @staticmethod
    def concatenate(parts: Sequence["Prediction"]) -> "Prediction":
        return Prediction._make(None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True))

    def take(self, rows: Ints | Mask) -> "Prediction":
        return Prediction._make(None if array is None else array[rows] for array in self)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of y given η. Its fields are its shape parameters, such as the noise, which PL-F learns."""

    name: ClassVar[str]
    kind: ClassVar[TaskKind] = "regression"
    # The metrics that suit it. The first is what `run` reports.
    metrics: ClassVar[tuple[str, ...]]
    # The metrics that a certificate bounds. The last is a proper loss, which validation minimises.
    certified: ClassVar[tuple[str, ...]]
    # Whether the encoding may shift and scale the target.
    rescaled: ClassVar[bool] = False
    # Whether y is normal, so that a task's posterior is exact and its sufficient statistics are enough.
    normal: ClassVar[bool] = False
    # Whether the sign of η is the label, so that the perceptron applies.
    has_margin: ClassVar[bool] = False
    # For PL-F's hyperprior: the size of a typical η, and the power of det R for each weight in the LKJ density.
    typical_score: ClassVar[float] = 1.0
    lkj_power: ClassVar[float] = 0.15

    def coded(self, y: Floats) -> Floats:
        """The target as the other methods of this class take it."""
        return y

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats) -> Derivatives: ...

    @abstractmethod
    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        """The derivative of ln(curvature) in η, which the exact gradient of Laplace's approximation needs."""

    @abstractmethod
    def predict(self, score: Floats, variance: Floats) -> Prediction:
        """The target's distribution, averaged over η ~ N(score, variance)."""

    def quantile(self, prediction: Prediction, probability: float) -> Floats | None:
        """None if the target is no quantity."""
        return None

    def frame(self, mean: float, deviation: float) -> tuple[float, float]:
        """A rough centre and scale of η, given the target's."""
        return 0.0, 1.0

    def initial_shape(self) -> Floats:
        """The shape parameters as an unconstrained vector, for an η of scale 1."""
        return np.empty(0)

    def with_shape(self, shape: Floats, scale: float) -> Self:
        return self

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        """The log hyperprior of the shape, and its gradient."""
        return 0.0, np.zeros(len(shape))


class PaperFamily(Family):
    """A family that the paper's methods serve. They fit it by least squares, and give a bare score."""

    # Whether a bare score is no answer to users, so that it is always calibrated.
    needs_calibration: ClassVar[bool] = False

    @abstractmethod
    def calibrate(self, scores: Floats, y: Floats) -> float:
        """The one number that turns such scores into a distribution, from held-out rows."""

    @abstractmethod
    def calibrated(self, scores: Floats, values: Floats) -> Prediction: ...

    @abstractmethod
    def gibbs_loss(self, y: Floats, means: Floats, deviations: Floats) -> Floats:
        """Theorem 1's loss in [0, 1] for each row, expected over a normal score."""
