"""The clock of a table's time, and the columns that its seasons and holidays become."""

from collections.abc import Iterator

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, owners_of, sum_by_task
from lifelong_dask.core.records.encoding import Derived
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.frequency import DAY, HOUR, YEAR, Clock
from lifelong_dask.data.table import Table

# A cycle of up to this many steps gets a value for each of them, and a longer one some waves.
_MOST_POSITIONS = 24
_WAVES = 4
_LONGEST_FOUND_CYCLE = 200
# The least autocorrelation that counts as a season, however many rows show it.
_FAINTEST = 0.08


def with_clock(recipe: Recipe, sample: Table) -> Recipe:
    """And with the seasons and holidays that the user asked for."""
    roles = recipe.roles
    if not roles.time or recipe.clock:
        return recipe
    column = sample.columns[roles.time]
    gaps = np.diff(column.values)[np.diff(owners_of(sample.sizes)) == 0]
    clock = Clock.of(column.values, gaps, dated=column.kind == "date")
    if roles.season:
        clock = clock.model_copy(update={"cycles": (float(roles.season),) * (roles.season > 1)})
    elif clock.unit == "number" and not recipe.classes:
        clock = clock.model_copy(update={"cycles": _cycles_in(sample, clock.periods(column.values), recipe.target)})
    holidays = [Derived(source=roles.time, transform="holiday")] * bool(roles.holidays)
    recipe = recipe.changed(clock=clock, derived=(*recipe.derived, *holidays))
    return with_seasons(recipe, sample) if roles.season else recipe


def with_seasons(recipe: Recipe, sample: Table) -> Recipe:
    """Of the time, and of the features that are dates, as far as the rows span a cycle."""
    derived = list(recipe.derived)
    for name in [*recipe.features, *filter(None, [recipe.roles.time])]:
        column = sample.columns[name]
        values = column.values[~column.missing]
        if name == recipe.roles.time and recipe.clock:
            derived += _seasons(name, recipe.clock, values)
        elif column.kind == "date" and len(values):
            days = values // DAY * DAY
            derived += _seasons(name, Clock.of(days, np.empty(0), dated=True), days)
    return recipe.changed(derived=tuple(dict.fromkeys(derived)))


def _seasons(name: str, clock: Clock, times: Floats) -> Iterator[Derived]:
    step = {"second": clock.step, "month": clock.step * YEAR / 12}.get(clock.unit, np.nan)
    for cycle in (cycle for cycle in clock.cycles if np.ptp(clock.periods(times)) >= cycle):
        seconds = cycle * step
        if np.isclose(seconds, YEAR) and clock.unit == "month":
            yield Derived(source=name, transform="month")
        elif np.isclose(seconds, 7 * DAY):
            yield Derived(source=name, transform="weekday")
        elif np.isclose(seconds, DAY) and step >= HOUR / 60:
            yield Derived(source=name, transform="hour")
        elif cycle <= _MOST_POSITIONS and cycle.is_integer():
            yield Derived(source=name, transform="position", season=cycle)
        else:
            season = None if np.isclose(seconds, YEAR) else cycle
            for waves in range(1, _WAVES + 1):
                yield from (
                    Derived(source=name, transform=wave, cycles=waves, season=season) for wave in ("sin", "cos")
                )


def _cycles_in(sample: Table, periods: Floats, target: str) -> tuple[float, ...]:
    """The first clear peak in the tasks' pooled autocorrelation: of their changes, or of their rows less a line."""
    owners, y = owners_of(sample.sizes), sample.columns[target].values
    longest = int(min(np.quantile(sample.sizes, 0.75) // 2, _LONGEST_FOUND_CYCLE))

    def task_mean(values: Floats) -> Floats:
        return (sum_by_task(values, sample.starts) / sample.sizes)[owners]

    time, centred = periods - task_mean(periods), y - task_mean(y)
    less_line = centred - time * task_mean(time * centred) / np.maximum(task_mean(time**2), 1e-12)
    changes = np.diff(less_line, prepend=0.0) * (np.diff(owners, prepend=-1) == 0)
    strengths = np.zeros(max(longest, 1) + 1)
    for values in (changes, less_line):
        values = values / np.maximum(np.sqrt(task_mean(values**2)), 1e-6 * np.sqrt(task_mean(y**2)) + 1e-300)
        pairs = [
            (owners[lag:] == owners[:-lag]) & (np.rint(periods[lag:] - periods[:-lag]) == lag)
            for lag in range(1, longest + 2)
        ]
        correlations = np.array(
            [1.0, *((values[lag:] * values[:-lag]) @ met / max(met.sum(), 1) for lag, met in enumerate(pairs, 1))]
        )
        for lag in range(2, longest + 1):
            strength = min(correlations[lag], correlations[lag] - correlations[lag // 2 : lag].min())
            clear = strength > max(_FAINTEST, 5 / np.sqrt(pairs[lag - 1].sum() + 1))
            if clear and correlations[lag] >= correlations[lag - 1 : lag + 2].max():
                strengths[lag] = max(strengths[lag], strength)
    # A multiple of the cycle peaks about as high.
    return (float(np.argmax(strengths > 0.75 * strengths.max())),) if strengths.any() else ()
