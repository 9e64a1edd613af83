"""PL-F's unknowns as one free vector, and the hyperprior on them. All in standardised units.

The covariance is S R S, with deviations S and correlations R. R's Cholesky factor is a unit lower
triangle with its rows scaled to length one, so every vector gives a valid covariance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.data.families.base import Family
from lifelong_dask.data.sources import Census
from lifelong_dask.models.mixed.terms.base import Term

# The slopes' log deviations scatter this much around a common centre, which is learned: a slope varies
# between tasks only as far as the data insist.
_SLOPE_SD = 0.6
# How far that centre, and the intercept's log deviation, may stray from their guesses.
_CENTRE_SD = 1.0
# The guessed deviation of the intercept, and of all slopes together, as a share of a typical score.
_GUESS = 0.4


@dataclass(frozen=True)
class Unknowns:
    """The vector is [mean, log deviations, the triangle's free entries, the family's shape, the terms' parameters]."""

    width: int
    slopes: Mask
    family: Family
    flat: bool
    # The weights that vary together. The others have no free entries in the triangle.
    correlated: Mask
    # Those whose parameters are searched for.
    terms: tuple[Term, ...] = ()

    @property
    def unit(self) -> float:
        return self.family.typical_score

    @cached_property
    def triangle(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(np.tril(np.outer(self.correlated, self.correlated), -1))

    @cached_property
    def _guess(self) -> Floats:
        return np.log(_GUESS * self.unit / np.where(self.slopes, math.sqrt(max(self.slopes.sum(), 1)), 1.0))

    @cached_property
    def _scale_precision(self) -> Floats:
        if self.flat:
            return np.zeros((len(self.slopes), len(self.slopes)))
        common = _CENTRE_SD**2 * np.outer(self.slopes, self.slopes)
        return np.linalg.inv(common + np.diag(np.where(self.slopes, _SLOPE_SD, _CENTRE_SD) ** 2))

    @property
    def _concentration(self) -> float:
        return 0.0 if self.flat else self.family.lkj_power * len(self.slopes)

    @property
    def _first_of_shape(self) -> int:
        return self.width + len(self.slopes) + len(self.triangle[0])

    def shape(self, vector: Floats) -> Floats:
        return vector[self._first_of_shape :][: len(self.family.initial_shape())]

    def term_parameters(self, vector: Floats) -> Iterator[tuple[Term, Floats]]:
        first = self._first_of_shape + len(self.family.initial_shape())
        for term in self.terms:
            yield term, vector[first : (first := first + len(term.initial_parameters()))]

    def start(self) -> Floats:
        return np.concatenate(
            [
                np.zeros(self.width),
                self._guess,
                np.zeros(len(self.triangle[0])),
                self.family.initial_shape(),
                *(list(term.initial_parameters().values()) for term in self.terms),
            ]
        )

    def is_absurd(self, vector: Floats) -> bool:
        """So far out that rounding decides the likelihood, which a trial step may then take for a gain."""
        log_deviations = vector[self.width :][: len(self.slopes)]
        return bool(log_deviations.max(initial=0) > 5 or np.abs(vector[self._first_of_shape :]).max(initial=0) > 22)

    def _parts(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        dim = len(self.slopes)
        triangle = np.eye(dim)
        triangle[self.triangle] = vector[self.width + dim : self._first_of_shape]
        lengths = np.sqrt(np.square(triangle).sum(axis=1))
        return np.clip(vector[self.width : self.width + dim], -30, 10), triangle / lengths[:, None], lengths

    def root(self, vector: Floats) -> Floats:
        log_deviations, directions, _ = self._parts(vector)
        return np.exp(log_deviations)[:, None] * directions

    def log_posterior(
        self, vector: Floats, precisions: Floats, value: float, by_mean: Floats, by_root: Floats, by_shape: Floats
    ) -> tuple[float, Floats]:
        """Add the hyperprior to a log likelihood, and carry its derivatives over to the vector."""
        log_deviations, directions, lengths = self._parts(vector)
        mean, excess = vector[: self.width], log_deviations - self._guess
        penalty_slope = self._scale_precision @ excess
        value -= (precisions @ mean**2 + excess @ penalty_slope) / 2 + 2 * self._concentration * np.log(lengths).sum()
        by_direction = np.exp(log_deviations)[:, None] * by_root
        radial = (by_direction * directions).sum(axis=1)
        by_triangle = (by_direction - (radial + 2 * self._concentration)[:, None] * directions) / lengths[:, None]
        if not self.flat:
            log_prior, slope = self.family.shape_prior(self.shape(vector))
            value += log_prior
            by_shape = by_shape + np.pad(slope, (0, len(by_shape) - len(slope)))
        slopes: list[Floats] = [np.zeros(len(self.shape(vector)))]
        for term, values in self.term_parameters(vector):
            log_prior, slope = term.log_prior(values)
            value += log_prior
            slopes.append(slope)
        by_shape = by_shape + np.concatenate(slopes)
        parts = [by_mean - precisions * mean, radial - penalty_slope, by_triangle[self.triangle], by_shape]
        return value, np.concatenate(parts)

    def curvatures(self, vector: Floats, information: Floats, on_shape: Floats | float, census: Census) -> Floats:
        """Fisher's information on each entry after the mean, were all tasks alike."""
        tasks, rows = census.tasks, census.rows
        log_deviations, _, lengths = self._parts(vector)
        root, average = self.root(vector), information / tasks
        seen = np.diag(average) * np.exp(2 * log_deviations)
        by_column = np.einsum("ij,ij->j", root, average @ root)
        row, column = self.triangle
        by_triangle = (tasks * seen[row] * by_column[column] + 2 * self._concentration) / lengths[row] ** 2
        if not np.ndim(on_shape):
            on_shape = np.array([max(rows - tasks * by_column.sum(), 1) / 2 - 0.5])
        by_deviation = 2 * tasks * np.minimum(seen, 1.0) ** 2 + np.diag(self._scale_precision)
        return np.concatenate([by_deviation, by_triangle, on_shape + 0.5]) + 0.1
