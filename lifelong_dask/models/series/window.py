"""A task's recent rows, which is all that regimes and trees on episodes keep of its past."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.records.series import WindowReaderRecord
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models.series.response import Response
from lifelong_dask.models.series.shared_effects import fit_shared_effects, shared_effect
from lifelong_dask.models.states import States

# A window holds so many of the shortest season, within these limits on its rows.
_SEASONS, _SHORTEST, _LONGEST = 8, 40, 96
# But it holds two of a longer season and a few rows more, if that is at most this long.
_LONGEST_SEASON, _SPARE_ROWS = 100, 4


@dataclass(frozen=True)
class Windows(States):
    """Of shape (tasks, length), with the newest row first and NaN after the oldest."""

    targets: Floats
    effects: Floats
    periods: Floats

    @property
    def filled(self) -> Ints:
        return np.count_nonzero(~np.isnan(self.periods), axis=1)


def with_newer_rows(windows: Floats, values: Floats, sizes: Ints) -> Floats:
    """`values` are those of each task's further rows, in order of time."""
    ages = np.arange(windows.shape[1])
    new, shifted = ages < sizes[:, None], np.empty(windows.shape)
    shifted[new] = values[(np.cumsum(sizes)[:, None] - 1 - ages)[new]]
    shifted[~new] = windows[ages < len(ages) - sizes[:, None]]
    return shifted


class WindowReader(WindowReaderRecord):
    response: Response
    frequency: Frequency

    @staticmethod
    def of(sample: MemoryTasks) -> "WindowReader":
        """The batch remembers it, so that all methods that are fitted to one sample share it."""
        return sample.batch.cached(_learned, sample)

    def effect(self, batch: Batch) -> Floats:
        """Of the features, the seasons and the exposure. It adds to an amount's logarithm, and else to the target."""
        return shared_effect(self.effects, batch) + batch.rows.targets().offset

    def periods(self, batch: Batch) -> Floats:
        assert batch.rows.time is not None
        return self.frequency.periods(batch.rows.time)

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
        shifted = partial(with_newer_rows, sizes=rows.sizes)
        return Windows(
            states.weights,
            states.sizes + rows.mass,
            rows.last_times(states.latest),
            shifted(states.targets, self.response.target(rows)),
            shifted(states.effects, self.effect(rows)),
            shifted(states.periods, self.periods(rows)),
        )


def _learned(batch: Batch, sample: MemoryTasks) -> WindowReader:
    frequency = sample.design.frequency
    assert frequency
    seasonal_period = min(frequency.seasonal_periods, default=0)
    length = int(np.clip(_SEASONS * seasonal_period, _SHORTEST, _LONGEST))
    if seasonal_period <= _LONGEST_SEASON:
        length = max(length, int(2 * seasonal_period) + _SPARE_ROWS)
    response = Response.of(batch, sample.design)
    # Effects may change over the years, but a yearly season must be seen more than once.
    reach = max(2 * length, 3 * max(frequency.seasonal_periods, default=0))
    recent = batch.last_rows(int(reach))
    y = response.target(recent)
    effects = fit_shared_effects(
        recent, response.logarithm(y) - recent.rows.targets().offset if response.is_amount else y
    )
    return WindowReader(response=response, effects=effects, frequency=frequency, length=length)
