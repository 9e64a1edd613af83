"""Made-up series of many kinds. What they lack, the prior does not know, so a kind of fault is mended here."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.train.pretraining.processes import Processes

_YEAR = 365.25


class Simulator(Processes):
    def __init__(self, rng: np.random.Generator, length: int, cycles: Cycles) -> None:
        super().__init__(rng, length)
        self.cycles = cycles
        # The periods in a day of hours, or else one.
        self.day = cycles.first if 0 < cycles.days < 1 else 1
        self.is_slow = cycles.days > 20 or (not cycles.days and self.happens(0.5))

    def series(self, covariates: int) -> tuple[Floats, Floats]:
        """The target, and the known covariates of shape (periods, covariates)."""
        kinds = [self._economy, self._smoothing, self._growth, self._components, self._switching, self._steady]
        chances = [0.38, 0.19, 0.12, 0.17, 0.03, 0.11] if self.is_slow else [0.06, 0.07, 0.03, 0.62, 0.11, 0.11]
        path = kinds[self.rng.choice(len(kinds), p=chances)]()
        if not self.is_slow and self.happens(0.08):
            # Such as the orders that are open, or a gauge that reports a rolling mean.
            path = scipy.ndimage.uniform_filter1d(path, round(self.between(2, self.day + 3)))
        # Seasons and events are sized against the changes over a few periods, or over a day.
        lag = max(self.day // 2, 2)
        size = np.abs(path[lag:] - path[:-lag]).mean() + 1e-6
        x, effect = self._covariates(covariates)
        seasons = self._seasons()
        if self.day > 1 and self.happens(0.35):
            seasons = seasons * np.exp(self.rng.uniform(0.1, 0.7) * self.regimes(self.between(1, 20) * self.day))
        return self._with_faults(self._measured(path + size * (seasons + self._events() + effect))), x

    def _economy(self) -> Floats:
        """Growth that persists, and wanders about a rate of its own, with recessions."""
        volatility, year = self.volatility(), max(_YEAR / (self.cycles.days or 90), 1)
        growth = self.shocks() * volatility
        if self.happens(0.7):
            growth = self.between(0.05, 1) * growth + self.filtered(self.shocks() * volatility, self.between(0.5, 6))
        if self.happens(0.6):
            growth += self.between(0.1, 1.5) * self.wander(self.between(4, 150))
        if self.happens(0.75):
            growth += self.sign(0.85) * self.between(0.15, 3.5) / min(year, 12) ** 0.25
        if self.happens(0.3):
            growth -= self.between(1, 4) * self.spells(min(self.length / (9 * year), 8), min(year, 20) * 0.7)
        path = np.cumsum(growth)
        if self.happens(0.2):
            path = scipy.signal.lfilter([1], [1, -np.exp(-1 / self.between(6, 80))], growth - growth.mean())
        if self.happens(0.25):
            path += self.between(1, 6) * self.oscillation(self.rng.uniform(4, 10) * min(year, 12))
        return path + self.happens(0.5) * self.between(0.1, 3) * self.shocks() * volatility

    def _smoothing(self) -> Floats:
        """What exponential smoothing assumes: one shock moves the value, the level and a damped slope."""
        shocks, level = self.shocks() * self.volatility(), self.between(0.03, 1.2)
        slope = scipy.signal.lfilter([0, level * self.between(0.005, 0.4)], [1, -self.rng.uniform(0.7, 0.99)], shocks)
        drift = self.happens(0.6) * self.sign(0.75) * self.between(0.02, 1) * (1 if self.is_slow else 0.1 / self.day)
        return shocks * (1 - level) + np.cumsum(level * shocks + self.happens(0.5) * slope + drift)

    def _growth(self) -> Floats:
        """A line, a curve that levels off, a decay, or a product's rise and fall."""
        share = self.time / self.length
        curves = (
            share,
            share ** self.between(0.4, 2.5),
            scipy.special.expit((share - self.rng.uniform(0, 1)) * self.between(4, 25)),
            self.sign() * np.exp(-share * self.between(1, 12)),
            share * np.exp(-share * self.between(2, 10)),
        )
        curve = curves[self.rng.choice(len(curves), p=[0.45, 0.13, 0.17, 0.17, 0.08])]
        noise = self.shocks() + self.happens(0.6) * self.between(0.3, 3) * self.wander(self.between(1, 20))
        return self.sign(0.9) * curve / curve.std() * self.between(3, 600) + noise

    def _components(self) -> Floats:
        """Noise, and levels that return to their mean at several speeds."""
        volatility, day = self.volatility(), self.day
        if day > 1 and self.happens(0.5):
            volatility = volatility * np.exp(self.rng.uniform(0.1, 0.6) * self.profile(day))
        path = self.between(0.03 if day > 1 else 0.1, 1.5) * self.shocks() * volatility
        for chance, shortest, longest in (
            (0.75, 0.7, max(day / 2, 5)),
            (0.65, max(day / 3, 3), 6 * day + 20),
            (0.6, 8 * day + 10, 60 * day + 200),
        ):
            if self.happens(chance + 0.2 * (day > 1)):
                part = self.filtered(self.shocks() * volatility, self.between(shortest, longest))
                if day > 1 and self.happens(0.4):
                    part = self.filtered(part, self.between(0.5, day / 8 + 1))
                    part /= part.std() + 1e-9
                path += self.between(0.25, 2.5) * part
        if day > 1 and self.happens(0.35):
            path += self.between(0.5, 3) * self.regimes(self.between(0.5, 20) * day)
        if self.happens(0.3):
            path += self.between(0.03, 0.6) / np.sqrt(day) * np.cumsum(self.shocks())
        if self.happens(0.3):
            path += self.sign(0.7) * self.between(0.5, 10) * self.time / self.length
        return path + self.happens(0.08) * self.between(0.5, 3) * self.oscillation(self.between(4, 60))

    def _steady(self) -> Floats:
        """Noise about a level, or about a gentle line."""
        return self.shocks() + self.happens(0.4) * self.sign(0.7) * self.between(1, 30) * self.time / self.length

    def _switching(self) -> Floats:
        """Such as a price list, an interest rate, or a machine that is on or off."""
        path = self.regimes(self.between(3, 40) * self.between(1, self.day + 0.01))
        if self.happens(0.4):
            path = np.cumsum(np.diff(path, prepend=0) * self.rng.standard_normal(self.length))
        return path + self.happens(0.8) * self.between(0.02, 0.6) * self.filtered(self.shocks(), self.between(0.3, 10))

    def _seasons(self) -> Floats | float:
        (first, second, days), path = self.cycles, np.zeros(self.length)
        if second and self.day > 1 and self.happens(0.12):
            # The week matters more than the day.
            return self.between(1, 12) * self.season(second) + self.happens(0.5) * self.between(0.1, 1) * self.season(
                first
            )
        if self.cycles.is_fast:
            path += self.happens(0.88 if self.day > 1 else 0.7) * self.between(0.25, 6) * self.season(first)
        elif first and self.happens(0.6 if days else 0.9):
            path += self.between(0.25, 14) * self._yearly(_YEAR / days if days == 7 else first)
        if second and self.day > 1 and self.happens(0.6):
            dates = ((self.time + self.rng.integers(second)) // first).astype(np.int64)
            holidays = self.rng.random(dates[-1] + 1) < self.rng.uniform(0, 0.03)
            off = np.where(
                (dates % 7 == 6) | holidays[dates], 1.0, (dates % 7 == 5) * min(self.rng.uniform(0.3, 1.5), 1)
            )
            path += off * (
                (path.min() - path) * min(self.rng.uniform(0, 1.2), 1)
                + self.between(0.1, 1) * self.profile(first)
                + self.rng.normal(0, 0.5)
            )
            path += self.happens(0.4) * self.between(0.1, 1) * self.profile(second)
        elif second and self.day == 1 and self.happens(0.65):
            path += self.between(0.4, 5) * self._yearly(_YEAR / days if days else second)
        return path

    def _yearly(self, period: float) -> Floats:
        path = self.season(period) if period < 30 else self.profile(period) * (1 + 0.2 * self.wander(period))
        for _ in range(self.rng.integers(1, 5) * (period > 30 and self.happens(0.4))):
            # A feast keeps its weekday or its date.
            turn = round(period / 7) * 7 if period > 300 and self.happens(0.5) else round(period)
            turn = 365 if period > 300 and turn != 364 else turn
            path = path + self.sign(0.7) * self.between(1, 8) * (
                (self.time - self.rng.integers(turn)) % turn < self.rng.choice([1, 1, 2, 3])
            )
        return path

    def _events(self) -> Floats | float:
        """Shifts of the level and of the slope, dips that end, bursts and lone outliers."""
        path, day = np.zeros(self.length), self.day
        if self.happens(0.22):
            path += np.cumsum(self.events(self.between(0.5, 5)) * self.rng.normal(0, self.between(2, 12), self.length))
        if self.is_slow and self.happens(0.25):
            turns = self.events(self.between(1, 8)) * self.rng.normal(0, self.between(0.1, 0.8), self.length)
            path += np.cumsum(scipy.signal.lfilter([1], [1, -np.exp(-1 / self.between(8, 100))], turns))
        if self.happens(0.15):
            path += self.sign(0.25) * self.between(3, 25) * self.spells(self.between(0.7, 3), self.between(1, 10) * day)
        if self.happens(0.2):
            path += (
                self.sign(0.65)
                * self.between(2, 12)
                * self.bursts(self.between(1, self.length / 30 + 2), self.between(0.5, 5))
            )
        if self.happens(0.2):
            path += self.events(self.length * self.between(0.003, 0.04)) * self.rng.normal(
                self.rng.normal(0, 3), 5, self.length
            )
        return path

    def _covariates(self, count: int) -> tuple[Floats, Floats]:
        x, effect = np.empty((self.length, count)), np.zeros(self.length)
        for index in range(count):
            values = self.wander(self.between(0.5, 5 * max(self.day, 3)))
            if self.day > 1:
                values = self.filtered(values, self.day / 8)
                values = values / values.std() + self.rng.uniform(0, 2) * self.season(self.day)
            elif self.happens(0.45):
                values = (values > self.rng.uniform(0, 1.8)) * 1.0
            if index and self.happens(0.3):
                values = values + self.sign() * x[:, 0]
            x[:, index] = values = (values - values.mean()) / (values.std() + 1e-9)
            if self.happens(0.45):
                values = np.logaddexp(0, 2 * self.sign() * values - self.rng.normal()) / 1.5
            strength = 1 + self.between(0.03, 0.5) * self.wander(self.between(self.day + 5, self.length + 10))
            effect += self.happens(0.65) * self.sign() * self.between(0.15, 3) * strength * values
        return x, effect

    def _measured(self, path: Floats) -> Floats:
        """As a plain number, an amount that varies in proportion, one that is often zero, a count or a share."""
        standard = (path - path.mean()) / (path.std() + 1e-9)
        kind = self.rng.choice(
            6, p=[0.1, 0.33, 0.37, 0.03, 0.14, 0.03] if self.is_slow else [0.16, 0.24, 0.29, 0.11, 0.16, 0.04]
        )
        if kind == 0:
            return standard + self.rng.normal(0, 1.5)
        if kind == 1:
            return standard - standard.min() + self.happens(0.92) * self.between(0.3, 40)
        if kind == 2:
            return np.exp(np.clip(standard, -6, 6) * self.between(0.06, 1.6 if self.cycles.days > 100 else 1.1))
        if kind == 3:
            return np.maximum(standard + self.rng.normal(0.5, 0.8), 0)
        if kind == 5:
            share = (standard + self.rng.normal(0.5, 1)) * self.between(0.5, 3)
            return scipy.special.expit(share) if self.happens(0.6) else np.clip(share, -1.5, 1.5) + 1.5
        rate = self.between(0.03, 100) * np.exp(np.clip(standard, -4, 4) * self.between(0.05, 1))
        if self.happens(0.25):
            # A part that is phased in or out.
            rate = rate * np.exp(self.sign(0.35) * self.between(0.5, 6) * (self.time / self.length - 0.5))
        if self.happens(0.6):
            shape = self.between(0.3, 30) * max(np.sqrt(rate.mean()) / 2, 1)
            rate = rate * self.rng.gamma(shape, 1 / shape, self.length)
        return self.rng.poisson(rate).astype(np.float64)

    def _with_faults(self, y: Floats) -> Floats:
        """Closures, late openings, rounding and gaps."""
        first, is_count = self.cycles.first, (y == np.rint(y)).all()
        if y.min() >= 0:
            if self.happens(0.1):
                y[self.spells(self.between(1, 3), self.between(2, 8) * self.day) > 0] *= self.rng.uniform(0.1, 0.75)
            if self.happens(0.08):
                y = y * (
                    1 + self.rng.uniform(0.2, 0.95) * self.dips(self.between(0.7, 2), self.between(2, 10) * self.day)
                )
            if self.day == 1 and self.happens(0.03 if self.is_slow else 0.12):
                # Promotions that were not announced.
                lifts = self.events(self.length * self.between(0.03, 0.3)) * self.rng.lognormal(0, 0.4, self.length)
                y = y * (1 + self.between(0.3, 6) * lifts)
            if self.happens(0.06):
                y[: self.rng.integers(self.length)] = 0
            if self.happens(0.02 if self.is_slow else 0.12):
                y[self.spells(self.length / self.day * self.between(0.004, 0.04), 0.3 * self.day**1.3) > 0] = 0
            if self.happens(0.04):
                y[self.spells(1.5, self.between(3, 30) * self.day) > 0] = 0
            if first and self.happens(0.06 if self.cycles.is_fast else 0.015):
                y[self._closed()] = 0
        y = np.rint(y) if is_count else y
        if self.happens(0.08):
            grain = np.abs(np.diff(y)).mean() * self.between(0.3, 3) + 1e-12
            y = np.round(y / grain) * grain
        if self.happens(0.1):
            y[self.rng.random(self.length) < self.between(0.01, 0.6)] = np.nan
        if self.happens(0.06):
            y[self.spells(3, self.between(2, 10) * self.day) > 0] = np.nan
        if first > 3 and self.happens(0.08 if self.cycles.is_fast else 0.02):
            y[self._closed()] = np.nan
        return y

    def _closed(self) -> np.ndarray:
        first = self.cycles.first
        return (self.time + self.rng.integers(first)) % first < max(
            first * self.rng.uniform(0.1, 0.7 if first > 7 else 0.3), 1
        )

    def slipped(self, value: float) -> float:
        """A last value as it may be reported: of a period that is not over, or with its decimal point moved."""
        return value * (
            self.rng.uniform(0.02, 0.75)
            if self.happens(0.55)
            else self.rng.choice([0, 0, 0, 0, 0.01, 0.1, 10, 100, 1000])
        )
