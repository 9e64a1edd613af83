"""A task's recent rows, which is all that regimes and trees on episodes keep of its past."""

from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of, places_within
from lifelong_dask.core.records.series import ReaderRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.panel.frequency import Clock
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models.series.response import Response
from lifelong_dask.models.series.shared_effects import fit_shared_effects, shared_effect
from lifelong_dask.models.states import States

# A window holds eight of the shortest cycle, within these limits on its rows.
_SHORTEST = 40
_LONGEST = 96
# But it holds two of a longer cycle, if that is at most this long.
_LONGEST_CYCLE = 100


@dataclass(frozen=True)
class Windows(States):
    """Of shape (tasks, length), with the newest row first and NaN after the oldest."""

    targets: Floats
    effects: Floats
    periods: Floats

    @property
    def filled(self) -> Ints:
        return np.count_nonzero(~np.isnan(self.periods), axis=1)


class Reader(ReaderRecord):
    response: Response
    clock: Clock

    @staticmethod
    def of(sample: MemoryTasks) -> "Reader":
        """The batch remembers it, so that all methods that are fitted to one sample share it."""
        return sample.batch.cached(_learned, sample)

    def effect(self, batch: Batch) -> Floats:
        """Of the features, the seasons and the exposure. It adds to an amount's logarithm, and else to the target."""
        return shared_effect(self.effects, batch) + batch.rows.targets().offset

    def periods(self, batch: Batch) -> Floats:
        assert batch.rows.time is not None
        return self.clock.periods(batch.rows.time)

    def values(self, targets: Floats, effects: Floats, logarithmic: bool) -> Floats:
        """Targets with their effects taken out."""
        response = self.response
        if logarithmic:
            return response.logarithm(targets) - effects
        return (targets + (response.shift or 0.0)) * np.exp(-effects) if response.is_amount else targets - effects

    def targets(self, values: Floats, effects: Floats, logarithmic: bool) -> Floats:
        """The reverse."""
        response = self.response
        if logarithmic:
            return response.from_logarithm(values + effects)
        return values * np.exp(effects) - (response.shift or 0.0) if response.is_amount else values + effects

    def start(self, tasks: int) -> Windows:
        nothing = np.broadcast_to(np.nan, (tasks, self.length))
        weights = np.zeros((tasks, len(self.effects.weights)))
        return Windows(weights, np.zeros(tasks), np.full(tasks, -np.inf), nothing, nothing, nothing)

    def update(self, states: Windows, rows: Batch) -> Windows:
        places = np.arange(self.length)
        new = places < rows.sizes[:, None]
        newest_first = (rows.starts[1:, None] - 1 - places)[new]
        old, kept = ~new, places < self.length - rows.sizes[:, None]

        def shifted(before: Floats, values: Floats) -> Floats:
            window = np.empty(new.shape)
            window[new], window[old] = values[newest_first], before[kept]
            return window

        return Windows(
            states.weights,
            states.sizes + rows.mass,
            rows.last_times(states.latest),
            shifted(states.targets, self.response.target(rows)),
            shifted(states.effects, self.effect(rows)),
            shifted(states.periods, self.periods(rows)),
        )


def _learned(batch: Batch, sample: MemoryTasks) -> Reader:
    clock = sample.design.clock
    assert clock
    cycle = min(clock.cycles, default=0)
    length = int(max(np.clip(8 * cycle, _SHORTEST, _LONGEST), (2 * cycle + 4) * (cycle <= _LONGEST_CYCLE)))
    response = Response.of(batch, sample.design)
    # Effects may change over the years, but a yearly season must be seen more than once.
    reach = max(2 * length, 3 * max(clock.cycles, default=0))
    recent = batch.select_rows(places_within(batch.sizes) >= batch.sizes[owners_of(batch.sizes)] - reach)
    y = response.target(recent)
    effects = fit_shared_effects(
        recent, response.logarithm(y) - recent.rows.targets().offset if response.is_amount else y
    )
    return Reader(response=response, effects=effects, clock=clock, length=length)
