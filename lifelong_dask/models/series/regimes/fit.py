"""A learned mixture of regimes: each task has one of many ways to move, and a scale of its own.

The prior is the regimes' shares and the distribution of the scales, both found by EM. A long history picks its own
dynamics, as exponential smoothing would, and a short one borrows the population's.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of
from lifelong_dask.core.numerics.means import known_mean
from lifelong_dask.core.numerics.quantiles import LEVELS, mean_of
from lifelong_dask.core.records.prior import RegimesRecord
from lifelong_dask.core.records.series import ScalePriorRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.base import Prediction
from lifelong_dask.data.sources import Design, TaskSource
from lifelong_dask.models.base import COLD, Settings, Starts
from lifelong_dask.models.series.quantile_prior import QuantilePrior
from lifelong_dask.models.series.regimes.conditioning import Asked, Conditioned, condition, one_step_variances, patterns
from lifelong_dask.models.series.regimes.dynamics import grid
from lifelong_dask.models.series.response import WIDEST_LOG
from lifelong_dask.models.series.window import WindowReader, Windows

# The power on a window's likelihood, which allows for no regime being quite right.
TEMPERING = 0.6
_KEPT = 12

# The shares are learned from at most so many tasks, and from so much work on those with uneven times.
_MOST_TASKS = 600
_MOST_UNEVEN_WORK = 1e9
# A fit that only weighs the member divides both by this. It still takes a few patterns of times, whatever they cost.
_ROUGH_SAVING, _FEWEST_PATTERNS = 3, 6
# EM updates the shares so many times in each of its stages. Between two stages the scale is fitted again.
_SHARE_UPDATES = (3, 9, 9)


class Histories(NamedTuple):
    """Windows with their effects taken out, against each task's newest row."""

    newest: Floats
    ages: Floats
    changes: Floats
    # The logarithm of a task's mean size, which its scale may follow.
    log_sizes: Floats

    @staticmethod
    def of(reader: WindowReader, windows: Windows, logarithmic: bool) -> "Histories":
        values = reader.values(windows.targets, windows.effects, logarithmic)
        if logarithmic:
            log_sizes = known_mean(reader.response.logarithm(windows.targets), axis=1)
        else:
            log_sizes = np.log(known_mean(np.abs(values), axis=1) + 1e-9 * reader.response.unit)
        ages = windows.periods[:, :1] - windows.periods[:, 1:]
        return Histories(values[:, 0], ages, values[:, 1:] - values[:, :1], np.nan_to_num(log_sizes))

    @property
    def counts(self) -> Ints:
        return np.count_nonzero(~np.isnan(self.ages), axis=1)


def scale_posterior(prior: ScalePriorRecord, histories: Histories, found: Conditioned) -> tuple[Floats, Floats, Floats]:
    """With a task's scale integrated out: its log density and squared scale by regime, and the degrees of freedom."""
    before = prior.df * np.exp(prior.centre + prior.power * histories.log_sizes)
    df, after = prior.df + histories.counts, before + found.squares
    constant = scipy.special.gammaln(df / 2) - scipy.special.gammaln(prior.df / 2) + prior.df / 2 * np.log(before)
    return found.log_density + constant - df / 2 * np.log(after), after / df, df


def _tempered(log_density: Floats) -> Floats:
    """Each task's likelihood under each regime, over that under its best."""
    return np.exp(TEMPERING * (log_density - log_density.max(axis=0)))


@dataclass(frozen=True)
class RegimesPrior(QuantilePrior[Windows]):
    learned: RegimesRecord
    reader: WindowReader

    def start(self, tasks: int) -> Windows:
        return self.reader.start(tasks)

    def update(self, states: Windows, rows: Batch) -> Windows:
        return self.reader.update(states, rows)

    def predict(self, states: Windows, query: Batch) -> Prediction:
        learned, reader, owners = self.learned, self.reader, owners_of(query.sizes)
        histories = Histories.of(reader, states, learned.logarithmic)
        ahead = np.nan_to_num(reader.periods(query) - states.periods[owners, 0])
        found = condition(
            learned.regimes,
            learned.seasonal_periods,
            histories.ages,
            histories.changes,
            Asked(ahead, query.starts),
            True,
        )
        log_density, scales, df = scale_posterior(learned.scale, histories, found)
        weights = learned.shares[:, None] * _tempered(log_density)
        weights = (weights / weights.sum(axis=0))[:, owners]
        change = (weights * found.means).sum(axis=0)
        spread = np.sqrt((weights * (scales[:, owners] * found.variances + (found.means - change) ** 2)).sum(axis=0))
        dfs, indices = np.unique(df, return_inverse=True)
        offsets = spread[:, None] * scipy.special.stdtrit(dfs[:, None], LEVELS).take(indices[owners], axis=0)
        if learned.logarithmic:
            offsets = WIDEST_LOG * np.tanh(offsets / WIDEST_LOG)
        values = (histories.newest[owners] + change)[:, None] + offsets
        values[np.isnan(histories.newest[owners])] = learned.without_rows
        quantiles = reader.targets(values, reader.effect(query)[:, None], learned.logarithmic)
        return reader.response.prediction(mean_of(quantiles), quantiles)

    def to_record(self) -> RegimesRecord:
        return self.learned

    @staticmethod
    def from_record(record: RegimesRecord) -> "RegimesPrior":
        return RegimesPrior(record, WindowReader.model_validate(record.reader.model_dump()))


@dataclass(frozen=True)
class Regimes(Settings):
    scale: str = "identity"

    method = "regimes"
    options: ClassVar = {"scale": ("identity", "log")}
    iterative = True
    reads_coefficients = False

    @classmethod
    def check(cls, design: Design) -> None:
        if design.frequency is None or design.family.kind != "regression":
            raise InputError("regimes forecasts a quantity through time, so it needs --time and a numeric target.")

    def fit(self, tasks: TaskSource, starts: Starts = COLD) -> RegimesPrior:
        sample, logarithmic = tasks.sample, self.scale == "log"
        if sample.batch.weighted:
            raise InputError("regimes counts every row once, so it takes no weights. Use pl-f or auto.")
        reader = WindowReader.of(sample)
        if logarithmic and not reader.response.is_amount:
            raise InputError("regimes:scale=log needs a target that is never negative, and not always zero.")
        seasonal_periods = tuple(
            seasonal_period for seasonal_period in reader.frequency.seasonal_periods if seasonal_period < reader.length
        )
        regimes = _normalised_grid(seasonal_periods, reader.length)
        saving = _ROUGH_SAVING if starts.effort.rough else 1
        batch = sample.batch.between(0, min(len(sample.batch), _MOST_TASKS // saving))
        histories = Histories.of(reader, reader.update(reader.start(len(batch)), batch), logarithmic)
        work = _MOST_UNEVEN_WORK / saving
        few = _affordable(histories, len(regimes), work)
        found = condition(regimes, seasonal_periods, few.ages, few.changes, None, jumps=False)
        shares, scale = _shares_and_scale(few, found, _first_scale(histories, reader, logarithmic))
        regimes = regimes[_distinct_favourites(shares, scale_posterior(scale, few, found)[0])]
        few = _affordable(histories, 4 * len(regimes), work)
        found = condition(regimes, seasonal_periods, few.ages, few.changes, None, jumps=True)
        shares, scale = _shares_and_scale(few, found, scale)
        learned = RegimesRecord(
            reader=reader,
            logarithmic=logarithmic,
            seasonal_periods=seasonal_periods,
            regimes=regimes,
            shares=shares,
            scale=scale,
            without_rows=np.nanquantile(
                histories.newest[:, None] + np.pad(histories.changes, [(0, 0), (1, 0)]), LEVELS
            ),
        )
        return RegimesPrior(learned, reader)


@lru_cache(maxsize=16)
def _normalised_grid(seasonal_periods: tuple[float, ...], length: int) -> Floats:
    """In every regime, the error one step ahead has a variance of 1."""
    regimes = grid(seasonal_periods)
    return regimes / one_step_variances(regimes, seasonal_periods, length)[:, None]


def _affordable(histories: Histories, regimes: int, most_work: float) -> Histories:
    """Tasks with uneven times each need their own factors, so only some of them meet the whole grid."""
    found = list(patterns(histories.ages))
    work = np.cumsum([regimes * (len(pattern) + 20) ** 3 for pattern, _ in found])
    kept = itertools.islice(found, max(int(np.searchsorted(work, most_work)), _FEWEST_PATTERNS))
    tasks = np.sort(np.concatenate([tasks for _, tasks in kept]))
    return Histories._make(array[tasks] for array in histories)


def _first_scale(histories: Histories, reader: WindowReader, logarithmic: bool) -> ScalePriorRecord:
    steps = np.diff(np.pad(histories.changes, [(0, 0), (1, 0)]), axis=1)
    variance = np.nan_to_num(known_mean(steps**2)) or (1.0 if logarithmic else reader.response.unit**2)
    return ScalePriorRecord(centre=float(np.log(variance)), power=0.0, df=0.1)


def _shares_and_scale(
    histories: Histories, found: Conditioned, scale: ScalePriorRecord
) -> tuple[Floats, ScalePriorRecord]:
    count, tasks = found.squares.shape
    shares = np.full(count, 1 / count)
    for stage, updates in enumerate(_SHARE_UPDATES, 1):
        likelihoods = _tempered(scale_posterior(scale, histories, found)[0])
        for _ in range(updates):
            before, inverse_totals = shares, 1 / (shares @ likelihoods)
            # One pseudo-task that is shared among all regimes keeps each of them possible.
            shares = (before * (likelihoods @ inverse_totals) + 1 / count) / (tasks + 1)
        if stage < len(_SHARE_UPDATES):
            scale = _best_scale(histories, before @ (likelihoods * found.squares) * inverse_totals, scale)
    return shares, scale


def _best_scale(histories: Histories, squares: Floats, before: ScalePriorRecord) -> ScalePriorRecord:
    """Tasks that never change would draw the scale to zero for all, so they have no say."""
    moving = squares > 0
    if not moving.any():
        return before.model_copy(update={"df": 4.0})
    squares, counts, log_sizes = squares[moving], histories.counts[moving], histories.log_sizes[moving]
    middle = log_sizes.mean()

    def loss(values: Floats) -> tuple[float, Floats]:
        log_centres, df = values[0] + values[1] * (log_sizes - middle), 2 + np.exp(values[2])
        ratios, after = squares / df * np.exp(-log_centres), (df + counts) / 2
        log_density = scipy.special.gammaln(after) - scipy.special.gammaln(df / 2)
        log_density -= counts / 2 * (np.log(df) + log_centres) + after * np.log1p(ratios)
        by_centre = after * ratios / (1 + ratios) - counts / 2
        by_df = (scipy.special.digamma(after) - scipy.special.digamma(df / 2) - np.log1p(ratios)) / 2 + by_centre / df
        slopes = [by_centre.sum(), by_centre @ (log_sizes - middle), by_df.sum() * (df - 2)]
        penalty, penalty_slopes = values[1] ** 2 / 8 + (values[2] - 1) ** 2 / 2, [0, values[1] / 4, values[2] - 1]
        return float(penalty - log_density.sum()), np.subtract(penalty_slopes, slopes)

    typical = float(np.median(np.log(squares / counts)))
    limits = [(typical - 30, typical + 30), (-2.5, 2.5), (-3, 4)]
    options = {"maxiter": 25, "ftol": 1e-6}
    centre, power, log_df = scipy.optimize.minimize(loss, [typical, 0, 1], jac=True, bounds=limits, options=options).x
    return ScalePriorRecord(centre=centre - power * middle, power=power, df=2 + np.exp(log_df))


def _distinct_favourites(shares: Floats, log_density: Floats) -> Ints:
    """A few regimes that together explain the tasks as the whole grid does, picked one at a time."""
    likelihoods, chosen = _tempered(log_density), [int(shares.argmax())]
    while len(chosen) < _KEPT:
        gains = np.log(likelihoods + (likelihoods[chosen].sum(axis=0) + 1e-12)).sum(axis=1)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
    return np.array(chosen)
