"""Each series' life: when it began and was last seen, its gaps, and the times of the week and the year that it has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, Mask, count_by_task, starts_of
from lifelong_dask.data.panel.calendar import CLOSED_CHANCE
from lifelong_dask.data.panel.frequency import DAY, HOUR, WEEK, YEAR, Frequency, months_of

# A series has ended once it is silent for so many of its mean gaps, and for so many of its long ones.
FAR_GAPS, _LONG_GAPS = 5.0, 1.5
# The slots are the hours of a week, and then the months.
_HOURS, _SLOTS = 168, 192
_FEWEST_ROWS_FOR_FREQUENCY = 6


@dataclass(frozen=True)
class Lives:
    """Every field has an entry for each series."""

    # The times of its first row, its last but one and its last.
    first: Floats
    previous: Floats
    latest: Floats
    rows: Floats
    # In periods: its shortest gap, its second longest and its longest. NaN where it has had none.
    gaps: Floats
    # Rows in the very period of the one before, and rows that follow it by less than half a period.
    repeated: Floats
    crowded: Floats
    # A bit for each slot in which it has had a row.
    slots: Keys

    @staticmethod
    def blank(count: int) -> "Lives":
        unknown, none = np.full(count, np.nan), np.zeros(count)
        slots = np.zeros((count, _SLOTS // 64), dtype=np.uint64)
        return Lives(unknown, unknown, unknown, none, np.full((count, 3), np.nan), none, none, slots)

    @staticmethod
    def concatenate(parts: Sequence["Lives"]) -> "Lives":
        return Lives(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def take(self, series: Ints | Mask | slice) -> "Lives":
        return Lives(*(values[series] for values in vars(self).values()))

    def extended(self, times: Floats, sizes: Ints, frequency: Frequency) -> "Lives":
        """By further rows of every series, in order of time."""
        starts = starts_of(sizes)
        firsts, lasts = starts[:-1], starts[1:] - 1
        periods = frequency.periods(times)
        gaps = np.diff(periods, prepend=0.0)
        before = frequency.periods(np.nan_to_num(self.latest, nan=frequency.origin))
        gaps[firsts] = np.where(self.rows > 0, periods[firsts] - before, np.nan)
        crowded = (gaps < 0.5) & ~_may_repeat_with_the_clock(times, frequency)
        apart = np.where(gaps > 0, gaps, np.nan)
        longest = np.fmax.reduceat(apart, firsts)
        is_longest = apart == np.repeat(longest, sizes)
        second = np.fmax.reduceat(np.where(is_longest, np.nan, apart), firsts)
        second = np.where(count_by_task(is_longest, starts) > 1, longest, second)
        long = -np.sort(-np.column_stack([self.gaps[:, 1:], second, longest]), axis=1)
        return Lives(
            np.fmin(self.first, times[firsts]),
            np.where(sizes > 1, times[lasts - 1], self.latest),
            times[lasts],
            self.rows + sizes,
            np.column_stack([np.fmin(self.gaps[:, 0], np.fmin.reduceat(apart, firsts)), long[:, 1], long[:, 0]]),
            self.repeated + count_by_task(crowded & (gaps == 0), starts),
            self.crowded + count_by_task(crowded, starts),
            self.slots | _slots_of(times, firsts, frequency),
        )

    def spans(self, frequency: Frequency) -> Floats:
        """The periods from each one's first row to its last."""
        return frequency.periods(self.latest) - frequency.periods(self.first)

    def patience(self, frequency: Frequency, seasonal: Mask | bool = False) -> Floats:
        """The longest silence, in periods, after which each still counts as alive.

        One long gap may have been a closure. But a `seasonal` series has its longest every year.
        """
        mean = np.maximum(self.spans(frequency) / np.maximum(self.rows - 1, 1), 1.0)
        long = np.nan_to_num(np.where(seasonal, self.gaps[:, 2], self.gaps[:, 1]))
        # Hourly rows often come a day late, and daily ones a week.
        late = np.nan_to_num((DAY if frequency.seconds < DAY else WEEK) / frequency.seconds)
        return np.maximum(np.maximum(FAR_GAPS * mean, late), _LONG_GAPS * long - 0.5)

    def habits(self, frequency: Frequency, table_slots: Keys) -> tuple[Mask, Floats]:
        """Each one's closed slots, and the share of its open periods that have a row. `table_slots` are all series'."""
        seen, offered, spans = _unpacked(self.slots), _unpacked(table_slots[None])[0], self.spans(frequency)
        recent = np.arange(-min(max(spans.max(initial=0), 1), 2**16), 1)
        periods = (spans + 1) * frequency.is_open(recent).mean()
        closed, cycles = np.zeros(seen.shape, dtype=bool), []
        for part, length in ((slice(_HOURS), WEEK), (slice(_HOURS, None), YEAR)):
            turns = np.nan_to_num(spans * frequency.seconds // length) * (frequency.seconds < length)
            slots = max(offered[part].sum(), 1)
            empty = (offered[part] & ~seen[:, part]).sum(axis=1) * (turns >= 2)
            cycles.append((part, turns, slots, empty))
        lacking = 1 - self.rows / np.maximum(
            periods * np.prod([1 - empty / slots for *_, slots, empty in cycles], axis=0), self.rows
        ) * self.rows / (self.rows + 1)
        for part, turns, slots, empty in cycles:
            shut = scipy.special.comb(slots, empty) * lacking ** (turns * empty) < CLOSED_CHANCE
            closed[:, part] = shut[:, None] & offered[part] & ~seen[:, part]
            periods = periods * np.where(shut, 1 - empty / slots, 1.0)
        return closed, np.minimum(self.rows / np.maximum(periods, 1), 1.0)

    def has_own_frequency(self, filled: Floats) -> Mask:
        """Whether its rows come regularly but less often, and no closed slots explain that."""
        shortest, _, longest = self.gaps.T
        return (
            (self.rows >= _FEWEST_ROWS_FOR_FREQUENCY) & (shortest > 1.5) & (longest < 1.15 * shortest) & (filled < 0.8)
        )


def _may_repeat_with_the_clock(times: Floats, frequency: Frequency) -> Mask:
    """The hour that comes twice when summer time ends lies early on a Sunday."""
    return ((times - 3 * DAY) % WEEK < 4 * HOUR) & (frequency.seconds <= HOUR)


def slots_at(times: Floats, frequency: Frequency) -> tuple[Ints, Ints]:
    """The hour of the week, or with days that of the day's start. And the month."""
    hours = times // HOUR if frequency.seconds < DAY else (times + HOUR) // DAY * 24
    return (hours % _HOURS).astype(np.int64), _HOURS + months_of(times) % 12


def _slots_of(times: Floats, firsts: Ints, frequency: Frequency) -> Keys:
    words = np.zeros((len(firsts), _SLOTS // 64), dtype=np.uint64)
    for slots in () if np.isnan(frequency.seconds) else slots_at(times, frequency):
        bits = np.uint64(1) << (slots % 64).astype(np.uint64)
        for word in range(slots.min() // 64, slots.max() // 64 + 1):
            words[:, word] |= np.bitwise_or.reduceat(np.where(slots // 64 == word, bits, np.uint64(0)), firsts)
    return words


def _unpacked(slots: Keys) -> Mask:
    return np.unpackbits(slots.astype("<u8").view(np.uint8), axis=1, bitorder="little").astype(bool)


def has_closed_months(closed: Mask) -> Mask:
    return np.asarray(closed[:, _HOURS:].any(axis=1))
