"""What the methods that read a task's recent rows store: regimes, trees on episodes and the naive rules."""

from typing import Literal

from lifelong_dask.core.records.arrays import Array, KeyArray
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.panel import FrequencyRecord


class ResponseRecord(Record):
    # The encoded target times the unit, plus the origin, is the user's.
    origin: float
    unit: float
    # For a target that is never negative: its logarithm is ln(target + shift), and a lower one counts as `least`.
    shift: float | None = None
    least: float = 0.0


class LevelWeightsRecord(Record):
    # A hash of each level's label, in rising order, and a row of weights for each.
    keys: KeyArray
    weights: Array


class SharedEffectsRecord(Record):
    weights: Array
    groupings: tuple[LevelWeightsRecord, ...] = ()


class WindowReaderRecord(Record):
    """How rows become a task's window."""

    response: ResponseRecord
    effects: SharedEffectsRecord
    frequency: FrequencyRecord
    length: int


class ScalePriorRecord(Record):
    """A task's variance is inverse-gamma, around exp(centre + power × ln(its size))."""

    centre: float
    power: float
    df: float


class LagFeaturizerRecord(Record):
    """What describes a task's rows to the trees."""

    form: Literal["identity", "log", "rate", "classes"]
    # What the trees correct.
    start: Literal["level", "last", "season", "mean"]
    response: ResponseRecord
    reader: WindowReaderRecord | None
    # A linear fit to all rows, of shape (encoded columns + 1, outputs).
    pooled: Array
    # A typical deviation of a task's rows, or for amounts that as a share of their size. And a typical size.
    usual_deviation: float
    usual_size: float
    # For each grouping that the trees can split on, its levels. Empty for the others.
    levels: tuple[KeyArray, ...]
