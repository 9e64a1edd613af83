"""The options of each command. Flags, TOML keys, keyword arguments and flow parameters all come from here.

They stand apart from the commands so that `--help`, and a refusal, need not import the numerical stack.
"""

from typing import Annotated, Literal

from pydantic import Field

from lifelong_dask.core.options import (
    DEFAULT_BLOCK_ROWS,
    SEED,
    SUPPORT,
    ClusterOptions,
    ColumnOptions,
    Count,
    Counts,
    FormatOptions,
    LearningOptions,
    Location,
    Locations,
    Names,
    Options,
    Positive,
    QuantileOptions,
    QueryOptions,
    Seed,
    Share,
    SourceOptions,
    option,
)

Repeats = Annotated[int, Field(ge=1, le=100_000)]
_TABLES = ".csv, .tsv, .csv.gz, .xlsx, .json, .parquet, or NAME/ for a folder of Parquet files"
_KEEP_TASKS = option(False, "", "Also save the tasks' states, so that predict knows them without --support.")
_BLOCK_ROWS = option(DEFAULT_BLOCK_ROWS, "N", "Rows in a block of the store (default: 250000).")


class RunOptions(SourceOptions):
    out: Location = option(..., "DIR", "The run's folder.")
    methods: Names | None = option(None, "M,M", "Default: the paper's on its data, else ridge,pooled,pl-g,auto.")
    repeats: Repeats | None = option(None, "N", "Default: 100 on the paper's data, else 20.")
    observed: Counts | None = option(None, "N,N", "Numbers of observed tasks (default: about six).")
    future: Count | None = option(None, "N", "Tasks set aside in each repeat (default: 30 percent).")
    support: float | None = option(None, "SHARE|ROWS", f"{SUPPORT} (default: 0.5).")
    metric: str | None = option(None, "NAME", "mse, mae or deviance; for classes auc, error, brier or log-loss.")
    validation: Literal["paper", "held-out"] | None = option(
        None, "paper|held-out", "How settings are chosen (default: paper on its data, else held-out)."
    )
    seed: Seed = SEED


class ReproduceOptions(ClusterOptions):
    out: Location = option(..., "DIR", "The folder for all panels.")
    repeats: Repeats = option(100, "N", "Default: 100.")
    seed: Seed = SEED


class IngestOptions(SourceOptions):
    out: Location = option(..., "STORE", "A folder, or a URL such as s3://bucket/store.")
    append: bool = option(False, "", "Add to the store. A file that it holds already replaces its earlier rows.")
    block_rows: Count = _BLOCK_ROWS


class SynthOptions(ClusterOptions):
    out: Location = option(..., "STORE|FILE.parquet", "A store, or one Parquet file with its rows shuffled.")
    tasks: Count = option(200, "N", "Default: 200.")
    rows: Count = option(30, "M", "Rows in a task (default: 30).")
    dim: Count = option(10, "D", "Features (default: 10).")
    kind: Literal["regression", "classification"] = option(
        "regression", "regression|classification", "Default: regression."
    )
    shared: Annotated[float, Field(ge=0)] = option(
        1.0, "X", "Length of the mean weights; 0 gives unrelated tasks (default: 1)."
    )
    spread: Annotated[float, Field(ge=0)] = option(
        0.5, "X", "Typical distance of a task's weights from them (default: 0.5)."
    )
    noise: Annotated[float, Field(ge=0)] = option(0.5, "X", "Standard deviation of the noise (default: 0.5).")
    seed: Seed = SEED
    block_rows: Count = _BLOCK_ROWS


class FitOptions(LearningOptions, SourceOptions):
    out: Location = option(..., "PRIOR", "The file for the prior.")
    task_models: Location | None = option(None, "FILE.csv", "Also write each training task's coefficients.")
    keep_tasks: bool = _KEEP_TASKS


class UpdateOptions(LearningOptions, ColumnOptions, ClusterOptions):
    inbox: Location = option(..., "INBOX", "The folder that new files arrive in.")
    store: Location = option(..., "STORE", "The store to add them to.")
    prior: Location = option(..., "PRIOR", "The file to publish the prior in.")
    settle: Annotated[float, Field(ge=0)] = option(2.0, "SECONDS", "How long a file must stay unchanged (default: 2).")
    keep_tasks: bool = _KEEP_TASKS
    search: bool = option(False, "", "Choose and fit the model anew, even if only a few periods were added.")
    force: bool = option(False, "", "Take in all files unjudged, and all that was set aside, and publish.")
    block_rows: Count = _BLOCK_ROWS


class PredictOptions(QueryOptions, QuantileOptions, ClusterOptions):
    prior: Location = option(..., "PRIOR", "A saved prior.")
    out: Location = option(..., "FILE", f"The query's rows with their predictions ({_TABLES}).")
    level: Share = option(0.9, "P", "The level of the intervals (default: 0.9).")
    explain: bool = option(False, "", "Also write the parts that each prediction adds up from.")


class ForecastOptions(QuantileOptions, LearningOptions, SourceOptions):
    source: Locations = option(..., "PRIOR|SOURCE", "A prior that kept its tasks, or a table or store to fit first.")
    out: Location = option(..., "FILE", f"A row for each task and period ({_TABLES}), or a page (.html).")
    future: Location | None = option(
        None, "FILE", "The known covariates of the periods to come, by time and perhaps by task."
    )
    compare: Location | None = option(
        None, "FILE", "A second future. Adds what --future gains over it, with an interval."
    )
    start: Literal["common", "own"] | None = option(
        None, "common|own", "All series go on from the table's last period (the default), or each from its own."
    )
    history: Location | None = option(None, "SOURCE", "With a prior: the tasks' rows so far, if it has not kept them.")
    level: Share = option(0.9, "P", "The level of the intervals (default: 0.9).")


class BacktestOptions(LearningOptions, SourceOptions):
    known: Names = option((), "A,B", "Covariates that were known ahead. The other columns that vary are left out.")
    baseline: str | None = option(
        None, "COL", "Your own past forecasts, to be scored beside ours. No model reads them."
    )
    origins: Count = option(3, "N", "How many past origins to forecast from, a horizon apart (default: 3).")
    out: Location | None = option(None, "FILE", f"Also write each forecast beside its actual row ({_TABLES}).")
    level: Share = option(0.9, "P", "The level of the intervals (default: 0.9).")


class CertifyOptions(LearningOptions, SourceOptions):
    cap: Positive | None = option(None, "X", "A task's loss counts up to this (default: from the training tasks).")
    delta: Share = option(0.05, "D", "The chance that a statement fails (default: 0.05).")
    held_out: Share = option(0.5, "SHARE", "The share of the tasks that certify (default: 0.5).")
    out: Location | None = option(None, "PRIOR", "Save the prior with its certificate.")


class SelectOptions(SourceOptions):
    search: Literal["forward", "backward", "mutual-information"] = option(
        "forward", "forward|backward|mutual-information", "Default: forward."
    )
    count: Count | None = option(None, "N", "Keep this many (default: the fewest that score about the best).")
    support: float = option(0.5, "SHARE|ROWS", f"{SUPPORT} (default: 0.5).")
    seed: Seed = SEED


class PlanOptions(Options):
    accuracy: Positive | None = option(None, "GAP", "The wanted gap to the true error. Gives sample sizes.")
    rows: Count | None = option(None, "M", "Rows in a task. Without --accuracy, gives the gaps.")
    tasks: Count | None = option(None, "N", "Observed or held-out tasks. Without --accuracy, gives the gaps.")
    delta: Share = option(0.05, "D", "One minus the confidence (default: 0.05).")
    hypotheses: Annotated[float, Field(ge=1)] | None = option(None, "K", "The size of a finite class.")
    features: Count | None = option(None, "D", "Features of a linear classifier with a bias.")
    margin: Positive | None = option(None, "GAMMA", "Its margin, fixed beforehand.")
    radius: Positive = option(1.0, "R", "The radius of a ball that holds all rows (default: 1).")
    environment_kl: Annotated[float, Field(ge=0)] = option(1.0, "X", "KL of the hyperposterior (default: 1).")
    task_kl: Annotated[float, Field(ge=0)] = option(1.0, "X", "Mean KL of a task's posterior (default: 1).")


class OnlineOptions(FormatOptions):
    stream: Location = option(..., "FILE", "One task's rows in order, or - for CSV on standard input.")
    prior: Location | None = option(None, "PRIOR", "Start from this classification prior, and use its columns.")
    from_zero: bool = option(False, "", "Use the prior's columns and scaling, but start from zero.")
    target: str | None = option(None, "COL", "The label, if there is no prior.")
    features: Names | None = option(None, "A,B", "The columns to use, if there is no prior (default: all others).")
    positive: str | None = option(None, "LABEL", "The positive label, if it is not 1, true or yes.")
    out: Location | None = option(None, "FILE.csv", "Write each prediction; - prints them as the rows arrive.")


class InfoOptions(Options):
    path: Location = option(..., "STORE|PRIOR|DIR", "What to describe.")


class VerifyOptions(ClusterOptions):
    store: Location = option(..., "STORE", "The store to check.")


class PruneOptions(Options):
    store: Location = option(
        ..., "STORE", "The store to tidy. A write that is under way then fails, and can be repeated."
    )
    keep: Count | None = option(None, "N", "Also remove all but the latest N versions of its published priors.")


class ScheduleOptions(Options):
    cron: str | None = option(None, "EXPR", "A cron expression, such as '0 6 * * *'.")
    every: Annotated[float, Field(ge=1)] | None = option(None, "SECONDS", "An interval.")
    timezone: str | None = option(None, "ZONE", "The time zone of the cron expression (default: UTC).")
    port: Annotated[int, Field(ge=1, le=65535)] | None = option(
        None, "N", "Of the Prefect server that is started (default: 4200 if free)."
    )


class EvaluateOptions(FormatOptions, ClusterOptions):
    prior: Location = option(..., "PRIOR", "A saved prior.")
    source: Locations = option(..., "SOURCE", "Labelled rows that came later: a store, or table files or folders.")
    task: str | None = option(None, "COL", "The column that names the task (default: as in training).")
    level: Share = option(0.9, "P", "The level of the intervals (default: 0.9).")
    forecasts: Location | None = option(
        None, "FILE", "Also score these forecasts, as they were issued: a file or folder."
    )
    check: bool = option(False, "", "End with status 3 if the alarm rings.")
    out: Location | None = option(None, "FILE.html", "Also write a page of plots.")


class ExplainOptions(FormatOptions):
    prior: Location = option(..., "PRIOR", "A saved prior.")
    out: Location | None = option(None, "FILE.html", "Also write a page of plots.")
    data: Location | None = option(None, "SOURCE", "Labelled rows of other tasks, for plots of residuals and coverage.")


class RollbackOptions(Options):
    prior: Location = option(..., "PRIOR", "A prior that update has published.")
    to: Count | None = option(None, "N", "The version in PRIOR.history (default: the one before the published one).")


class ForgetOptions(ClusterOptions):
    store: Location = option(..., "STORE", "The store to take rows out of.")
    file: Location | None = option(None, "PATH", "The file whose rows go. It stays out unless its content changes.")
    tasks: Names = option((), "A,B", "The tasks whose rows go, also from the published priors. They stay out.")
    restore: Names = option((), "A,B", "Forgotten tasks that the next update is to read from the inbox again.")


class AsideOptions(ClusterOptions):
    store: Location = option(..., "STORE", "The store whose rows were set aside.")
    accept: Names = option((), "N,M|all", "The items to take in. The next update learns from them.")
    discard: Names = option((), "N,M|all", "The items to drop. They stay out unless their file changes.")
