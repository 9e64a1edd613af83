"""The body of a prior's file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lifelong_dask.records.base import Record
from lifelong_dask.records.encoding import EncodingRecord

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


class CurvesRecord(Record):
    columns: tuple[int, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    smoothed: tuple[int, ...] = Field(alias="bent")
    paired: tuple[int, ...]


class GaussianRecord(_PriorRecord):
    form: Literal["gaussian"] = "gaussian"
    mean: Vector
    root: Matrix
    noise: float | None
    df: float = Field(alias="freedom")
    curves: CurvesRecord
    curve_weights: Vector
    log_likelihood: float


PriorRecord = Annotated[MeanRecord | SubspaceRecord | BasisRecord | GaussianRecord, Field(discriminator="form")]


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


class Calibration(Record):
    """By support size: the slope from score to logit, or the standard deviation of the errors."""

    sizes: tuple[int, ...]
    values: tuple[float, ...]


class Form(Record):
    """The form that the training data came in, so that later rows are read the same way."""

    task_column: str = "task"
    # As in the schema of the training files.
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    # For an estimator: all columns of the X that it was fitted on, whether those had names, and its labels' dtype.
    inputs: tuple[str, ...] = ()
    named_inputs: bool = True
    label_type: str | None = None


class ModelRecord(Form):
    encoding: EncodingRecord
    settings: dict[str, bool | int | float | str]
    prior: PriorRecord
    tasks: int
    rows: int
    weight_means: Vector
    weight_deviations: Vector
    notes: tuple[str, ...]
    choice: Choice | None
    calibration: Calibration | None
    perceptron_start: Vector | None
    certificate: dict[str, Any] | None
    origin: str | None
