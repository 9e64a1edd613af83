"""An encoding as priors and runs store it."""

from typing import Literal

from pydantic import Field

from lifelong_dask.core.records.base import ColumnKind, FamilyName, Record
from lifelong_dask.core.records.panel import PanelRecord
from lifelong_dask.core.records.schema import Roles


class Term(Record):
    """(raw − centre) × factor, where raw is a number, or 1 for a category or for a missing value."""

    role: Literal["value", "level", "missing"]
    level: str | None = None
    # In training. The mean also stands in for a missing number and for an unseen category.
    mean: float
    spread: float
    continuous: bool = False
    centre: float = 0.0
    factor: float = 1.0


class FeatureRecord(Record):
    name: str
    kind: ColumnKind
    terms: tuple[Term, ...]
    levels: tuple[str, ...] = ()


class Derived(Record):
    """A column that is computed from a raw one. A logarithm is ln(max(value, floor) + shift)."""

    source: str
    transform: Literal["log", "days", "levels", "weekday", "month", "hour", "position", "holiday", "sin", "cos"]
    shift: float = 0.0
    floor: float = 0.0
    # Of a Fourier term: its multiple of the base frequency, which is yearly or once in `season` periods.
    harmonic: int = 1
    season: float | None = None


class RecipeRecord(Record):
    target: str
    features: tuple[str, ...]
    # For classification, the labels in the order of their codes. Of two, the positive one is last.
    classes: tuple[str, ...] | tuple[float, ...] | None = None
    standardize: bool = True
    intercept: bool = True
    # Divides the target when nothing is standardised.
    target_scale: float = 1.0
    roles: Roles = Field(default_factory=Roles)
    derived: tuple[Derived, ...] = ()
    # The family in use, unless it is the usual one for such a target. `roles.family` is what the user asked for.
    family_name: FamilyName | None = None
    # Whether predictions and their intervals stop at zero, as `auto` decides for a count or an amount.
    nonnegative: bool = False
    # Where `auto` chose a logarithmic link: the least value that a later row's target counts as.
    least_target: float | None = None
    # Whether a number far from its mean goes on as a logarithm, so that exp(η) grows as a power and no faster.
    damped: bool = False
    # Whether the time is a feature too. If not, all change over time is a damped local trend, which levels off.
    time_line: bool = True
    panel: PanelRecord | None = None
    # Features that never change within a task. Their weights are the same for all tasks.
    static_covariates: tuple[str, ...] = ()
    # Whether rows carry their raw columns along, for an ensemble whose members each encode them in their own way.
    keeps_columns: bool = False


class EncodingRecord(Record):
    recipe: RecipeRecord
    features: tuple[FeatureRecord, ...]
    target: FeatureRecord
    # Of each raw column that is read, its type, and for numbers and dates its least and greatest training value.
    # For numbers and a target that is a quantity, their mean and standard deviation.
    raw_kinds: dict[str, ColumnKind]
    ranges: dict[str, tuple[float, float]]
    moments: dict[str, tuple[float, float]] = Field(default_factory=dict)
    # The past covariates that hold numbers. Labelled rows may have them, and a query has none.
    past: tuple[str, ...] = ()
