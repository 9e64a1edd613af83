"""The body of a prior's file."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from lifelong_dask.core.phrases import noun_of
from lifelong_dask.core.records.arrays import Array
from lifelong_dask.core.records.base import ColumnKind, FamilyName, Record
from lifelong_dask.core.records.boosters import BoosterText
from lifelong_dask.core.records.encoding import EncodingRecord
from lifelong_dask.core.records.inference import ClosedRows, Estimate, MixedTable, Shape
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.core.records.schema import Schema, Wide
from lifelong_dask.core.records.series import (
    AdaptationRecord,
    ContextReaderRecord,
    LagFeaturizerRecord,
    Layer,
    ScalePriorRecord,
    WindowReaderRecord,
)

Vector = list[float]
Matrix = list[list[float]]


class Convergence(Record):
    """How an iterative fit ended."""

    objective: float
    gradient_norm: float
    iterations: int
    converged: bool
    reason: str


class _PriorRecord(Record):
    convergence: Convergence | None = None


class MeanRecord(_PriorRecord):
    form: Literal["mean"] = "mean"
    mean: Vector
    C: float


class SubspaceRecord(_PriorRecord):
    form: Literal["subspace"] = "subspace"
    subspace: Matrix
    C: float


class BasisRecord(_PriorRecord):
    form: Literal["basis"] = "basis"
    basis: Matrix
    mu: float
    curvature: Matrix
    cross: Vector = Field(alias="pull")
    tasks: int


class FamilyRecord(Record):
    name: FamilyName
    shape: dict[str, int | float | tuple[float, ...]]


class TermRecord(Record):
    """A term of PL-F. The term of that form checks the other fields."""

    model_config = ConfigDict(extra="allow")

    form: str


class GaussianRecord(_PriorRecord):
    form: Literal["gaussian"] = "gaussian"
    family: FamilyRecord
    terms: list[TermRecord]
    df: float = Field(alias="freedom")
    log_likelihood: float
    propagated: bool = False


class OneVsRestRecord(_PriorRecord):
    form: Literal["one-vs-rest"] = "one-vs-rest"
    priors: list[GaussianRecord]


class BlendRecord(_PriorRecord):
    form: Literal["blend"] = "blend"
    priors: list[Annotated[GaussianRecord | OneVsRestRecord, Field(discriminator="form")]]


class RegimesRecord(_PriorRecord):
    form: Literal["regimes"] = "regimes"
    reader: WindowReaderRecord
    logarithmic: bool
    seasonal_periods: tuple[float, ...]
    # The variance of each component in each regime. The shares are of the regimes as they are, then with a
    # jump, then with an outlier.
    regimes: Array
    shares: Array
    scale: ScalePriorRecord
    # The quantiles for a task that has shown no rows.
    without_rows: Array


class EpisodesRecord(_PriorRecord):
    form: Literal["episodes"] = "episodes"
    featurizer: LagFeaturizerRecord
    # In LightGBM's text format. A naive rule has none.
    boosters: tuple[BoosterText, ...]
    # The weights that give the logarithm of an error's size, and at some values of that the errors' quantiles.
    spread: Array
    keys: Array
    errors: Array
    # For a naive rule on classes: the pseudo-counts of each class that join a task's own.
    pseudo_counts: Array | None = None


class PretrainedRecord(_PriorRecord):
    form: Literal["pretrained"] = "pretrained"
    reader: ContextReaderRecord
    # The weights that shipped when it was made, so that a later release does not change its forecasts.
    layers: tuple[Layer, ...]
    adaptation: AdaptationRecord | None = None


class GPRecord(_PriorRecord):
    form: Literal["gp"] = "gp"
    reader: ContextReaderRecord
    # The logarithms of the kernel's parameters, and how many of a context's rows a forecast rests on.
    parameters: Array
    rows: int


_Single = (
    MeanRecord
    | SubspaceRecord
    | BasisRecord
    | GaussianRecord
    | OneVsRestRecord
    | BlendRecord
    | RegimesRecord
    | EpisodesRecord
    | PretrainedRecord
    | GPRecord
)


class Mixing(Record):
    """How an ensemble combines its members for one kind of row."""

    weights: tuple[float, ...]
    # Factors on the distance from the median to the 5%, 10%, 90% and 95% quantiles, and the power on probabilities.
    spread: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    inverse_temperature: float = 1.0
    # Further factors for the 0.5%, 2.5%, 97.5% and 99.5% quantiles.
    tails: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    # For the mean, if `weights` serve the quantiles only.
    mean_weights: tuple[float, ...] | None = None
    # The member that the others are checked against, and how far each may lie from it, in its standard deviations.
    reference: int | None = None
    leeways: tuple[float, ...] = ()

    @property
    def shares(self) -> list[float]:
        """How much each member counts, in the mean and the quantiles together."""
        return [(one + other) / 2 for one, other in zip(self.weights, self.mean_weights or self.weights, strict=True)]


class MemberRecord(Record):
    name: str
    encoding: EncodingRecord
    prior: Annotated[_Single, Field(discriminator="form")]


class EnsembleRecord(_PriorRecord):
    form: Literal["ensemble"] = "ensemble"
    # The first is the one whose coefficients are reported.
    members: list[MemberRecord]
    # For rows at times that training reached, and for later rows of tasks with at most `few_rows` and with more.
    mixings: tuple[Mixing, Mixing, Mixing]
    few_rows: int


PriorRecord = Annotated[_Single | EnsembleRecord, Field(discriminator="form")]


class Comparison(Record):
    method: str
    loss: float | None
    # By how much the chosen method's loss is lower, with the standard error across tasks.
    gain: float | None
    error: float | None


class Choice(Record):
    """How the settings were chosen. The chosen method comes first among those compared."""

    validation: str
    metric: str
    tasks: int
    support: str
    compared: tuple[Comparison, ...]
    reason: str = ""
    # With a time: the loss on known tasks' later rows, from priors that were fitted before those rows.
    backtest: float | None = None


class ScoreCalibration(Record):
    """By support size: the slope from score to logit, or the standard deviation of the errors."""

    sizes: tuple[int, ...]
    values: tuple[float, ...]


class IntervalCalibration(Record):
    """Held-out errors over the model's own intervals: factor × (1 + distance ahead / step) ** power.

    Each pair is for times that training reached, and for times beyond.
    """

    factors: tuple[float, float]
    powers: tuple[float, float] = (0.0, 0.0)
    step: float = 1.0
    # The standard error of η's slope in time, if that is the same for all tasks.
    slope_error: float = 0.0


class Expectation(Record):
    """The mean loss of the held-out tasks that can adapt on this many rows."""

    support: int
    loss: float


class ReferenceScores(Record):
    """The normal scores of held-out rows in their predictive distributions, which later rows are compared with."""

    # Evenly spaced quantiles of them.
    quantiles: tuple[float, ...]
    rows: int
    # Rows err together within a cluster: a period if there is a time, and otherwise a task.
    clusters: int
    correlation: float


class SharedShare(Record):
    """The share of a forecast's error, in normal scores, that it has in common with some other rows."""

    # All tasks, a level of a grouping, a value of one of the columns that name a task together, a static category, or
    # one task.
    scope: Literal["all", "group", "part", "category", "task"]
    index: int = 0
    column: str | None = None
    # Whether it is the same in all periods that are forecast together, or drawn anew for each.
    lasting: bool
    share: float
    # How many independent errors it was measured on. With few, the true share may be much larger.
    df: Annotated[float, Field(ge=1)] | None = None


class Shock(Record):
    """How the rows of one period fell that `observe` was asked to share: their mean normal score."""

    period: float
    score: float
    tasks: int


class ValidationLoss(Record):
    """What validation says of a new task's loss, for `evaluate` and `update` to hold the prior to."""

    metric: str
    support: float | None
    # With each task adapting on that support: the mean loss, and an upper bound on the mean of the losses up to a cap.
    loss: float
    cap: float
    bound: float
    # By rising support.
    expectations: tuple[Expectation, ...]
    # How many times as large the loss was in the backtest, if larger.
    ahead: float = 1.0
    # The standard deviation of a task's loss, over the mean loss.
    scatter: float = 1.0
    # How many tasks it was measured on.
    tasks: int
    # No transfer, under the same encoding.
    baseline: PriorRecord


class Form(Record):
    """The form that the training data came in, so that later rows are read the same way."""

    task_column: str = "task"
    # As in the schema of the training files.
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    # For an estimator: all columns of the X that it was fitted on, whether those had names, and its labels' dtype.
    inputs: tuple[str, ...] = ()
    named_inputs: bool = True
    label_type: str | None = None
    task_parts: tuple[str, ...] = ()
    local_time: str | None = None
    time_code: TimeCode | None = None
    only_task: str | None = None
    wide: Wide | None = None
    # Those of the task's columns that an estimator was given as integers.
    whole_ids: tuple[str, ...] = ()
    # The columns that identify a row within its task, with their types.
    key: dict[str, ColumnKind] = Field(default_factory=dict)

    @staticmethod
    def of(schema: Schema) -> "Form":
        alike = {
            name: getattr(schema, name) for name in Form.model_fields.keys() & Schema.model_fields.keys() - {"key"}
        }
        return Form(task_column=schema.task or "task", key={name: schema.kinds[name] for name in schema.key}, **alike)

    @property
    def noun(self) -> str:
        """What the user would call a task."""
        return noun_of(self.task_column)

    @property
    def task_names(self) -> tuple[str, ...]:
        return self.task_parts or (self.task_column,)


class ModelRecord(Form):
    encoding: EncodingRecord
    settings: dict[str, bool | int | float | str]
    prior: PriorRecord
    tasks: int
    rows: int
    # With several linear predictors, a row for each.
    weight_means: Array
    weight_deviations: Array
    notes: tuple[str, ...]
    choice: Choice | None
    calibration: ScoreCalibration | None
    perceptron_start: Array | None
    certificate: dict[str, Any] | None
    origin: str | None

    interval_calibration: IntervalCalibration | None = None
    # Class probabilities are raised to this power, and scaled to sum to one again.
    inverse_temperature: float = 1.0
    validation_loss: ValidationLoss | None = None
    # The SHA-256 of the tasks' states, if they were kept.
    tasks_sha256: str | None = None
    # The start of the SHA-256 of each file that it was learned from.
    files: tuple[str, ...] = ()
    reference_scores: ReferenceScores | None = None
    # Whether a known task's last targets are kept, for pages.
    keeps_rows: bool = False
    knots: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    dependence: tuple[SharedShare, ...] | None = None
    shocks: tuple[Shock, ...] = ()
    # What no prediction passes, as it was given or found.
    target_range: tuple[float | None, float | None] = (None, None)
    estimates: tuple[Estimate, ...] | None = None
    shapes: tuple[Shape, ...] = ()
    closed_rows: ClosedRows | None = None
    mixed_table: MixedTable | None = None
    # The options that a command was given, which `update` goes on with.
    options: dict[str, Any] | None = None
