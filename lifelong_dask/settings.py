"""Every option, once. Flags, TOML keys, keyword arguments and flow parameters all come from here. Private."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lifelong_dask.errors import InputError, unknown

__all__: list[str] = []


def _items(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Location = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Locations = Annotated[
    tuple[Location, ...],
    BeforeValidator(lambda v: [v] if isinstance(v, str | os.PathLike) else v),
    Field(min_length=1),
]
Names = Annotated[tuple[str, ...], BeforeValidator(_items)]
Count = Annotated[int, Field(ge=1)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_items)]
Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]


def _option(default: Any, placeholder: str, text: str) -> Any:
    return Field(default, title=placeholder, description=text)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Values of None are left to their defaults. `config` names a TOML file, which other values override."""
        config = values.pop("config", None)
        given = {name: value for name, value in values.items() if value is not None}
        try:
            return cls(**(_read_config(config) if config else {}) | given)
        except ValidationError as error:
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            name = str(fault["loc"][0])
            if fault["type"] == "extra_forbidden":
                raise unknown("setting", name, cls.model_fields) from None
            shown = name.replace("_", "-")
            if fault["type"] == "missing":
                raise InputError(f"{shown} is required: {cls.model_fields[name].description}") from None
            cause = fault["msg"].replace("Input should", "it must")
            raise InputError(f"{shown} cannot be {fault['input']!r}: {cause}.") from None


def _read_config(path: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}") from None
    return {name.replace("-", "_"): value for name, value in values.items()}


class ClusterOptions(Options):
    """Dask cluster"""

    workers: Count | None = _option(None, "N", "Worker processes of a local cluster (default: one a core).")
    memory_limit: str | None = _option(None, "SIZE", "Memory for each local worker, such as 2GB.")
    scheduler: str | None = _option(None, "ADDRESS", "Attach to this Dask scheduler instead.")


class FormatOptions(Options):
    """Ambiguous files (all of this is detected otherwise)"""

    separator: str | None = _option(None, "CHAR", "The character between fields, or 'tab'.")
    decimal: Literal[".", ","] | None = _option(None, ".|,", "The decimal mark.")
    date_order: Literal["dmy", "mdy"] | None = _option(None, "dmy|mdy", "How to read 01/02/2024.")
    encoding: str | None = _option(None, "NAME", "The text encoding, such as cp1251.")
    sheet: str | None = _option(None, "NAME", "The sheet of a workbook.")
    missing: Names = _option((), "A,B", "Further spellings of a missing value.")
    categorical: Names = _option((), "A,B", "Columns to read as categories, whatever they look like.")

    def after(self, missing: tuple[str, ...], categorical: tuple[str, ...]) -> Self:
        """With what was said about earlier files of the same data."""
        said = {"missing": (*missing, *self.missing), "categorical": (*categorical, *self.categorical)}
        return self.model_copy(update={name: tuple(dict.fromkeys(words)) for name, words in said.items()})


class ColumnOptions(FormatOptions):
    """Columns of a table"""

    task: str | None = _option(None, "COL", "The column that names the task. Leave out for one file a task.")
    target: str | None = _option(None, "COL", "The column to predict.")
    features: Names | None = _option(None, "A,B", "The columns to predict from (default: all others).")
    kind: Literal["regression", "classification"] | None = _option(
        None, "regression|classification", "Default: classification if the target has two values."
    )


class SourceOptions(ColumnOptions, ClusterOptions):
    source: Locations = _option(..., "SOURCE", "A catalogue name, a store, or table files or folders.")


_SEED = _option(0, "N", "Decides every split (default: 0).")
_METHOD = _option("auto", "M", "A method with optional settings, such as pl-g:sigma=10 (default: auto).")
_SUPPORT = "What a new task adapts on: a share below 1, or a number of rows"
_BLOCK_ROWS = _option(250_000, "N", "Rows in a block of the store (default: 250000).")
Seed = Annotated[int, Field(ge=0)]


class RunSettings(SourceOptions):
    out: Location = _option(..., "DIR", "The run's folder.")
    methods: Names | None = _option(None, "M,M", "Default: the paper's on its data, else ridge,pooled,pl-g,auto.")
    repeats: Count | None = _option(None, "N", "Default: 100 on the paper's data, else 20.")
    observed: Counts | None = _option(None, "N,N", "Numbers of observed tasks (default: about six).")
    future: Count | None = _option(None, "N", "Tasks set aside in each repeat (default: 30 percent).")
    support: float | None = _option(None, "SHARE|ROWS", f"{_SUPPORT} (default: 0.5).")
    metric: str | None = _option(None, "NAME", "mse for regression; auc, error or brier for classification.")
    validation: Literal["paper", "held-out"] | None = _option(
        None, "paper|held-out", "How settings are chosen (default: paper on its data, else held-out)."
    )
    seed: Seed = _SEED


class ReproduceSettings(ClusterOptions):
    out: Location = _option(..., "DIR", "The folder for all panels.")
    repeats: Count = _option(100, "N", "Default: 100.")
    seed: Seed = _SEED


class IngestSettings(SourceOptions):
    out: Location = _option(..., "STORE", "A folder, or any fsspec URL.")
    append: bool = _option(False, "", "Add to the store. A file that it holds already replaces its earlier rows.")
    block_rows: Count = _BLOCK_ROWS


class SynthSettings(ClusterOptions):
    out: Location = _option(..., "STORE|FILE.parquet", "A store, or one Parquet file with its rows shuffled.")
    tasks: Count = _option(200, "N", "Default: 200.")
    rows: Count = _option(30, "M", "Rows in a task (default: 30).")
    dim: Count = _option(10, "D", "Features (default: 10).")
    kind: Literal["regression", "classification"] = _option(
        "regression", "regression|classification", "Default: regression."
    )
    shared: Annotated[float, Field(ge=0)] = _option(
        1.0, "X", "Length of the mean weights; 0 gives unrelated tasks (default: 1)."
    )
    spread: Annotated[float, Field(ge=0)] = _option(
        0.5, "X", "Typical distance of a task's weights from them (default: 0.5)."
    )
    noise: Annotated[float, Field(ge=0)] = _option(0.5, "X", "Standard deviation of the noise (default: 0.5).")
    seed: Seed = _SEED
    block_rows: Count = _BLOCK_ROWS


class LearningOptions(Options):
    """Choosing the method and its settings"""

    method: str = _METHOD
    support: float = _option(0.5, "SHARE|ROWS", f"{_SUPPORT} (default: 0.5).")
    cv: Literal["holdout", "kfold", "loo"] = _option("kfold", "holdout|kfold|loo", "Default: kfold.")
    cv_over: Literal["tasks", "rows"] = _option("tasks", "tasks|rows", "What is held out (default: tasks).")
    folds: int = _option(5, "K", "Default: 5.")
    seed: Seed = _SEED


class FitSettings(LearningOptions, SourceOptions):
    out: Location = _option(..., "PRIOR", "The file for the prior.")
    task_models: Location | None = _option(None, "FILE.csv", "Also write each training task's coefficients.")


class UpdateSettings(LearningOptions, ColumnOptions, ClusterOptions):
    inbox: Location = _option(..., "INBOX", "The folder that new files arrive in.")
    store: Location = _option(..., "STORE", "The store to add them to.")
    prior: Location = _option(..., "PRIOR", "The file to publish the prior in.")
    settle: Annotated[float, Field(ge=0)] = _option(2.0, "SECONDS", "How long a file must stay unchanged (default: 2).")
    block_rows: Count = _BLOCK_ROWS


class PredictSettings(FormatOptions, ClusterOptions):
    prior: Location = _option(..., "PRIOR", "A saved prior.")
    query: Location = _option(..., "FILE", "The rows to predict.")
    out: Location = _option(..., "FILE.csv", "The query's rows with their predictions.")
    support: Location | None = _option(None, "FILE", "Labelled rows of the same tasks: a file, a folder or a store.")
    task: str | None = _option(None, "COL", "The column that names the task (default: as in training).")
    level: Share = _option(0.9, "P", "The level of the intervals (default: 0.9).")


class CertifySettings(SourceOptions):
    method: str = _METHOD
    support: float | None = _option(None, "SHARE|ROWS", f"{_SUPPORT} (default: 0.5).")
    cap: Positive | None = _option(None, "X", "A task's loss counts up to this (default: from the training tasks).")
    delta: Share = _option(0.05, "D", "The chance that a statement fails (default: 0.05).")
    held_out: Share = _option(0.5, "SHARE", "The share of the tasks that certify (default: 0.5).")
    seed: Seed = _SEED
    out: Location | None = _option(None, "PRIOR", "Save the prior with its certificate.")


class SelectSettings(SourceOptions):
    search: Literal["forward", "backward", "mutual-information"] = _option(
        "forward", "forward|backward|mutual-information", "Default: forward."
    )
    count: Count | None = _option(None, "N", "Keep this many (default: the fewest that score about the best).")
    support: float = _option(0.5, "SHARE|ROWS", f"{_SUPPORT} (default: 0.5).")
    seed: Seed = _SEED


class PlanSettings(Options):
    accuracy: Positive | None = _option(None, "GAP", "The wanted gap to the true error. Gives sample sizes.")
    rows: Count | None = _option(None, "M", "Rows in a task. Without --accuracy, gives the gaps.")
    tasks: Count | None = _option(None, "N", "Observed or held-out tasks. Without --accuracy, gives the gaps.")
    delta: Share = _option(0.05, "D", "One minus the confidence (default: 0.05).")
    hypotheses: Annotated[float, Field(ge=1)] | None = _option(None, "K", "The size of a finite class.")
    features: Count | None = _option(None, "D", "Features of a linear classifier with a bias.")
    margin: Positive | None = _option(None, "GAMMA", "Its margin, fixed beforehand.")
    radius: Positive = _option(1.0, "R", "The radius of a ball that holds all rows (default: 1).")
    environment_kl: Annotated[float, Field(ge=0)] = _option(1.0, "X", "KL of the hyperposterior (default: 1).")
    task_kl: Annotated[float, Field(ge=0)] = _option(1.0, "X", "Mean KL of a task's posterior (default: 1).")


class OnlineSettings(FormatOptions):
    stream: Location = _option(..., "FILE", "One task's rows in order, or - for CSV on standard input.")
    prior: Location | None = _option(None, "PRIOR", "Start from this classification prior, and use its columns.")
    from_zero: bool = _option(False, "", "Use the prior's columns and scaling, but start from zero.")
    target: str | None = _option(None, "COL", "The label, if there is no prior.")
    features: Names | None = _option(None, "A,B", "The columns to use, if there is no prior (default: all others).")
    positive: str | None = _option(None, "LABEL", "The positive label, if it is not 1, true or yes.")
    out: Location | None = _option(None, "FILE.csv", "Write each prediction; - prints them as the rows arrive.")


class InfoSettings(Options):
    path: Location = _option(..., "STORE|PRIOR|DIR", "What to describe.")


class VerifySettings(ClusterOptions):
    store: Location = _option(..., "STORE", "The store to check.")


class PruneSettings(Options):
    store: Location = _option(..., "STORE", "The store to tidy. Nothing else may be using it.")


class ScheduleSettings(Options):
    cron: str | None = _option(None, "EXPR", "A cron expression, such as '0 6 * * *'.")
    every: Annotated[float, Field(ge=1)] | None = _option(None, "SECONDS", "An interval.")
    timezone: str | None = _option(None, "ZONE", "The time zone of the cron expression (default: UTC).")
    port: Annotated[int, Field(ge=1, le=65535)] | None = _option(
        None, "N", "Of the Prefect server that is started (default: 4200 if free)."
    )
