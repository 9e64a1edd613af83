"""What the methods that read a task's recent rows store."""

from typing import Literal

from lifelong_dask.core.records.arrays import Array, KeyArray
from lifelong_dask.core.records.base import Record
from lifelong_dask.core.records.boosters import BoosterText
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
    start: Literal["level", "last", "season", "seasons", "mean"]
    response: ResponseRecord
    reader: WindowReaderRecord | None
    # A linear fit to all rows, of shape (encoded columns + 1, outputs).
    pooled: Array
    # A typical deviation of a task's rows, or for amounts that as a share of their size. And a typical size.
    usual_deviation: float
    usual_size: float
    # For each grouping that the trees can split on, its levels. Empty for the others.
    levels: tuple[KeyArray, ...]


class Lead(Record):
    """A past covariate that the target follows after so many periods."""

    # Its index among the encoding's past covariates.
    column: int
    lag: int
    # Its autocorrelation after one period, by which a value that is not known is guessed.
    persistence: float


class ContextReaderRecord(Record):
    """How rows become a series' context."""

    response: ResponseRecord
    frequency: FrequencyRecord
    cycles: tuple[int, int, float]
    length: int
    # What all series share: of the encoded columns, of each day of the month and then its last, and of a period's
    # length.
    effects: SharedEffectsRecord
    day_effects: Array
    length_power: float
    # The shared effect's lowest, median and highest value in training.
    effect_range: tuple[float, float, float]
    # Whether a very low effect means that a series was closed.
    has_closures: bool
    # The encoded columns whose effect each series learns for itself, with their means and deviations.
    own_columns: tuple[tuple[int, float, float], ...]
    leads: tuple[Lead, ...] = ()
    # A typical series' scale, and the quantiles for one that has shown no rows.
    usual_scale: float
    without_rows: Array
    # Whether the target is whole numbers, as its quantiles then are.
    whole: bool


class Layer(Record):
    """Of a network: 16-bit floats, little-endian and row by row, in Base64."""

    outputs: int
    weights: str


class AdaptationRecord(Record):
    """What a panel has taught the shipped prior."""

    # The further inputs: encoded columns with their means and deviations, and the keys of series that have their own.
    columns: tuple[tuple[int, float, float], ...]
    series: KeyArray
    sees_time_of_year: bool
    # The mean change of all series in each of the last periods of training, the newest first, and that period.
    common_changes: tuple[float, ...] = ()
    last_period: float = 0.0
    tuned: tuple[Layer, ...] = ()
    booster: BoosterText | None = None
    # How far the tuned copy and the trees move the forecast, and a factor on its spread.
    tuned_share: float = 0.0
    trees_share: float = 0.0
    widening: float = 1.0
