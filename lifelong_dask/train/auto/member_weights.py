"""An ensemble's weights from held-out rows, on proper scores in which every task counts alike.

Yao, Vehtari, Simpson and Gelman (2018). A Dirichlet prior draws the weights toward equal, which matters with few tasks.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Mask
from lifelong_dask.core.numerics.quantiles import LEVELS, MEDIAN, pinball
from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.models.ensemble.mixing import (
    NORMAL_SCORES,
    SPREAD_LEVELS,
    TAIL_LEVELS,
    Forecasts,
    departures,
    median_and_offsets,
    mixed,
)
from lifelong_dask.models.ensemble.prior import Mixings, RowKind
from lifelong_dask.train.calibration.temperature import best_inverse_temperature
from lifelong_dask.train.validation.cross_validation import MANY_TASKS

# The pseudo-count: how many tasks speak for each member before any row is seen.
_PRIOR_TASKS = 0.5
# A member with less weight is dropped, which saves its fit and its part of every task's state.
_LEAST_WEIGHT = 0.05
# A target counts as at most this many of its task's scales beyond the quartiles of the members' means.
_FARTHEST = 8.0
# In the weights for one kind of row, all rows of the other kinds together count this much.
_BORROWED = 0.3
# Weights are learned from at most this many rows.
_MOST_ROWS = 5_000
# A task's spread is the members' median one, but at most this many times their lower quartile.
_WIDER = 6.0
# A task on which the members disagree is harder than each of them thinks, so the distance between their quartiles
# joins its scale. But only up to this many spreads, or members that are far off in a small task would not be noticed.
_MOST_APART = 2.0
# Held-out rows draw a quantile in by half as much as they ask for, if this many tasks are expected beyond it.
_TASKS_TO_NARROW = 4
# Penalties on the squared logarithms of a temperature and of an interval's factor, which keep both near 1 on few rows.
_POWER_PENALTY, _FACTOR_PENALTY = 10.0, 5.0
_FACTORS = np.exp(np.linspace(-1.2, 1.2, 49))
# The weight of an origin, against that of the next later one.
_EARLIER_ORIGIN = 0.5
# A member may leave the reference by so many times what it did in that share of the rows, within these deviations.
_FAR_MORE, _USUAL_DEPARTURES, _LEAST_LEEWAY, _MOST_LEEWAY = 1.5, 0.99, 4.0, 1e6
# The shipped prior gets the largest of these shares that raises the held-out loss by less than that factor.
_SHIPPED_SHARES, _CLEARLY_WORSE = (0.5, 0.35, 0.2, 0.1, 0.0), 1.02
# The backtests of many tasks are trusted more.
_MOST_AMONG_MANY = 0.2
# The factors on the spread are then drawn toward 1 too.
_SPREAD_POWER = 0.5
# Every other decile.
_SCORED_LEVELS = slice(3, -3, 2)

Loss = Callable[[Floats], tuple[float, Floats]]


class HeldOut(NamedTuple):
    """Rows that no member was fitted to."""

    forecasts: Forecasts
    # In the user's units, or the index of the class.
    y: Floats
    # A row's share of its task's rows, and the size of error that the members' spreads and differences suggest there.
    shares: Floats
    scales: Floats
    # The index of the row's task in the sample, of its fold, and of its kind among an ensemble's mixings.
    tasks: Ints
    folds: Ints
    kinds: Ints
    # Which of its fold's origins the row was forecast from.
    origins: Ints

    @staticmethod
    def of(
        forecasts: Forecasts, y: Floats, weights: Floats, tasks: Ints, fold: int, kinds: Ints, origin: int = 0
    ) -> "HeldOut":
        shares = weights / np.bincount(tasks, weights)[tasks]
        scales: Floats = np.ones(len(y))
        if not forecasts.of_classes:
            # From the forecasts and not from the targets, or the scores would favour whoever forecasts small ones.
            widths = _usual_widths(forecasts, rounding=1e-14 * np.abs(y).max(initial=0.0))
            low, high = np.quantile(forecasts.means, (0.25, 0.75), axis=1)
            spreads, apart = (np.bincount(tasks, sizes * shares) for sizes in (widths, high - low))
            scales = np.hypot(spreads, np.minimum(apart, _MOST_APART * spreads))[tasks]
            scales = np.where(scales > 0, scales, scales.mean() or 1.0)
            y = np.clip(y, low - _FARTHEST * scales, high + _FARTHEST * scales)
        return HeldOut(forecasts, y, shares, scales, tasks, np.full(len(y), fold), kinds, np.full(len(y), origin))

    @staticmethod
    def concatenate(parts: Sequence["HeldOut"]) -> "HeldOut":
        forecasts, *others = zip(*parts, strict=True)
        return HeldOut(Forecasts.join(forecasts, 0), *map(np.concatenate, others))

    def take(self, rows: Ints | Mask) -> "HeldOut":
        return HeldOut._make([self.forecasts.take(rows), *(array[rows] for array in self[1:])])

    def only(self, members: Sequence[int]) -> "HeldOut":
        return self._replace(forecasts=self.forecasts.only(list(members)))

    @property
    def episodes(self) -> int:
        """The tasks, each counted once for every origin of one backtest."""
        return len(np.unique(self.tasks * (self.origins.max(initial=0) + 1) + self.origins))

    def loss(self, mixings: Sequence[Mixing], counts: bool) -> float:
        """The log loss. Or the geometric mean of the quantile loss and the root of the mean's loss."""
        mean, quantiles = (np.empty(array.shape[:-1]) for array in self.forecasts)
        for kind, mixing in enumerate(mixings):
            rows = self.kinds == kind
            mean[rows], quantiles[rows] = mixed(self.forecasts.take(rows), mixing)
        if self.forecasts.of_classes:
            return float(-self.shares @ np.log(np.maximum(mean[np.arange(len(mean)), self.y.astype(np.int64)], 1e-6)))
        whole = self._replace(forecasts=Forecasts(mean[:, None], quantiles[..., None]))
        losses = (
            of(whole, self.shares)(np.ones(1))[0] for of in (_quantile_loss, _deviance if counts else _squared_error)
        )
        return float(np.exp(sum(losses) / 2))


def _usual_widths(forecasts: Forecasts, rounding: float) -> Floats:
    """The standard deviation of each row, by the members that give it one."""
    widths = (forecasts.quantiles[:, -2] - forecasts.quantiles[:, 1]) / np.ptp(NORMAL_SCORES[1:-1])
    # A count that is nearly always zero has no spread between those quantiles, but a mean.
    widths = np.sort(np.maximum(widths, np.abs(forecasts.means - forecasts.quantiles[:, MEDIAN])), axis=1)
    rows, last = np.arange(len(widths)), widths.shape[1] - 1
    # A naive rule can be certain of a zero. As a scale, that would let one task decide all weights.
    first = np.minimum(np.count_nonzero(widths <= rounding, axis=1), last)
    median = (widths[rows, (first + last) // 2] + widths[rows, (first + last + 1) // 2]) / 2
    # Members with one noise for all tasks can be far too wide for a small task, and be the majority.
    usual = np.minimum(median, _WIDER * widths[rows, first + (last - first) // 4])
    return np.where(usual > rounding, usual, 0.0)


def learn_mixings(held: HeldOut, counts: bool = False) -> tuple[Mixing, Mixing, Mixing]:
    """A kind of row that was never held out is mixed as the nearest kind is. `counts` says if the target is one."""
    if len(held.y) > _MOST_ROWS:
        held = held.take(np.random.default_rng(0).permutation(len(held.y))[:_MOST_ROWS])
    found = {kind: _learn_mixing(held, held.kinds == kind, counts) for kind in np.unique(held.kinds).tolist()}
    first, second, third = (found[min(found, key=lambda other: (abs(other - kind), -other))] for kind in RowKind)
    return first, second, third


def toward_shipped(mixings: Mixings, held: HeldOut, shipped: Floats, counts: bool) -> Mixings:
    """A few origins say little of the next, so the quantiles lean on the shipped prior unless those clearly object.

    `shipped` are the shares of the members that forecast from contexts. The mean stays as it was weighed.
    """
    rows, mixing = held.take(np.flatnonzero(held.kinds == RowKind.AFTER_LONG_HISTORY)[:_MOST_ROWS]), mixings[2]
    if not len(rows.y):
        return mixings
    rows, spread = rows._replace(scales=rows.scales * _surprises(rows)), np.power(mixing.spread, _SPREAD_POWER).tolist()
    options = [
        mixing.model_copy(
            update={
                "weights": tuple(((1 - share) * np.array(mixing.weights) + share * shipped).tolist()),
                "spread": tuple(spread),
            }
        )
        for share in _SHIPPED_SHARES
        if share <= _MOST_AMONG_MANY or len(np.unique(rows.tasks)) < MANY_TASKS
    ]
    losses = np.array([rows.loss([option] * len(mixings), counts) for option in options])
    return *mixings[:2], options[np.argmax(losses <= _CLEARLY_WORSE * losses.min())]


def with_check(mixings: Mixings, held: HeldOut, reference: int) -> Mixings:
    """For series with a long history. Of the others the reference knows less than the panel does."""
    rows = held.kinds == RowKind.AFTER_LONG_HISTORY
    with np.errstate(all="ignore"):
        met = departures((held.take(rows) if rows.any() else held).forecasts, reference)
    leeways = np.clip(
        _FAR_MORE * np.quantile(np.minimum(met, _MOST_LEEWAY), _USUAL_DEPARTURES, axis=0), _LEAST_LEEWAY, _MOST_LEEWAY
    )
    return *mixings[:2], mixings[2].model_copy(update={"reference": reference, "leeways": tuple(leeways.tolist())})


def _learn_mixing(held: HeldOut, wanted: Mask, counts: bool) -> Mixing:
    shares = held.shares * wanted / (held.shares @ wanted)
    if not wanted.all():
        shares = (shares + _BORROWED * held.shares * ~wanted / (held.shares @ ~wanted)) / (1 + _BORROWED)
    # A task's rows err together, but less than wholly.
    evidence = float(np.sqrt(held.take(wanted).episodes * wanted.sum()))
    means = held.forecasts.means
    count = means.shape[-1]
    if held.forecasts.of_classes:
        chances = np.maximum(means[np.arange(len(means)), held.y.astype(np.int64)], 1e-6)

        def log_loss(weights: Floats) -> tuple[float, Floats]:
            return float(-shares @ np.log(chances @ weights)), -(shares / (chances @ weights)) @ chances

        mixing = Mixing(weights=_best_weights(log_loss, count, evidence))
        power = best_inverse_temperature(mixed(held.forecasts, mixing)[0], held.y, shares * evidence, _POWER_PENALTY)
        return Mixing(weights=mixing.weights, inverse_temperature=power)
    tempered, rows = held._replace(scales=held.scales * _surprises(held)), held.take(wanted)
    weights = _best_weights(_quantile_loss(tempered, shares), count, evidence)
    mean_weights = _best_weights(
        _deviance(held, shares) if counts else _squared_error(tempered, shares), count, evidence
    )
    median, offsets = median_and_offsets(rows.forecasts, np.array(weights))
    spread = _spread(rows, rows.y - median, offsets, evidence)
    # Far errors are rare, so all origins count alike for them. That none was met is no reason to cut a tail.
    tails = _best_spread(rows, rows.y - median, offsets, evidence, TAIL_LEVELS)
    tails = np.maximum(tails / np.interp(TAIL_LEVELS, SPREAD_LEVELS, spread), 1.0)
    return Mixing.model_validate(
        {"weights": weights, "mean_weights": mean_weights, "spread": spread.tolist(), "tails": tails.tolist()}
    )


def _surprises(held: HeldOut) -> Floats:
    """For each row, a factor on its scale: the square of how many scales most members were off after that origin.

    An event that they did not foresee is an outlier among the origins. It would otherwise decide all weights, for
    whichever member happened to lean its way.
    """
    origins = np.unique(held.folds * (held.origins.max() + 1) + held.origins, return_inverse=True)[1]
    errors = np.abs(held.forecasts.quantiles[:, MEDIAN] - held.y[:, None]) / held.scales[:, None]
    totals = np.median([np.bincount(origins, each * held.shares) for each in errors.T], axis=0)
    usual = np.maximum(totals / np.bincount(origins, held.shares), 1.0)
    return np.where(held.kinds == RowKind.WITHIN_TRAINING, 1.0, np.square(usual)[origins])


def _quantile_loss(held: HeldOut, shares: Floats) -> Loss:
    misses = (held.y[:, None, None] - held.forecasts.quantiles[:, _SCORED_LEVELS]) / held.scales[:, None, None]
    misses = misses.reshape(-1, misses.shape[-1])
    levels, by_miss = np.tile(LEVELS[_SCORED_LEVELS], len(shares)), np.repeat(shares, len(LEVELS[_SCORED_LEVELS]))

    def loss(weights: Floats) -> tuple[float, Floats]:
        missed = misses @ weights
        slopes = (levels - (missed < 0)) * by_miss
        value = slopes @ missed + 1e-12
        return np.log(value), slopes @ misses / value

    return loss


def _squared_error(held: HeldOut, shares: Floats) -> Loss:
    errors = (held.forecasts.means - held.y[:, None]) / held.scales[:, None]
    # What surprised all tasks after an origin is one event, so it counts as one task's error. Otherwise the weights
    # would go to whichever members happened to lean its way.
    for rows in (held.folds == fold for fold in np.unique(held.folds[held.kinds != RowKind.WITHIN_TRAINING])):
        common = np.average(errors[rows], axis=0, weights=shares[rows])
        errors[rows] -= (1 - len(np.unique(held.tasks[rows])) ** -0.5) * common
    gram = errors.T @ (errors * shares[:, None]) + 1e-12

    def loss(weights: Floats) -> tuple[float, Floats]:
        square = float(weights @ gram @ weights)
        return np.log(square) / 2, gram @ weights / square

    return loss


def _deviance(held: HeldOut, shares: Floats) -> Loss:
    """A squared error hardly minds a mean of zero where there are events."""
    y = np.maximum(held.y, 0.0)
    means = np.maximum(held.forecasts.means, held.scales[:, None] / 100)

    def loss(weights: Floats) -> tuple[float, Floats]:
        mean = means @ weights
        deviance = shares @ scipy.special.kl_div(y, mean) + 1e-12
        return np.log(deviance) / 2, (shares * (1 - y / mean)) @ means / deviance / 2

    return loss


def _best_weights(loss: Loss, count: int, evidence: float) -> tuple[float, ...]:
    """The loss is in nats a row, and `evidence` says how many independent rows there are."""

    def objective(logarithms: Floats, kept: Mask) -> tuple[float, Floats]:
        weights = np.zeros(count)
        weights[kept] = scipy.special.softmax(logarithms)
        value, slopes = loss(weights)
        strength = _PRIOR_TASKS / evidence
        gradient = weights[kept] * (slopes[kept] - slopes @ weights) + strength * (kept.sum() * weights[kept] - 1)
        return value - strength * np.log(np.maximum(weights[kept], 1e-300)).sum(), gradient

    weights, kept = np.zeros(count), np.ones(count, dtype=bool)
    # The second search is without the members that the first has dropped.
    for _ in range(2):
        options = {"maxiter": 40, "gtol": 1e-4, "ftol": 1e-6}
        found = scipy.optimize.minimize(objective, np.zeros(kept.sum()), (kept,), "L-BFGS-B", True, options=options)
        weights[kept] = scipy.special.softmax(found.x)
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0.0
        kept = weights > 0
    return tuple((weights / weights.sum()).tolist())


def _spread(held: HeldOut, errors: Floats, offsets: Floats, evidence: float) -> Floats:
    if held.kinds.any():
        # All tasks share an origin's surprise, so its direction says nothing of the next.
        origins = (held.folds == fold for fold in np.unique(held.folds))
        by_origin = np.log([_best_spread(held.take(rows), errors[rows], offsets[rows], evidence) for rows in origins])
        mean = np.average(by_origin, axis=0, weights=_EARLIER_ORIGIN ** np.arange(len(by_origin)))
        spread = np.exp((mean + mean[::-1]) / 2)
    else:
        spread = _best_spread(held, errors, offsets, evidence)
    # The weights were fitted to these very rows, which flatters them the more, the fewer their tasks are.
    tasks = held.episodes * (0.5 - np.abs(np.subtract(SPREAD_LEVELS, 0.5)))
    return np.maximum(spread, spread ** (tasks / (tasks + _TASKS_TO_NARROW)))


def _best_spread(
    held: HeldOut, errors: Floats, offsets: Floats, evidence: float, levels: Sequence[float] = SPREAD_LEVELS
) -> Floats:
    """For each level, the factor on its quantile's offset from the median with the least quantile loss."""

    found = []
    for level in levels:
        offset = offsets[:, np.searchsorted(LEVELS, level)]
        losses = pinball(errors - _FACTORS[:, None] * offset, np.array(level)) @ (held.shares / held.scales) + 1e-12
        # With little evidence, the members' own spread stays.
        found.append(_FACTORS[np.argmin(evidence * np.log(losses) + _FACTOR_PENALTY * np.log(_FACTORS) ** 2)])
    return np.array(found)
