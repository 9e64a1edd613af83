"""Which raw columns a data set has, and what each is for."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from lifelong_dask.core.records.base import ColumnKind, FamilyName, Record, TaskKind
from lifelong_dask.core.records.panel import TimeCode


class Holidays(Record):
    """A country or region that the `holidays` package knows, or a table's days since 1970 with their names."""

    code: str | None = None
    days: tuple[tuple[int, str], ...] = ()


class Roles(Record):
    """What columns are for, beside task, target and features, and what the user said of the target."""

    time: str | None = None
    # How many rows ahead the user predicts.
    horizon: int | None = None
    exposure: str | None = None
    # The target counts the successes among so many.
    trials: str | None = None
    weight: str | None = None
    groups: tuple[str, ...] = ()
    family: FamilyName | None = None
    # The labels of the classes, in their order.
    classes: tuple[str, ...] = ()
    # The seasonal period, in rows.
    season: int | None = None
    holidays: Holidays | None = None
    # True where the target is only a lower limit.
    censored: str | None = None
    # Features with which no prediction may fall, or rise.
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    # Pairs of a feature and a grouping by which its effect varies.
    slopes: tuple[tuple[str, str], ...] = ()
    # Covariates that are known only up to a forecast's start.
    past: tuple[str, ...] = ()
    # The frequency as a pandas alias, how a period's rows are joined, and what a period without one means.
    freq: str | None = None
    aggregate: Literal["sum", "mean"] | None = None
    absent: Literal["zero", "unknown"] | None = None
    # What the target cannot pass.
    range: tuple[float | None, float | None] | None = None

    @property
    def monotone(self) -> dict[str, int]:
        return dict.fromkeys(self.increasing, 1) | dict.fromkeys(self.decreasing, -1)

    @property
    def size(self) -> str | None:
        """The column that the target grows with, and that a forecast therefore needs."""
        return self.exposure or self.trials

    @property
    def columns(self) -> list[str]:
        return [*filter(None, (self.time, self.exposure, self.trials, self.weight, self.censored)), *self.groups]


class Wide(Record):
    """A table with a column for each series or for each period, and the names that its long form has."""

    across: Literal["series", "periods"]
    task: str
    time: str
    target: str
    # The columns that stay as they are.
    kept: tuple[str, ...]


class Schema(Record):
    name: str
    # None if each file is a task.
    task: str | None
    target: str
    kinds: dict[str, ColumnKind]
    # None until the target has shown more than one value.
    kind: TaskKind | None = None
    # Whether the features were asked for by name, in which case none is taken for a row id.
    listed: bool = False
    # What --missing and --categorical said, which holds for later files too.
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    # The catalogue entry that the data came from.
    catalogue: str | None = None
    # As it was given, or as the first files showed it.
    date_order: Literal["dmy", "mdy"] | None = None
    roles: Roles = Field(default_factory=Roles)
    # Columns that identify a row within its task, and those of them that were not asked for as features.
    key: tuple[str, ...] = ()
    key_only: tuple[str, ...] = ()
    # Whether ids and categories such as 1.0 are read as 1.
    whole_numbers: bool = True
    # The columns that name a task together, if `task` lists several.
    task_parts: tuple[str, ...] = ()
    # The time column, if its dates are the wall clock's. Other dates are in UTC.
    local_time: str | None = None
    # Whether the time was written as digits alone, such as 202301.
    digit_dates: bool = False
    time_code: TimeCode | None = None
    # The id of a single series, whose table has no task column.
    only_task: str | None = None
    wide: Wide | None = None

    @property
    def features(self) -> list[str]:
        return [name for name in self.kinds if name not in (self.target, *self.roles.columns, *self.key_only)]

    @property
    def wanted(self) -> list[str]:
        return [*filter(None, [self.task]), *self.kinds]

    def unfit(self, kinds: Mapping[str, ColumnKind]) -> list[str]:
        """Those of the columns that it lacks, or has with another type."""
        return [name for name, kind in kinds.items() if self.kinds.get(name) != kind]
