"""What a fit estimates for reporting. All of it is in the user's units, on the scale of the link."""

from typing import Literal

from pydantic import Field

from lifelong_dask.core.records.base import Record


class Estimate(Record):
    """An effect on η, with its standard error and Student's degrees of freedom."""

    term: str
    output: int
    value: float
    error: float
    df: float
    # What the model's own predictions make of the same change, where that was measured.
    used: float | None = None
    # Whether it includes the effects of the calendar that come with it, as weekdays do with a working day.
    with_calendar: bool = False
    # Of its error with those of other terms, where that is large, as it is for a promotion and its price.
    correlations: dict[str, float] = Field(default_factory=dict)


class Stretch(Record):
    """What η changes by as a column goes from one value to another."""

    start: float
    end: float
    change: Estimate


class Shape(Record):
    """A number's effect along its range, against the average row."""

    term: str
    column: str
    output: int
    x: tuple[float, ...]
    values: tuple[float, ...]
    errors: tuple[float, ...]
    # Between its turns, or over its two halves. None unless it clearly bends.
    stretches: tuple[Stretch, ...] = ()


class ClosedRows(Record):
    """Zeros that lie apart from all other values, as on closed days. The effects are for the other rows."""

    share: float
    # For some features, the levels that have no other rows.
    levels: dict[str, tuple[str, ...]]


class FixedEffect(Record):
    term: str
    output: int
    value: float
    error: float
    # None where the estimate is taken as normal.
    df: float | None
    reference: str | None


class VarianceComponent(Record):
    # None for the task.
    group: str | None
    term: str
    output: int
    deviation: float
    # The standard error of its square, and how many levels show it.
    error: float | None = None
    levels: int | None = None


class Correlation(Record):
    terms: tuple[str, str]
    output: int
    value: float
    error: float


class MixedTable(Record):
    """The tables of a mixed model, as lme4 gives them."""

    criterion: Literal["ML", "REML", "penalised"]
    errors: Literal["model", "clustered"]
    effects: tuple[FixedEffect, ...]
    components: tuple[VarianceComponent, ...]
    correlations: tuple[Correlation, ...]
    # None where the model has terms that are not integrated out exactly.
    log_likelihood: float | None
    parameters: int
