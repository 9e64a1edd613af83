"""The distribution that a model gives the targets of some rows. Users, validation and guarantees all read this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.numerics.quantiles import LEVELS, interpolated, mean_of
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.families.base import Family, Prediction
from lifelong_dask.data.panel.target_range import UNBOUNDED, Range, clipped

# Draws are read off between quantiles at these levels.
_DRAWN_LEVELS = scipy.special.ndtr(np.linspace(-4, 4, 65))


@dataclass(frozen=True)
class Predictive:
    """Quantities are in the user's units."""

    encoding: Encoding
    family: Family
    encoded: Prediction
    # Joint draws of each row's rank in its distribution, between 0 and 1, of shape (rows, draws).
    ranks: Callable[[Draws], Floats] | None = None
    # The standard deviation of a further error, from features whose values are not known.
    extra_deviation: Floats | None = None
    # From what other tasks have shown: each row's normal score has this mean and deviation, of shape (rows, 2).
    moves: Floats | None = None
    target_range: Range = UNBOUNDED

    @staticmethod
    def concatenate(parts: Sequence["Predictive"], order: Ints | None = None) -> "Predictive":
        """Of one model. `order` then picks the rows."""
        encoded = Prediction.concatenate([part.encoded for part in parts])

        def ranks(draws: Draws) -> Floats:
            drawn = np.concatenate([part.ranks(draws) for part in parts if part.ranks])
            return drawn if order is None else drawn[order]

        return replace(parts[0], encoded=encoded if order is None else encoded.take(order), ranks=ranks)

    @property
    def eta(self) -> Floats:
        """The linear predictor, in encoded units."""
        return self.encoded.score

    @property
    def mean(self) -> Floats:
        if self.moves is None or (moved := self.quantiles(LEVELS)) is None:
            return self._in_users_units(self.encoded.mean)
        change = mean_of(moved - np.asarray(replace(self, moves=None).quantiles(LEVELS)))
        return self._in_users_units(self.encoded.mean + change / self.encoding.unit)

    @property
    def probabilities(self) -> Floats | None:
        """For classes, of shape (rows, classes)."""
        return self.encoded.probabilities

    def likeliest(self) -> Ints:
        return self.encoded.likeliest()

    def errors(self, y: Floats) -> Floats:
        """The mean less the encoded targets. Subtracting first keeps the digits of a target that lies far from zero."""
        if self.target_range != UNBOUNDED:
            return self._in_users_units(self.encoded.mean) - self.encoding.decode(y)
        errors = (self.encoded.mean - y) * self.encoding.unit
        return np.maximum(errors, -self.encoding.decode(y)) if self.encoding.recipe.nonnegative else errors

    def quantiles(self, levels: Sequence[float] | Floats) -> Floats | None:
        """Of shape (rows, levels). None for classes, and for a method that gives a bare score."""
        for level in levels:
            check_level(level, "a quantile")
        found = self.family.quantiles(self.encoded, np.asarray(levels, dtype=np.float64))
        if found is not None and self.moves is not None and (rows := self.moves[:, 1] < 1).any():
            grid = np.asarray(self.family.quantiles(self.encoded.take(rows), _DRAWN_LEVELS))
            scores = self.moves[rows, :1] + self.moves[rows, 1:] * scipy.special.ndtri(levels)
            found = found.copy()
            found[rows] = self.family.possible(
                interpolated(grid, scipy.special.ndtr(scores.clip(-6, 6)), _DRAWN_LEVELS)
            )
        if found is not None and self.extra_deviation is not None:
            median = np.asarray(self.family.quantiles(self.encoded, np.array([0.5])))
            further = self.extra_deviation[:, None] / self.encoding.unit * scipy.special.ndtri(levels)
            found = self.family.possible(median + np.sign(np.subtract(levels, 0.5)) * np.hypot(found - median, further))
        if found is not None and self.encoded.trials is not None:
            found = np.minimum(found, self.encoded.trials[:, None])
        return None if found is None else self._in_users_units(found)

    def interval(self, level: float) -> tuple[Floats, Floats] | None:
        check_level(level)
        ends = self.quantiles([(1 - level) / 2, (1 + level) / 2])
        return None if ends is None else (ends[:, 0].copy(), ends[:, 1].copy())

    def sample(self, draws: Draws) -> Floats | None:
        """Of shape (rows, draws). Each row follows its quantiles, and rows go together as their errors do.

        A class is given as its index.
        """
        if self.probabilities is not None and self.ranks:
            ends = np.cumsum(self.probabilities, axis=1)[:, :-1]
            ranks = self.ranks(draws)
            return sum((ranks > end[:, None] for end in ends.T), np.zeros(ranks.shape))
        quantiles = self.quantiles(_DRAWN_LEVELS)
        if quantiles is None or self.ranks is None:
            return None
        ranks = np.clip(self.ranks(draws), _DRAWN_LEVELS[0], _DRAWN_LEVELS[-1])
        return self.family.possible(interpolated(quantiles, ranks, _DRAWN_LEVELS))

    def _in_users_units(self, values: Floats) -> Floats:
        values = clipped(self.encoding.decode(values), self.target_range)
        return np.maximum(values, 0.0) if self.encoding.recipe.nonnegative else values


def check_level(level: float, of: str = "an interval") -> None:
    if not 0 < level < 1:
        raise InputError(f"The level of {of} must lie between 0 and 1, not {level:g}.")
