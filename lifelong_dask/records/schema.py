"""Which raw columns a data set has, and what each is for."""

from lifelong_dask.records.base import ColumnKind, Record, TaskKind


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

    @property
    def features(self) -> list[str]:
        return [name for name in self.kinds if name != self.target]

    @property
    def wanted(self) -> list[str]:
        return [*filter(None, [self.task]), *self.kinds]
