"""Checked options, and the groups of them that several commands share."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.records.base import FamilyName
from lifelong_dask.core.records.panel import TimeCode
from lifelong_dask.core.records.schema import Wide


def _items(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Location = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Locations = Annotated[
    tuple[Location, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | os.PathLike) else v), Field(min_length=1)
]
Names = Annotated[tuple[str, ...], BeforeValidator(_items)]
TaskName = Annotated[str, BeforeValidator(lambda v: ",".join(v) if isinstance(v, list | tuple) else v)]
Count = Annotated[int, Field(ge=1)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_items)]
Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]


def _ends(value: Any) -> Any:
    return [end.strip() or None for end in value.split(",")] if isinstance(value, str) else value


def option(default: Any, placeholder: str, text: str) -> Any:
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

    workers: Count | None = option(None, "N", "Worker processes of a local cluster (default: one a core).")
    memory_limit: str | None = option(None, "SIZE", "Memory for each local worker, such as 2GB.")
    scheduler: str | None = option(None, "ADDRESS", "Attach to this Dask scheduler instead.")


class FormatOptions(Options):
    """Reading ambiguous files"""

    separator: str | None = option(None, "CHAR", "The character between fields, or 'tab'.")
    decimal: Literal[".", ","] | None = option(None, ".|,", "The decimal mark.")
    date_order: Literal["dmy", "mdy"] | None = option(None, "dmy|mdy", "How to read 01/02/2024.")
    encoding: str | None = option(None, "NAME", "The text encoding, such as cp1251.")
    sheet: str | None = option(None, "NAME", "The sheet of a workbook, or the table of an R workspace.")
    missing: Names = option((), "A,B", "Further spellings of a missing value.")
    header: Names = option((), "A,B,C", "The names of the columns, for a file that has no header.")
    drop_rows_without_task: bool = option(False, "", "Leave out such rows with a note, where they would be refused.")
    categorical: Names = option((), "A,B", "Columns to read as categories, whatever they look like.")

    # No option: the order that earlier files had, for a file that does not show its own.
    _usual_date_order: str | None = None
    # Nor are these: the column whose times are the wall clock's, how its periods are written, and the table's layout.
    _local_time: str | None = None
    _time_code: TimeCode | None = None
    _only_task: str | None = None
    _wide: Wide | None = None

    def after(self, missing: tuple[str, ...], categorical: tuple[str, ...]) -> Self:
        """With what was said about earlier files of the same data."""
        said = {"missing": (*missing, *self.missing), "categorical": (*categorical, *self.categorical)}
        return self.model_copy(update={name: tuple(dict.fromkeys(words)) for name, words in said.items()})


class ColumnOptions(FormatOptions):
    """Columns of a table"""

    task: TaskName | None = option(
        None, "COL[,COL]", "The column or columns that name the task. Leave out for one file a task, or one series."
    )
    target: str | None = option(None, "COL", "The column to predict. Leave out for a wide table of series.")
    features: Names | None = option(None, "A,B", "The columns to predict from (default: all others).")
    kind: Literal["regression", "classification"] | None = option(
        None, "regression|classification", "Default: classification if the target is text or has two values."
    )
    time: str | None = option(None, "COL", "Numbers or dates that order a task's rows. First rows predict later ones.")
    horizon: Annotated[Count, Field(le=100_000)] | None = option(
        None, "N", "With --time: how many rows ahead you predict (default: up to 12)."
    )
    season: Annotated[Count, Field(le=100_000)] | None = option(
        None, "N", "With --time: the seasonal period in rows, or 1 for none (default: it is found)."
    )
    holidays: Location | None = option(
        None, "CODE|FILE", "With dates as --time: a country such as US or DE-BY, or a table of dates and names."
    )
    freq: str | None = option(
        None, "F", "With --time: the frequency as a pandas alias, such as D, W or MS (default: it is found)."
    )
    aggregate: Literal["sum", "mean"] | None = option(
        None, "sum|mean", "With --time: join the rows of one series and period."
    )
    absent: Literal["zero", "unknown"] | None = option(
        None, "zero|unknown", "With --time: what a period without a row means."
    )
    past: Names = option((), "A,B", "With --time: covariates that are known only up to a forecast's start.")
    range: Annotated[tuple[float | None, float | None], BeforeValidator(_ends)] | None = option(
        None, "LOW,HIGH", "What the target cannot pass. Either may be left empty (default: with a time it is found)."
    )
    exposure: str | None = option(None, "COL", "What a count is proportional to.")
    trials: str | None = option(None, "COL", "The target counts the successes among so many trials.")
    weight: str | None = option(None, "COL", "A row counts as this many rows.")
    censored: str | None = option(None, "COL", "True where the target is only a lower limit, as on a day out of stock.")
    groups: Names = option((), "A,B", "Further groupings, nested or crossed, with any number of levels.")
    slopes: Names = option((), "COL:GROUP", "Lets a column's effect vary by a grouping, as in price:brand.")
    increasing: Names = option((), "A,B", "Columns with which no task's prediction may fall.")
    decreasing: Names = option((), "A,B", "Columns with which no task's prediction may rise.")
    family: FamilyName | None = option(
        None, "F", "gaussian, positive, heavy, count, binomial, binary, multiclass or ordinal (default: auto chooses)."
    )
    classes: Names = option((), "A,B,C", "The target's labels, in their order.")
    key: Names = option((), "A,B", "Columns that identify a row within its task: a later row replaces an earlier one.")

    @property
    def groupings(self) -> tuple[str, ...]:
        """With those that only `slopes` names."""
        return tuple(
            dict.fromkeys(
                [*self.groups, *filter(None, (pair.rpartition(":")[2] for pair in self.slopes if ":" in pair))]
            )
        )


class SourceOptions(ColumnOptions, ClusterOptions):
    source: Locations = option(..., "SOURCE", "A catalogue name, a store, or table files or folders.")


DEFAULT_BLOCK_ROWS = 250_000


SEED = option(0, "N", "Decides every split (default: 0).")
SUPPORT = "What a new task adapts on: a share below 1, or a number of rows"
Seed = Annotated[int, Field(ge=0)]


class LearningOptions(Options):
    """Choosing the method and its settings"""

    method: str = option("auto", "M", "A method with optional settings, such as pl-g:sigma=10 (default: auto).")
    support: float | None = option(None, "SHARE|ROWS", f"{SUPPORT} (default: 0.5).")
    cv: Literal["holdout", "kfold", "loo"] = option("kfold", "holdout|kfold|loo", "Default: kfold.")
    cv_over: Literal["tasks", "rows"] = option("tasks", "tasks|rows", "What is held out (default: tasks).")
    folds: int = option(5, "K", "Default: 5. For auto 3, of which it fits only as many as it needs.")
    seed: Seed = SEED

    def learning_options(self) -> dict[str, Any]:
        """Those that were given, for the prior to keep."""
        return self.model_dump(mode="json", include=set(LearningOptions.model_fields), exclude_unset=True)


class QuantileOptions(Options):
    quantiles: Annotated[tuple[Share, ...], BeforeValidator(_items)] = option(
        (), "P,P", "Also write these quantiles, as columns such as q0.1."
    )

    total_by: Names | None = option(
        None, "A,B", "Write a row for each total over these columns, with its own interval. '' gives one total of all."
    )

    def levels(self) -> tuple[float, ...]:
        if not self.quantiles:
            raise InputError("Give the level of at least one quantile, such as 0.5.")
        return self.quantiles


class QueryOptions(FormatOptions):
    query: Location = option(..., "FILE", "The rows to predict: a file or a folder.")
    support: Location | None = option(None, "FILE", "Labelled rows of the same tasks: a file, a folder or a store.")
    task: TaskName | None = option(None, "COL", "The column that names the task (default: as in training).")
