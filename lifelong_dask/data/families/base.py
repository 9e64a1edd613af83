"""What a family must tell the rest of the package about a target y, given its linear predictor η."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.quantiles import interpolated
from lifelong_dask.core.records.base import TaskKind

# Stops short of where the square would overflow.
LARGEST_EXPONENT = 300.0


class Derivatives(NamedTuple):
    """For each row: ln p(y | η), its slope in η, and minus its second derivative."""

    log_density: Floats
    slope: Floats
    curvature: Floats


class Targets(NamedTuple):
    """Some training rows: the target, the logarithm of the exposure, and the weight."""

    y: Floats
    offset: Floats
    weight: Floats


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
    # From a method whose distribution is not a family's: at the levels of `numerics.quantiles`.
    quantiles: Floats | None = None
    trials: Floats | None = None

    @staticmethod
    def bare(score: Floats) -> "Prediction":
        return Prediction(score, score)

    @staticmethod
    def concatenate(parts: Sequence["Prediction"]) -> "Prediction":
        return Prediction._make(
            None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts, strict=True)
        )

    def take(self, rows: Ints | Mask) -> "Prediction":
        return Prediction._make(None if array is None else array[rows] for array in self)

    def of_trials(self, trials: Floats | None) -> "Prediction":
        """From that of one trial."""
        return self if trials is None else self._replace(mean=self.mean * trials, trials=trials)

    def widened(self, factors: Floats) -> "Prediction":
        """With intervals that are so many times as wide."""
        return self._replace(inflation=factors**2 * (1.0 if self.inflation is None else self.inflation))

    def less_certain(self, variance: Floats) -> "Prediction":
        """With more variance of η."""
        assert self.variance is not None
        return self._replace(variance=self.variance + variance)

    def likeliest(self) -> Ints:
        """For classes, the index of each row's most probable one."""
        if self.probabilities is None or self.probabilities.shape[1] == 2:
            return (self.score > 0).astype(np.int64)
        return self.probabilities.argmax(axis=1)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of y given η. Its fields are its shape parameters, such as the noise, which PL-F learns."""

    name: ClassVar[str]
    kind: ClassVar[TaskKind] = "regression"
    # The metrics that suit it. The first is what `run` reports.
    metrics: ClassVar[tuple[str, ...]]
    # The metrics that a certificate bounds. A gain is certified in the last.
    certified: ClassVar[tuple[str, ...]]
    # Names the function that takes the target's mean to η.
    link: ClassVar[str] = "identity"
    # The metric that validation minimises, and a steadier one for comparing two models of this same family.
    loss: ClassVar[str] = "mse"
    steady_loss: ClassVar[str] = "mse"
    # What a target must be, in words. See `allows`.
    requirement: ClassVar[str] = "a number"
    # Newton's method for a task's mode ends when a step promises less than this.
    tolerance: ClassVar[float] = 1e-10
    # For PL-F's hyperprior: the size of a typical η, and the power of det R for each weight in the LKJ density.
    typical_score: ClassVar[float] = 1.0
    lkj_power: ClassVar[float] = 0.15

    def fits_by_least_squares(self) -> bool:
        """Whether the paper's methods serve it."""
        return False

    def is_quadratic(self) -> bool:
        """Whether the log density is quadratic in η, so that one Newton step finds a task's exact posterior."""
        return False

    def adaptation(self, propagation_asked: bool = False) -> Literal["mode", "mean", "propagation"]:
        """Where a task's posterior is centred: at its mode, moved to its mean, or by expectation propagation."""
        return "mode"

    def scaling(self, centre: float, size: float) -> tuple[float, float]:
        """What of a proposed shift and scale of the target it accepts."""
        return 0.0, 1.0

    def coded(self, y: Floats) -> Floats:
        """The encoded target as it is stored in a batch, and as the other methods of this class take it."""
        return y

    def response(self, y: Floats) -> Floats:
        """The target on the scale of η, for a family whose noise is added there."""
        return y

    def possible(self, values: Floats) -> Floats:
        """The nearest values that a target can take."""
        return values

    def allows(self, y: Floats) -> Mask:
        return np.ones(len(y), dtype=bool)

    @property
    def outputs(self) -> int:
        """How many linear predictors a row has."""
        return 1

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """The log density may leave out the terms of `log_constant`."""

    def log_constant(self, y: Floats) -> Floats:
        """Terms of the log density that are free of η and costly."""
        return np.zeros(len(y))

    def information(self, curvature: Floats) -> Floats:
        """The curvature that Laplace's approximation uses, if it is not that of the search for the mode."""
        return curvature

    @abstractmethod
    def curvature_slope(self, y: Floats, eta: Floats, curvature: Floats) -> Floats:
        """The derivative of ln(curvature) in η, which the exact gradient of Laplace's approximation needs."""

    @abstractmethod
    def predict(self, score: Floats, variance: Floats, inflation: Floats | float = 1.0) -> Prediction:
        """The target's distribution, averaged over η ~ N(score, variance)."""

    def quantile(self, prediction: Prediction, probability: float) -> Floats | None:
        """None if the target is no quantity."""
        return None

    def quantiles(self, prediction: Prediction, levels: Floats) -> Floats | None:
        """Of shape (rows, levels)."""
        if prediction.quantiles is not None:
            return self.possible(interpolated(prediction.quantiles, levels))
        columns = [self.quantile(prediction, level) for level in levels.tolist()]
        known = [column for column in columns if column is not None]
        return np.column_stack(known) if known else None

    def shortfall(self, prediction: Prediction, y: Floats, level: float) -> Floats:
        """For each row, how many times as wide the interval of that level must be to just reach the target."""
        reach = self.response(np.asarray(self.quantile(prediction, (1 + level) / 2))) - prediction.score
        return np.abs(self.response(y) - prediction.score) / np.maximum(reach, 1e-300)

    def row_variance(self, mean: Floats | float) -> Floats | float:
        """The noise of a typical row on the scale of η, given the target's mean. Here the logistic distribution's."""
        return math.pi**2 / 3

    def frame(self, mean: float, deviation: float, sample: Callable[[], Targets]) -> tuple[float, float]:
        """A rough centre and scale of η, given the target's mean and deviation or a sample of it."""
        return 0.0, 1.0

    def initial_shape(self) -> Floats:
        """The shape parameters as an unconstrained vector, for an η of scale 1."""
        return np.empty(0)

    def with_shape(self, shape: Floats, scale: float) -> Self:
        """The family with the shape of that vector, for an η of the scale that `frame` gave."""
        return self

    def shape_prior(self, shape: Floats) -> tuple[float, Floats]:
        """The log hyperprior of the shape, and its gradient."""
        return 0.0, np.zeros(len(shape))


class PaperFamily(Family):
    """A family that the paper's methods serve. They fit it by least squares, and give a bare score."""

    def fits_by_least_squares(self) -> bool:
        return True

    @abstractmethod
    def calibrate(self, scores: Floats, y: Floats) -> float:
        """The one number that turns such scores into a distribution, from held-out rows."""

    @abstractmethod
    def calibrated(self, scores: Floats, values: Floats) -> Prediction: ...

    @abstractmethod
    def gibbs_loss(self, y: Floats, means: Floats, deviations: Floats) -> Floats:
        """Theorem 1's loss in [0, 1] for each row, expected over a normal score."""


def flattening(variance: Floats) -> Floats:
    """About the factor by which averaging over an uncertain η divides the log odds (MacKay 1992)."""
    return np.sqrt(1 + np.pi / 8 * variance)


def bounded_exp(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


def mean_of_exp(score: Floats, variance: Floats, noise: Floats | float = 0.0) -> Floats:
    """E exp(η + error), for normal ones. Beyond a variance of 4 it would rest on a tail that no data has shown."""
    return bounded_exp(score + (np.minimum(variance, 4.0) + noise) / 2)
