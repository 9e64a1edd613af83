"""Examples for the network: origins in simulated series, described as a user's series will be."""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.pretrained.description import describe
from lifelong_dask.models.series.pretrained.network import Examples, Network, Training, trained
from lifelong_dask.train.pretraining.simulator import Simulator

# What the weights that ship were trained on. Three times as much training forecasts real series no better.
SHARDS, PASSES = 160, 8
_WIDTHS = (192, 160, 160)
_SLIP_CHANCE = 0.025
# The share of contexts that are cut short, as those of new series are.
_SHORT_SHARE = 0.3


class _Kind(NamedTuple):
    cycles: Cycles
    horizons: tuple[int, ...]
    # In one shard. A long series is dear, so it gives more examples.
    series: int
    origins: int
    steps: int


_KINDS = (
    _Kind(Cycles(0, 0, 365.2425), (4, 6, 12), 330, 3, 4),
    _Kind(Cycles(4, 0, 91.31), (4, 8, 16), 330, 3, 4),
    _Kind(Cycles(12, 0, 30.44), (6, 12, 18, 36), 420, 3, 5),
    _Kind(Cycles(52, 0, 7), (4, 13, 26, 60), 260, 3, 5),
    _Kind(Cycles(7, 364, 1), (7, 28, 28, 120), 180, 4, 7),
    _Kind(Cycles(24, 168, 1 / 24), (24, 48, 168, 400), 170, 4, 9),
    _Kind(Cycles(48, 336, 1 / 48), (48, 336), 16, 4, 14),
    _Kind(Cycles(96, 672, 1 / 96), (96, 400), 16, 4, 16),
    _Kind(Cycles(288, 2016, 1 / 288), (60, 288, 600), 12, 4, 16),
)


def shard(seed: int, number: int) -> Floats:
    """About 35,000 rows of features, each followed by its z and its floor."""
    rng = np.random.default_rng([seed, number])
    numbered = [
        _Kind(Cycles(int(season), 0, 0), (6, 24, 100), 60, 3, 4)
        for season in (0, 0, rng.integers(2, 14), rng.integers(14, 100))
    ]
    parts = [
        _examples(rng, kind._replace(series=round(share * kind.series)), covariates)
        for kind in (*_KINDS, *numbered)
        for covariates, share in ((0, 0.75), (int(rng.integers(1, 5)), 0.25))
    ]
    return np.concatenate(parts)


def _examples(rng: np.random.Generator, kind: _Kind, covariates: int) -> Floats:
    context = kind.cycles.context(1)
    length = int(1.3 * context) + max(kind.horizons)
    y, x = (
        np.full((kind.series * kind.origins, context), np.nan),
        np.full((kind.series * kind.origins, context, covariates), np.nan),
    )
    asked = []
    for series in range(kind.series):
        simulator = Simulator(rng, length, kind.cycles)
        values, known = simulator.series(covariates)
        seen = np.flatnonzero(~np.isnan(values))
        for owner in range(series * kind.origins, (series + 1) * kind.origins) if len(seen) > 1 else ():
            origin = seen[int((len(seen) - 1) * rng.random() ** 0.8)]
            shown = min(
                origin + 1, int(simulator.between(1.5, context)) if simulator.happens(_SHORT_SHARE) else context
            )
            ages = origin - np.arange(shown)
            y[owner, :shown], x[owner, :shown] = values[ages], known[ages] + 0 * values[ages, None]
            if simulator.happens(_SLIP_CHANCE):
                y[owner, 0] = simulator.slipped(y[owner, 0])
            targets = origin + 1 + rng.integers(rng.choice(kind.horizons), size=kind.steps)
            targets = targets[targets < length]
            targets = targets[~np.isnan(values[targets])]
            asked.append((np.full(len(targets), owner), targets - origin, known[targets], values[targets]))
    owners, ahead, x_ahead, met = map(np.concatenate, zip(*asked, strict=True))
    found = describe(Question(y, x, owners, ahead, x_ahead), kind.cycles, 1.0, np.float32)
    z, floor = np.clip([(met - found.base) / found.unit, found.floor], -1e4, 1e4)
    return np.column_stack([found.features, z, floor]).astype(np.float16)


def examples_of(rows: Floats) -> Examples:
    return Examples(
        rows[:, :-2], rows[:, -2].astype(np.float32), rows[:, -1].astype(np.float32), np.ones(len(rows), np.float32)
    )


def pretrained(rows: Floats, seed: int, passes: float) -> Network:
    rng, examples, batch = np.random.default_rng(seed), examples_of(rows), 1_024
    training = Training(
        max(int(passes * len(rows) / batch), 1), 3e-3, batch, 0.05, toward_start=False, least_spread=0.12
    )
    *_, network = trained(Network.new(examples.features.shape[1], _WIDTHS, rng), examples, training, rng)
    return network
