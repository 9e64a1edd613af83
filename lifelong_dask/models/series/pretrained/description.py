"""A context as the network sees it for one step ahead, in terms that hold for any scale and frequency.

Candidates are simple forecasts, which the network weighs. Traits say how the series behaves, and how such forecasts
would have done in it. A change to either needs new weights, and a new format for priors that hold the old ones.
"""

from typing import Any, NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.decomposition import Season, scale_of, without_outliers
from lifelong_dask.models.series.contexts.gaps import (
    Lookup,
    by_cycle,
    decays,
    mean,
    older,
    ranked,
    recent_means,
    without_gaps,
    zeroed,
)
from lifelong_dask.models.series.contexts.question import Question, spans_of
from lifelong_dask.models.series.pretrained.kriging import kriged
from lifelong_dask.models.series.pretrained.own_effects import own_effects

CANDIDATES, TRAITS = 83, 85
# In units of a typical error.
_FARTHEST = 20.0
_LEVEL_HALF_LIVES, _SLOPE_HALF_LIVES = (1, 2.5, 6, 16, 48, 160, 1000), (1.5, 4, 10, 30, 100)
_DAMPING = 0.8
_PAST_ORIGINS, _SEASONS_BACK = 12, 14
# Traits are measured on so many of the latest periods.
_MEASURED = 700


class Description(NamedTuple):
    """For each row. Its target is `base + unit × z`, and the candidates are values of z."""

    features: Floats
    base: Floats
    unit: Floats
    # The z of zero, if the context has no negative value, and else −∞.
    floor: Floats


def describe(question: Question, cycles: Cycles, usual_scale: float, dtype: Any = np.float64) -> Description:
    with np.errstate(all="ignore"):
        parts = [_Describer(part, cycles, usual_scale, dtype).description() for part in question.parts()]
    return Description._make(map(np.concatenate, zip(*parts, strict=True)))


def _correlation(one: Floats, other: Floats) -> Floats:
    """About zero, and drawn toward it where there are few pairs."""
    products = one * other
    pairs = (~np.isnan(products)).sum(axis=1)
    return mean(products, axis=1) / (mean(one * one + other * other, axis=1) / 2 + 1e-9) * pairs / (pairs + 2)


class _Describer:
    """Values are in scales from the last one. `own` lacks the covariates' effect, `clean` the outliers too, and
    `level` the first season as well.
    """

    def __init__(self, question: Question, cycles: Cycles, usual_scale: float, dtype: Any) -> None:
        y, x, self.owners, self.ahead, x_ahead = question
        self.y, self.cycles, self.spans = y, cycles, spans_of(y)
        self.last, self.scale = zeroed(without_gaps(y)[:, 0]), scale_of(y, usual_scale)
        z = np.clip((y - self.last[:, None]) / self.scale[:, None], -1e5, 1e5).astype(dtype)
        self.effects = own_effects(z, x, self.owners, x_ahead, cycles)
        self.own = z - self.effects.past
        self.clean = without_outliers(self.own, cycles.first)
        self.season = Season.of(self.clean, cycles.first, self.spans)
        self.level = self.season.removed_from(self.clean)
        self.packed, self.packed_own = without_gaps(self.level), without_gaps(self.own)
        # The level with its outliers.
        self.packed_rough = without_gaps(self.season.removed_from(self.own))
        self.owns, self.cleans, self.levels = (Lookup(each, self.owners) for each in (self.own, self.clean, self.level))
        self.phase, self.steps = -self.ahead % max(cycles.first, 1), self.ahead.astype(dtype)
        self.seasonal = self.season.trusted[self.owners, self.phase]
        self.means = zeroed(recent_means(self.packed, _LEVEL_HALF_LIVES))
        self.zero, self.is_amount = (-self.last / self.scale).astype(dtype), np.asarray(~(y < 0).any(axis=1))
        self.nothing, self.now = np.full(len(self.owners), np.nan, dtype), np.zeros_like(self.ahead)
        # What the parts below find. Sizes are in scales, and become traits once the unit is known.
        self.candidates: list[Floats] = []
        self.sizes: list[Floats] = []
        self.traits: list[Any] = []

    def description(self) -> Description:
        self._levels_and_trends()
        self._first_season()
        self._median_season(max(self.cycles.first, 1), 7 if self.cycles.first else 24)
        self._median_season(self.cycles.second, 8)
        self._without_both_seasons()
        peak = self._second_season()
        errors = self._past_origins()
        self._behaviour()
        base = self.means[:2].mean(axis=0)[self.owners] + self.seasonal
        # Where the context is too short to have tried this step, errors are taken to grow slowly with it.
        tried = np.minimum(self.spans[self.owners] / (self.ahead + 2), 6) * ~np.isnan(errors)
        unit = ((tried * zeroed(errors) + 0.7 * self.steps**0.3) / (tried + 1)).astype(base.dtype)
        # A day that stood out in earlier years must lie within the candidates' reach.
        unit = np.hypot(unit, zeroed(peak - base) / 6)
        zero = self.zero[self.owners] - self.effects.ahead
        self.candidates += [np.where(self.is_amount[self.owners], zero, np.nan)]
        lately = zeroed(recent_means(np.where(np.isnan(self.own), np.nan, self.effects.past), (2, 24)))
        self.candidates += [*(base + lately[:, self.owners] - self.effects.ahead), base + self.effects.lately]
        features = np.empty((CANDIDATES + TRAITS, len(base)), base.dtype)
        features[:CANDIDATES] = np.clip((np.array(self.candidates) - base) / unit, -_FARTHEST, _FARTHEST)
        sizes = np.log(np.minimum(np.array(self.sizes) / unit, _FARTHEST) + 0.03) / 2
        height = np.arcsinh(np.clip((base - zero) / unit, -1e3, 1e3)) / 3
        for row, trait in zip(features[CANDIDATES:], (*sizes, *self.traits, height, np.log(unit) / 2), strict=True):
            row[:] = trait
        scale, floor = self.scale[self.owners], np.where(self.is_amount[self.owners], (zero - base) / unit, -np.inf)
        base = self.last[self.owners] + scale * (base + self.effects.ahead)
        return Description(np.ascontiguousarray(zeroed(features).T), base, scale * unit, floor)

    def _levels_and_trends(self) -> None:
        owners, first = self.owners, max(self.cycles.first, 3)
        latest, unclipped = self.packed_own[:, 0], self.packed_rough[:, 0]
        levels = [*self.packed[:, :4].T, unclipped, *self.means, ranked(self.packed[:, :5].T, [0.5])[0]]
        found = [each[owners] for each in levels]
        found += [self.levels.mean_from(self.now + back, first) for back in (0, first)]
        weights, ages = decays(_SLOPE_HALF_LIVES, self.y), np.arange(self.y.shape[1], dtype=np.float64)[:, None]
        seen, values = ~np.isnan(self.level) * 1.0, zeroed(self.level).astype(np.float64)
        mass = seen @ weights
        age, square, value, product = (
            each / mass
            for each in (
                seen @ (weights * ages),
                seen @ (weights * ages**2),
                values @ weights,
                values @ (weights * ages),
            )
        )
        lines = (value * age - product) / (square - age**2 + 0.01)
        starts = (value + lines * age).T.astype(self.level.dtype)[:, owners]
        slopes, now = lines.T.astype(self.level.dtype)[:, owners], self.packed[owners, 0]
        damped = _DAMPING * (1 - _DAMPING ** np.minimum(self.steps, 60)) / (1 - _DAMPING)
        height = np.where(self.is_amount[owners], np.maximum(now - self.zero[owners], 1.0), np.nan)
        compound = height * np.expm1(np.clip(slopes[1] / height * self.steps, -3, 2))
        drift = recent_means(self.packed - older(self.packed, 1), (0.5, 1000))[:, owners]
        found += [*(now + slopes * self.steps), *starts[1:4], *(now + slopes[:2] * damped), now + compound]
        found += [now + drift[0] * damped, now + drift[1] * self.steps]
        self.candidates += [each + self.seasonal for each in found]
        recent = self.packed_own[:, : int(np.clip(2 * self.cycles.second * (self.cycles.days < 1), 60, _MEASURED))]
        self.candidates += [latest[owners], *ranked(recent.T, [0, 0.1, 0.5, 0.9, 1])[:, owners]]

    def _same_phase(self, length: int, count: int) -> Ints:
        """The latest ages that lie whole seasons before each step. Without that season, they lie beyond the context."""
        return (
            -self.ahead % length + length * np.arange(count)[:, None]
            if length
            else np.full((count, len(self.ahead)), 2**30)
        )

    def _first_season(self) -> None:
        owners, length, season = self.owners, self.cycles.first, self.season
        ages, near = self._same_phase(length, _SEASONS_BACK), max(length // 16, 1)
        values, now = self.owns.at(ages), self.means[:2].mean(axis=0)[owners]
        around = sum(season.profiles[0][owners, (self.phase + shift) % max(length, 1)] for shift in (-near, near)) / 2
        growth = (self.means[1] - self.zero) / np.maximum(season.level - self.zero, 1.0)
        scaled = self.seasonal * np.where(self.is_amount, np.clip(growth, 0, 5), np.nan)[owners]
        self.candidates += [now + each for each in (*season.profiles[:, owners, self.phase], around, scaled)]
        self.candidates += [*values[[0, 1, 2, 6]], mean(values[:3]), mean(values[:7]), mean(values)]
        self.candidates += [*ranked(values[:7], [0, 0.5, 1])]
        # Last season's value, moved by how the latest periods compare with those a season before.
        changes = recent_means(self.clean - older(self.clean, length or 2**30), (1, max(length / 2, 3)))[:, owners]
        seasons_ahead = ((ages[0] + self.ahead) / max(length, 1)).astype(now.dtype)
        self.candidates += [values[0] + changes[0], values[0] + changes[1] * seasons_ahead]
        # As the earlier seasons went on from here, each smoothed. The median is proof against one odd season.
        few = max(length // 12, 1)
        onward = self.cleans.mean_from(
            ages[:5] - near * (length > 12), 1 + 2 * near * (length > 12)
        ) - self.cleans.mean_from(ages[:5] + self.ahead, few)
        self.candidates += [
            self.cleans.mean_from(self.now, few) + ranked(onward, [0.5])[0],
            *self._analogues(ages, values),
        ]
        spread = np.abs(values[:7] - mean(values[:7]))
        self.sizes += [mean(spread), np.abs(season.trusted).mean(axis=1)[owners]]
        zeros = Lookup(np.where(np.isnan(self.y), np.nan, self.y == 0), owners).at(ages[:7])
        self.traits += [season.agreement[owners], mean(zeros), np.log1p((~np.isnan(values)).sum(axis=0)) / 2]

    def _analogues(self, ages: Ints, values: Floats) -> list[Floats]:
        """The earlier seasons count by how much the periods before them were like the latest ones."""
        if not (length := self.cycles.first):
            return [self.nothing] * 2
        cycles, recency = (
            by_cycle(self.clean, length),
            decays((max(length / 3, 2),), np.empty((0, length), values.dtype))[:, 0],
        )
        differences = cycles[:, :1] - cycles
        mass = ~np.isnan(differences) @ recency
        by_cycles = (zeroed(each) @ recency / mass for each in (differences, np.abs(differences)))
        back = (ages + self.ahead) // length
        shifts, distances = (Lookup(each, self.owners).at(back) for each in by_cycles)
        weights = zeroed((distances + 0.1) ** -3 + 0 * values)
        return [(weights * zeroed(each)).sum(axis=0) / weights.sum(axis=0) for each in (values, values + shifts)]

    def _median_season(self, length: int, count: int) -> None:
        """Each phase's median over the latest seasons, which a dip in one of them does not move."""
        if not length:
            self.candidates += [self.nothing] * 5
            self.sizes += [self.nothing] * 6
            return
        owners, phase, near = self.owners, -self.ahead % length, max(self.cycles.first / 3, 3)
        cycles = by_cycle(self.own[:, : count * length], length)
        medians = ranked(cycles.transpose(1, 0, 2).reshape(cycles.shape[1], -1), [0.5]).reshape(-1, 1, length)
        left = without_gaps((cycles - medians).reshape(len(cycles), -1))
        median, shift = medians[owners, 0, phase], recent_means(left, (near,))[0]
        shifts = ranked(left[:, :3].T, [0.5])[0], shift, 0 * shift
        self.candidates += [median + each[owners] for each in shifts]
        # An amount's season grows with its level.
        usual = np.where(self.is_amount, np.maximum(recent_means(medians[:, 0], (near,))[0] - self.zero, 1.0), np.nan)
        self.candidates += [median + (median - self.zero[owners]) * np.clip(shift / usual, -1, 3)[owners]]
        low, high = ranked(left[:, : max(200, 2 * length)].T, [0.1, 0.9])
        self.candidates += [median + low[owners]]
        sizes = *ranked(np.abs(left[:, :200]).T, [0.6, 0.9]), *recent_means(np.abs(left), (near * 0.75,))
        self.sizes += [size[owners] for size in (*sizes, np.abs(low), np.abs(high))]
        self.sizes += [ranked(np.abs(cycles[owners, :, phase] - median[:, None]).T, [0.7])[0]]

    def _without_both_seasons(self) -> None:
        """What is left of a departure from both seasons so far ahead."""
        owners, ahead, first = self.owners, self.ahead, max(self.cycles.first, 3)
        season = Season.of(self.level, self.cycles.second, self.spans)
        rest = season.removed_from(self.level)
        seasonal = self.seasonal + season.trusted[owners, -ahead % max(self.cycles.second, 1)]
        same, later = (self._same_phase(length, 2) for length in (first, self.cycles.second))
        ages = np.array([*(self.now + np.arange(3)[:, None]), *same, same[0] + ahead, later[0], later[0] + ahead])
        linear = kriged(rest, owners, ahead, ages, max(20 * first, 60))
        levels = recent_means(without_gaps(rest), (0.3, first / 4, first, 6 * first))[:, owners]
        self.candidates += [each + seasonal for each in (linear.forecast, *levels)]
        self.sizes += [linear.deviation, mean(np.abs(season.trusted), axis=1)[owners]]
        rests, targets = Lookup(rest, owners), self._same_phase(self.cycles.second or first, 6)
        met = rests.at(targets)
        for guess in (rests.at(targets + ahead), rests.mean_from(targets + ahead, 3 * first)):
            self.sizes += [mean(np.abs(met - guess))]
        self.sizes += [recent_means(np.abs(rest - older(rest, 1)), (first,))[0, owners]]
        self.traits += [linear.persistence, season.agreement[owners]]

    def _second_season(self) -> Floats:
        """Gives the mean of its earlier values, moved to the present level."""
        first, length = max(self.cycles.first, 1), self.cycles.second
        ages = self._same_phase(length, 8)
        values, now = self.owns.at(ages), self.levels.mean_from(self.now, first)
        moved = values + now - self.levels.mean_from(ages + self.ahead, first)
        width = max(first // 4, 2) if self.cycles.days < 1 else 2 * first
        onward = self.levels.mean_from(ages[:4] - width // 2, width) - self.levels.mean_from(
            ages[:4] + self.ahead, 2 * first
        )
        self.candidates += [*values[:2], mean(values[:4]), ranked(values, [0.5])[0], moved[0], mean(moved)]
        # A year of days is a day or two longer than its 52 weeks.
        same_date = self.levels.at(ages[0] + 1) - self.levels.mean_from(ages[0] - first, 2 * first + 1)
        self.candidates += [
            self.levels.mean_from(self.now, 2 * first) + mean(onward) + self.seasonal,
            now + same_date + self.seasonal,
        ]
        deviations = self.level - recent_means(self.level, (1000,))[0][:, None]
        changes = self.level - older(self.level, first)
        agreements = [_correlation(each, older(each, length or 2**30))[self.owners] for each in (deviations, changes)]
        self.sizes += [mean(np.abs(values - mean(values)))]
        self.traits += [*agreements, np.log1p((~np.isnan(values)).sum(axis=0)) / 2]
        return mean(moved)

    def _past_origins(self) -> Floats:
        """How simple rules did this far ahead from earlier origins. Gives a typical error."""
        cycles, ahead, first = self.cycles, self.ahead, max(self.cycles.first, 3)
        targets = (
            self._same_phase(first, _PAST_ORIGINS)
            if cycles.is_fast
            else np.arange(_PAST_ORIGINS)[:, None] * -(-ahead // 3)
        )
        origins, met = targets + ahead, self.levels.at(targets)
        then, short, long = (
            self.levels.at(origins),
            self.levels.mean_from(origins, first),
            self.levels.mean_from(origins, 8 * first),
        )
        change = met - then
        by_rule = [change, met - short, met - long, change - (then - self.levels.at(origins + ahead))]
        for length in (cycles.first, cycles.second):
            back = -(-ahead // length) * length if length else 2**30
            by_rule.append(self.cleans.at(targets) - self.cleans.at(targets + back))
        errors = [mean(np.abs(each)) for each in by_rule]
        self.sizes += [
            *errors,
            mean(np.abs(change - mean(change))),
            mean(np.abs(change[:3])),
            ranked(np.abs(by_rule[3]), [0.5])[0],
        ]
        # A regression of the target on the last value, both about the long mean.
        persistence = mean((met - long) * (then - long)) / (mean(np.square(then - long) + 0 * met) + 0.05)
        now, usual = self.packed[self.owners, 0], self.levels.mean_from(self.now, 8 * first)
        reverted = usual + np.clip(persistence, -0.5, 1.5) * (now - usual)
        self.candidates += [now + mean(change) + self.seasonal, reverted + self.seasonal]
        self.traits += [np.clip(persistence, -1, 2), mean(np.sign(change)), (~np.isnan(change)).mean(axis=0)]
        return mean(np.array(errors[:3]))

    def _behaviour(self) -> None:
        y, level = without_gaps(self.y)[:, :_MEASURED], self.packed[:, :_MEASURED]
        changes = {lag: level - older(level, lag) for lag in (1, 2, 4, 12, 36)}
        rough = self.packed_rough[:, :_MEASURED]
        rough = rough - older(rough, 1)
        sizes = [mean(np.abs(each), axis=1) for each in changes.values()]
        sizes += [*recent_means(np.abs(changes[1]), (1.5, 6, 24)), np.sqrt(mean(np.square(rough), axis=1))]
        sizes += [
            ranked(np.abs(changes[1][:, :100]).T, [0.5])[0],
            mean(np.abs(self.effects.past + 0 * self.own), axis=1),
        ]
        sizes += [mean(np.abs(level - mean(level, axis=1)[:, None]), axis=1)]
        self.sizes += [each[self.owners] for each in sizes]
        centred = {lag: each - mean(each, axis=1)[:, None] for lag, each in changes.items()}
        traits = [
            _correlation(centred[lag], older(centred[lag], apart))
            for lag, apart in ((1, 1), (1, 2), (1, 3), (2, 2), (4, 4), (12, 12))
        ]
        traits += [
            mean(changes[lag], axis=1) / (size + 1e-6)
            for lag, size in zip((1, 4, 12), (sizes[0], *sizes[2:4]), strict=True)
        ]
        about = level - mean(level, axis=1)[:, None]
        traits += [
            np.arcsinh(mean(about**3, axis=1) / (mean(about**2, axis=1) + 1e-6) ** 1.5),
            mean(np.sign(centred[1]), axis=1),
        ]
        count, absent = (~np.isnan(self.y)).sum(axis=1), 0 * y
        traits += [*recent_means((y == 0) + absent, (1, 6, 100)), *recent_means((y == older(y, 1)) + absent, (3, 100))]
        traits += [mean((y == np.fmax.reduce(y, axis=1)[:, None]) + absent, axis=1), self.is_amount * 1.0]
        traits += [np.log1p(count) / 3, 2 / (count + 1), count / np.maximum(self.spans, 1), self.effects.explained]
        self.traits += [each[self.owners] for each in traits]
        shares = [np.minimum(self.steps / (length or np.inf), 4) / 2 for length in self.cycles[:2]]
        self.traits += [np.log(self.steps) / 2, 1 / self.steps, *shares, *self.cycles.traits()]
