"""What a table of series means, as a prior stores it."""

from typing import Literal

from lifelong_dask.core.records.base import Record


class FrequencyRecord(Record):
    """The calendar: which periods exist."""

    # What the length of a period counts, that length, and the time of one period.
    unit: Literal["number", "second", "month", "unknown"]
    step: float
    origin: float
    # The lengths of the seasons, in periods.
    seasonal_periods: tuple[float, ...] = ()
    # Where periods differ in length, as 4-4-5 weeks do: the lengths that repeat from the origin on.
    pattern: tuple[float, ...] = ()
    # For months: the days on which their periods start, if several. Or the pandas offset that gives the one day.
    days: tuple[int, ...] = ()
    anchor: str | None = None
    # Whether a period's time is its last day.
    dated_by_end: bool = False
    # Periods that do not exist. Pairs of a cycle's length and positions in it, counted from the origin.
    closed: tuple[tuple[int, tuple[int, ...]], ...] = ()
    # And days of the year, as 31 × month + day with both from 0.
    closed_days: tuple[int, ...] = ()


class HolidayDates(Record):
    """Days since 1970 with their holidays' keys, so that no later version of a package changes them."""

    days: tuple[tuple[int, str], ...]
    # Days off in place of a holiday that falls on a weekend.
    observed: tuple[tuple[int, str], ...] = ()
    # The first and the last day that the list speaks for.
    span: tuple[int, int]


class CalendarColumn(Record):
    """A column that is a function of the time: slope × key + intercept, or else the key's entry in the table."""

    name: str
    key: str
    slope: float = 0.0
    intercept: float = 0.0
    table: tuple[tuple[float, str | float], ...] = ()


class PanelRecord(Record):
    frequency: FrequencyRecord
    holidays: HolidayDates | None = None
    calendar_columns: tuple[CalendarColumn, ...] = ()
    # A static column, a label that it has by a slip, and the label that was meant.
    spellings: tuple[tuple[str, str, str], ...] = ()
    # Where rows are joined to periods: how long after a whole period's start its rows can begin, and before its end.
    slack: tuple[float, float] = (0.0, 0.0)
    # Whether the target is small counts without a zero, so that a period without a row may mean zero.
    lacks_zeros: bool = False


class TimeCode(Record):
    """How periods are written, such as {year}-W{part:02}. A year has `parts` of them, and 52 stands for ISO weeks."""

    template: str
    parts: int
