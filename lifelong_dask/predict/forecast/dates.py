"""The dates of a forecast: after which period it starts, which series it is for, and which periods each of them has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.limits import DEFAULT_HORIZON, MAX_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, Mask, Texts
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import time_text
from lifelong_dask.data.panel.codes import written
from lifelong_dask.data.panel.frequency import DAY, Frequency
from lifelong_dask.data.panel.lives import FAR_GAPS, Lives, has_closed_months, slots_at
from lifelong_dask.data.table import Column, Table
from lifelong_dask.predict.model import Model

Start = Literal["common", "own"]
# Small counts are ambiguous if more than this share of the periods have no row.
_MANY_ABSENT = 0.1
# Times are those of single events if this share of the rows follow within half of the median gap.
_MANY_CROWDED = 0.1
_SERIES_AT_ONCE, _ROWS_AT_ONCE = 50_000, 500_000


class Roster(NamedTuple):
    ids: Texts
    lives: Lives

    @staticmethod
    def of(table: Table, recipe: Recipe) -> "Roster":
        times = table.columns[recipe.roles.time or ""].values
        return Roster(table.tasks, Lives.blank(len(table)).extended(times, table.sizes, frequency_of(recipe)))

    @staticmethod
    def of_data(data: TaskData, recipe: Recipe) -> "Roster":
        ids, lives = zip(*data.map(Roster.of, recipe), strict=True)
        return Roster(np.concatenate(ids), Lives.concatenate(lives))

    @staticmethod
    def of_model(model: Model) -> "Roster":
        frequency_of(model.encoding.recipe)
        if model.known.lives is None or not len(model.known):
            raise InputError(
                "This prior knows no tasks. Save it with --keep-tasks, or give their rows with --history (in Python, "
                "to observe)."
            )
        return Roster(model.known.ids.to_numpy(), model.known.lives)

    def take(self, series: Ints | Mask) -> "Roster":
        return Roster(self.ids[series], self.lives.take(series))

    def runs(self, size: int) -> list[Ints]:
        """In the order of the ids."""
        return np.array_split(np.argsort(self.ids), max(-(-len(self.ids) // size), 1))


@dataclass(frozen=True)
class Schedule:
    """What is decided on all series together. Any of them can then be given its dates alone."""

    frequency: Frequency
    horizon: int
    # The table's last period, or None if each series goes on from its own.
    end: float | None
    # Those in which any series has had a row.
    slots: Keys
    # If a period without a row is a zero, silence ends no series.
    series_end: bool = True

    @staticmethod
    def of(roster: Roster, recipe: Recipe, horizon: int | None, start: Start | None) -> "Schedule":
        """Refuses a table that is ambiguous."""
        horizon = (recipe.roles.horizon or DEFAULT_HORIZON) if horizon is None else horizon
        if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= MAX_HORIZON:
            raise InputError(f"The horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon!r}.")
        if start not in (None, "common", "own"):
            raise unknown("start", str(start), ["common", "own"])
        frequency, lives = frequency_of(recipe), roster.lives
        refuse_ambiguous(roster, recipe)
        end = None if start == "own" else _last_period(lives, frequency)
        schedule = Schedule(frequency, horizon, end, np.bitwise_or.reduce(lives.slots), recipe.roles.absent != "zero")
        if start is None and schedule._ends_differ(roster):
            raise InputError(
                "Most series end at different times, so it is not clear where the forecast starts. --start own goes on "
                "from each one's last row. --start common goes on from the table's last period, without the series "
                "that have ended (start= in Python)."
            )
        return schedule

    def _ends_differ(self, roster: Roster) -> bool:
        latest = np.rint(self.frequency.periods(roster.lives.latest))
        current = (self.end or 0.0) - latest <= np.fmax(roster.lives.gaps[:, 1], 1)
        together = np.unique(latest, return_counts=True)[1].max() / len(latest)
        return self.series_end and bool(self.living(roster).mean() < 1 / 2 or max(current.mean(), together) < 1 / 2)

    def living(self, roster: Roster) -> Mask:
        lives, living = roster.lives, np.ones(len(roster.ids), dtype=bool)
        if self.end is None:
            return living
        silence = self.end - np.rint(self.frequency.periods(lives.latest))
        if self.series_end and len(silent := np.flatnonzero(silence > FAR_GAPS)):
            seasonal = has_closed_months(lives.take(silent).habits(self.frequency, self.slots)[0])
            living[silent] = silence[silent] <= lives.take(silent).patience(self.frequency, seasonal)
        return living & (silence >= 0)

    def notes(self, roster: Roster, noun: str) -> Iterator[str]:
        left_out = roster.take(~self.living(roster))
        stray = np.rint(self.frequency.periods(left_out.lives.latest)) > (self.end or 0.0)
        if len(ended := np.sort(left_out.ids[~stray])):
            yield (
                f"Left out {plural(len(ended), noun)} whose rows ended long before the others': {listing(ended)}. "
                "With --start own, each goes on from its last row."
            )
        if stray.any():
            yield (
                f"Left out {listing(left_out.ids[stray])}, whose last row lies far beyond all others. Correct its time."
            )

    def holiday_notes(self, roster: Roster, recipe: Recipe) -> Iterator[str]:
        dates = recipe.panel.holidays if recipe.panel else None
        last = self.frequency.periods(roster.lives.latest).max() if self.end is None else self.end
        if (
            dates
            and self.frequency.times(self.frequency.following(np.array([last]), self.horizon)).max()
            > (dates.span[1] + 1) * DAY
        ):
            yield (
                f"The holidays are known only up to {time_text(dates.span[1] * DAY, 'date')}, so later periods are "
                "forecast as if they had none. Fit again with a file of holidays that goes further (--holidays FILE)."
            )

    def sizes(self, roster: Roster) -> Ints:
        """How many rows each series gets."""
        sizes = np.zeros(len(roster.ids), dtype=np.int64)
        for run in roster.runs(max(_ROWS_AT_ONCE // self.horizon, 1)):
            sizes[run] = np.bincount(self.dates(roster.take(run))[0].values, minlength=len(run))
        return sizes

    def ends(self, roster: Roster) -> Floats:
        """The first and the last time to come."""
        runs = roster.runs(max(_ROWS_AT_ONCE // self.horizon, 1))
        times = np.concatenate([np.unique(self.dates(roster.take(run))[1]) for run in runs])
        return np.array([times.min(), times.max()])

    def dates(self, roster: Roster) -> tuple[Column, Floats]:
        """The series and the time of each row to come. A series that lags gets the same periods as the others."""
        frequency, lives = self.frequency, roster.lives
        latest = frequency.periods(lives.latest)
        # Weeks that begin on another day than the table's keep theirs.
        times = frequency.times(
            frequency.following(latest if self.end is None else self.end + latest - np.rint(latest), self.horizon)
        )
        wanted = np.repeat(self.living(roster)[:, None], self.horizon, axis=1)
        if (closed := lives.habits(frequency, self.slots)[0]).any():
            for slots in slots_at(times, frequency):
                wanted &= ~np.take_along_axis(closed, slots, axis=1)
        return Column("text", np.nonzero(wanted)[0], roster.ids), times[wanted]


def frequency_of(recipe: Recipe) -> Frequency:
    if not recipe.roles.time:
        raise InputError("A forecast needs a time. Name its column with --time (time= in Python).")
    if recipe.frequency is None or recipe.frequency.unit == "unknown":
        raise InputError(
            "This prior was saved without the frequency of its time. Fit it again, or use predict with a query."
        )
    return recipe.frequency


def _last_period(lives: Lives, frequency: Frequency) -> float:
    """A row that lies long after its own series' others does not count, unless many series have such a one."""
    latest = np.rint(frequency.periods(lives.latest))
    previous = frequency.periods(np.nan_to_num(lives.previous, nan=frequency.origin))
    leapt = np.isnan(lives.previous) | (latest - previous > FAR_GAPS * np.fmax(lives.gaps[:, 1], 1))
    if 3 * leapt.sum() > len(latest):
        return float(latest.max())
    return float(latest[latest <= latest[~leapt].max() + FAR_GAPS].max())


def refuse_ambiguous(roster: Roster, recipe: Recipe) -> None:
    """Rows that a regression can take as they are, but that do not say what a period's value is."""
    roles, frequency, lives = recipe.roles, frequency_of(recipe), roster.lives
    slots = np.bitwise_or.reduce(lives.slots)
    filled = np.concatenate(
        [
            lives.take(slice(first, first + _SERIES_AT_ONCE)).habits(frequency, slots)[1]
            for first in range(0, len(roster.ids), _SERIES_AT_ONCE)
        ]
    )
    events = frequency.seconds < DAY and lives.crowded.sum() > _MANY_CROWDED * lives.rows.sum()
    if (several := (lives.crowded if events or roles.freq else lives.repeated) > 0).any():
        raise InputError(
            f"There are several rows in one period for {listing(np.sort(roster.ids[several]), 3)}. To forecast their "
            "sum or their mean, give --aggregate sum or --aggregate mean, and the periods with --freq, as in --freq W "
            "(aggregate= and freq= to the estimator). If they are different series, name all their columns with "
            "--task. "
            "If a later row corrects an earlier one, give --key."
        )
    if roles.absent or roles.aggregate:
        return
    if (slower := lives.has_own_frequency(filled)).any():
        raise InputError(
            f"The series {listing(np.sort(roster.ids[slower]))} have a lower frequency than the others. Forecast them "
            "apart, or bring all to one with --freq and --aggregate. If they only lack rows, give --absent unknown."
        )
    absent = 1 - lives.rows.sum() / (lives.rows / filled).sum()
    if recipe.panel and recipe.panel.lacks_zeros and absent > _MANY_ABSENT:
        raise InputError(
            f"The target {recipe.target!r} is small counts that are never zero, and {absent:.0%} of the periods have "
            "no "
            "row. Say what those mean: --absent zero or --absent unknown (absent= to the estimator)."
        )


def shown_times(column: Column, code: TimeCode | None = None) -> np.ndarray:
    """Codes as they came in, dates as dates, and whole numbers as integers."""
    if code:
        return written(code, column.values)
    if column.kind == "date":
        return np.rint(column.values * 1e6).astype("datetime64[us]")
    return column.values.astype(np.int64) if not (column.values % 1).any() else column.values.round(9)
