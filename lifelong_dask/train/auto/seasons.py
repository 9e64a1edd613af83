"""The seasons of a table's time, and the columns that they and its holidays become."""

from collections.abc import Iterator

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, owners_of, sum_by_task
from lifelong_dask.core.records.encoding import Derived
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.calendar import find_frequency
from lifelong_dask.data.panel.frequency import DAY, HOUR, YEAR, Frequency
from lifelong_dask.data.table import Table

# A season of up to this many periods gets an indicator for each, and a longer one Fourier terms.
_MOST_POSITIONS = 24
_HARMONICS = 4
_LONGEST_FOUND_SEASON = 200
# The least autocorrelation that counts as a season, however many rows show it.
_FAINTEST = 0.08
# It must also be so many standard errors. A multiple of the season peaks about as high, so the first near the top wins.
_CLEAR_ERRORS, _NEAR_THE_TOP = 5.0, 0.75


def with_given_seasons(recipe: Recipe, sample: Table) -> Recipe:
    """The seasons and holidays that the user asked for. A time of plain numbers gets the season that its rows show."""
    roles, panel = recipe.roles, recipe.panel
    if not (roles.time and panel):
        return recipe
    if panel.frequency.unit == "number" and not (roles.season or recipe.classes):
        found = _seasonal_periods_in(sample, panel.frequency.periods(sample.columns[roles.time].values), recipe.target)
        recipe = recipe.changed(panel=panel.model_copy(update={"frequency": panel.frequency.with_seasons(found)}))
    if roles.holidays:
        recipe = recipe.changed(
            derived=tuple(dict.fromkeys([*recipe.derived, Derived(source=roles.time, transform="holiday")]))
        )
    return with_seasons(recipe, sample) if roles.season else recipe


def with_seasons(recipe: Recipe, sample: Table) -> Recipe:
    """Of the time, and of the features that are dates, as far as the rows span a season."""
    derived = list(recipe.derived)
    for name in [*recipe.features, *filter(None, [recipe.roles.time])]:
        column = sample.columns[name]
        values = column.values[~column.missing]
        if name == recipe.roles.time and recipe.frequency:
            derived += _seasons(name, recipe.frequency, values)
        elif column.kind == "date" and len(values):
            days = values // DAY * DAY
            derived += _seasons(name, find_frequency(np.unique(days), np.empty(0), dated=True), days)
    return recipe.changed(derived=tuple(dict.fromkeys(derived)))


def _seasons(name: str, frequency: Frequency, times: Floats) -> Iterator[Derived]:
    step = frequency.seconds
    for seasonal_period in (
        seasonal_period
        for seasonal_period in frequency.seasonal_periods
        if np.ptp(frequency.periods(times)) >= seasonal_period
    ):
        seconds = seasonal_period * step
        if np.isclose(seconds, YEAR) and frequency.unit == "month" and not frequency.days:
            yield Derived(source=name, transform="month")
        elif np.isclose(seconds, 7 * DAY):
            yield Derived(source=name, transform="weekday")
        elif np.isclose(seconds, DAY) and step >= HOUR / 60:
            yield Derived(source=name, transform="hour")
        elif seasonal_period <= _MOST_POSITIONS and seasonal_period.is_integer():
            yield Derived(source=name, transform="position", season=seasonal_period)
        else:
            season = None if np.isclose(seconds, YEAR) else seasonal_period
            for harmonic in range(1, _HARMONICS + 1):
                yield from (
                    Derived(source=name, transform=term, harmonic=harmonic, season=season) for term in ("sin", "cos")
                )


def _seasonal_periods_in(sample: Table, periods: Floats, target: str) -> tuple[float, ...]:
    """The first clear peak in the tasks' pooled autocorrelation: of their changes, or of their rows less a line."""
    owners, y = owners_of(sample.sizes), sample.columns[target].values
    longest = int(min(np.quantile(sample.sizes, 0.75) // 2, _LONGEST_FOUND_SEASON))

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
            clear = strength > max(_FAINTEST, _CLEAR_ERRORS / np.sqrt(pairs[lag - 1].sum() + 1))
            if clear and correlations[lag] >= correlations[lag - 1 : lag + 2].max():
                strengths[lag] = max(strengths[lag], strength)

    return (float(np.argmax(strengths > _NEAR_THE_TOP * strengths.max())),) if strengths.any() else ()
