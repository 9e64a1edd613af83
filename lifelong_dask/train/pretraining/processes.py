"""The random processes that simulated series are made of."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats


class Processes:
    """Each call draws its own parameters, and gives one path of about unit size."""

    def __init__(self, rng: np.random.Generator, length: int) -> None:
        self.rng, self.length, self.time = rng, length, np.arange(length, dtype=np.float64)

    def happens(self, chance: float) -> bool:
        return self.rng.random() < chance

    def between(self, low: float, high: float) -> float:
        """Uniform in its logarithm."""
        return float(low * (high / low) ** self.rng.random())

    def sign(self, chance_of_plus: float = 0.5) -> int:
        return 1 if self.happens(chance_of_plus) else -1

    def shocks(self) -> Floats:
        """Normal, heavy-tailed or skewed."""
        values, kind = self.rng.standard_normal(self.length), self.rng.random()
        if kind < 0.45:
            return values * np.exp(self.rng.uniform(0.2, 0.7) * self.rng.standard_normal(self.length) - 0.2)
        if kind < 0.6:
            skew = self.rng.uniform(0.2, 0.7)
            return self.sign(0.7) * (np.exp(skew * values - skew**2 / 2) - 1) / skew
        return values

    def filtered(self, values: Floats, memory: float) -> Floats:
        """An autoregression of order 1 that starts in its stationary state."""
        keep = np.exp(-1 / memory)
        start = [keep * self.rng.standard_normal()]
        return scipy.signal.lfilter([np.sqrt(1 - keep**2)], [1, -keep], values, zi=start)[0]

    def wander(self, memory: float) -> Floats:
        return self.filtered(self.rng.standard_normal(self.length), memory)

    def volatility(self) -> Floats | float:
        if self.happens(0.35):
            return 1.0
        return np.exp(self.rng.uniform(0.1, 0.7) * self.wander(self.between(4, max(self.length / 2, 8))))

    def oscillation(self, period: float) -> Floats:
        """A cycle whose length and height vary, as the business cycle's do."""
        radius = np.exp(-1 / (period * self.between(0.15, 1.5)))
        path = scipy.signal.lfilter([1], [1, -2 * radius * np.cos(2 * np.pi / period), radius**2], self.shocks())
        return path / (path.std() + 1e-9)

    def events(self, count: float) -> Floats:
        """About so many ones."""
        return (self.rng.random(self.length) < count / self.length) * 1.0

    def regimes(self, duration: float) -> Floats:
        """A level that holds for a while, and then is a new one or returns to one of a few."""
        changes = np.cumsum(self.rng.random(self.length) < 1 / duration)
        levels = self.rng.standard_normal(changes[-1] + 1)
        if self.happens(0.4):
            levels = self.rng.standard_normal(3)[self.rng.integers(self.rng.integers(2, 4), size=len(levels))]
        return levels[changes]

    def spells(self, count: float, duration: float) -> Floats:
        """One during each of about so many spells."""
        inside = np.zeros(self.length)
        for start in self.rng.integers(self.length, size=self.rng.poisson(count)):
            inside[start : start + 1 + int(self.rng.exponential(duration))] = 1.0
        return inside

    def bursts(self, count: float, memory: float) -> Floats:
        """Jumps that die away."""
        jumps = self.events(count) * self.rng.exponential(size=self.length)
        return scipy.signal.lfilter([1], [1, -np.exp(-1 / memory)], jumps)

    def dips(self, count: float, duration: float) -> Floats:
        """About so many falls from 0 to -1, each with a recovery that takes longer."""
        path = np.zeros(self.length)
        for start in self.rng.integers(self.length, size=self.rng.poisson(count)):
            fall, recovery = self.between(0.1, 0.6) * duration, self.between(0.5, 2) * duration
            path = np.minimum(path, np.interp(self.time, start + np.array([0, fall, fall + recovery]), [0, -1, 0]))
        return path

    def profile(self, period: float) -> Floats:
        """One fixed season: smooth, rough, with peaks, with a plateau such as working hours, or built up and reset."""
        size, kind = round(period), self.rng.random()
        turn = np.arange(size) / size
        if kind < 0.55 or (kind < 0.7 and size > 60):
            harmonics = np.arange(1, min(max(size // 2, 1), 10) + 1)
            heights = self.rng.standard_normal(len(harmonics)) / harmonics ** self.rng.uniform(0.5, 2.5)
            shape = heights @ np.cos(2 * np.pi * (np.outer(harmonics, turn) + self.rng.random((len(harmonics), 1))))
        elif kind < 0.7:
            shape = self.rng.standard_t(4, size)
        elif kind < 0.85:
            distances = (turn[:, None] - self.rng.random(self.rng.integers(1, 4)) + 0.5) % 1 - 0.5
            width = max(self.between(0.02, 0.15), 0.5 / size)
            shape = np.exp(-np.square(distances / width)) @ self.rng.uniform(0.3, 1, distances.shape[1])
        elif kind < 0.89:
            shape = np.roll(
                np.maximum(turn - self.rng.uniform(0, 0.4), 0) ** self.between(0.3, 2), self.rng.integers(size)
            )
        else:
            wave = np.cos(2 * np.pi * (turn + self.rng.random())) + self.rng.uniform(-0.6, 0.6)
            shape = np.tanh(self.between(2, 20) * wave) + 0.15 * np.sin(4 * np.pi * (turn + self.rng.random()))
        shape = (shape - shape.mean()) / (shape.std() + 1e-9)
        return shape[(self.time % period / period * size + 1e-6).astype(np.int64) % size]

    def season(self, period: float) -> Floats:
        """One whose height and shape may change."""
        path = self.profile(period)
        if self.happens(0.7):
            path = path * (1 + self.between(0.04, 0.45) * self.wander(period * self.between(0.5, 30)))
        for _ in range(2 * self.happens(0.6)):
            path = path + self.between(0.03, 0.45) * self.profile(period) * self.wander(period * self.between(0.4, 30))
        return path
