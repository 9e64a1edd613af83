"""Raw tasks wherever they are, and the form of them that fits in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import numpy as np

from lifelong_dask.core.numerics.arrays import Ints, Keys
from lifelong_dask.core.numerics.hashing import draw
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.schema import Roles
from lifelong_dask.data.encoding.encoder import Encoding, prepared_summaries
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import usable_rows
from lifelong_dask.data.sources import MemoryTasks, TaskSource
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import InProcess, Workers

_Result = TypeVar("_Result")
# Local trends and trees are learned on a sample of at most this size.
_FITTING_TASKS = 5_000
_FITTING_ROWS = 100_000


@dataclass(frozen=True)
class Window:
    """The tasks whose draw for some purpose lies between two limits: a stretch of a shuffled order."""

    purpose: tuple[object, ...]
    lowest: int
    highest: int

    def select(self, keys: Keys) -> Ints:
        draws = draw(keys, *self.purpose)
        inside = np.flatnonzero((draws >= np.uint64(self.lowest)) & (draws <= np.uint64(self.highest)))
        return inside[np.argsort(draws[inside])]


class TaskData(Protocol):
    """Tasks that have at least one labelled row, with their labelled rows."""

    @property
    def workers(self) -> Workers:
        """Where work on these tasks runs."""

    @property
    def summary(self) -> Summary: ...

    @property
    def roster(self) -> tuple[Keys, Ints]:
        """Every task's key and number of rows."""

    def within(self, window: Window) -> "TaskData": ...

    def map(self, function: Callable[..., _Result], *arguments: Any) -> list[_Result]:
        """`function(table, *arguments)` for each of the tables that hold the tasks."""

    def changed(self, change: Callable[[Table], Table]) -> "TaskData":
        """With each table changed where it lies. Its rows must stay in order."""

    def encoded(self, encoding: Encoding) -> TaskSource: ...

    def tables(self) -> Iterator[Table]:
        """Those tables here, one at a time."""

    def collect(self) -> Table:
        """All of it in memory."""


class MemoryData:
    def __init__(self, table: Table, target: str, summary: Summary | None = None, roles: Roles | None = None) -> None:
        self.raw = table
        self._target = target
        self._summary = summary
        self._table = usable_rows(table, target, roles or Roles())
        self.workers: Workers = InProcess()
        if roles and roles.weight:
            # Rows of weight zero are gone.
            self._summary = Summary.of(self._table, target)

    @cached_property
    def summary(self) -> Summary:
        return self._summary or Summary.of(self.raw, self._target)

    @property
    def roster(self) -> tuple[Keys, Ints]:
        return self._table.keys, self._table.sizes

    def within(self, window: Window) -> "MemoryData":
        return MemoryData(self._table.take(window.select(self._table.keys)), self._target)

    def map(self, function: Callable[..., _Result], *arguments: Any) -> list[_Result]:
        return [function(self._table, *arguments)]

    def changed(self, change: Callable[[Table], Table]) -> "MemoryData":
        return MemoryData(change(self._table), self._target)

    def encoded(self, encoding: Encoding) -> TaskSource:
        return MemoryTasks(encoding.batch(self._table), encoding.design, sample=partial(fitting_sample, self, encoding))

    def tables(self) -> Iterator[Table]:
        yield self._table

    def collect(self) -> Table:
        return self._table


class Shuffle:
    """The tasks in a random order that depends on their ids and the purpose alone."""

    def __init__(self, data: TaskData, *purpose: object) -> None:
        keys, sizes = data.roster
        draws = draw(keys, *purpose)
        order = np.argsort(draws)
        self._data, self._purpose, self._draws, self.sizes = data, purpose, draws[order], sizes[order]

    def between(self, first: int, last: int) -> TaskData:
        return self._data.within(Window(self._purpose, int(self._draws[first]), int(self._draws[last - 1])))

    def sample(self, first: int, last: int, most_tasks: int, most_rows: int) -> Table:
        """As many of those tasks as the limits allow (but ten, however long), in memory and in order."""
        fitting = int(np.searchsorted(np.cumsum(self.sizes[first:last]), most_rows, side="right"))
        return self.between(first, min(last, first + min(most_tasks, max(fitting, 10)))).collect()


def random_sample(data: TaskData, most_tasks: int, most_rows: int, *purpose: object) -> Table:
    """The first tasks of that purpose's shuffle, found without a list of all tasks."""
    # The draws are uniform, and the margin is ten standard deviations of the number that fall below the limit.
    share = (most_tasks + 10 * math.sqrt(most_tasks) + 50) / data.summary.tasks
    with step("sampling tasks"):
        shuffle = Shuffle(data.within(Window(purpose, 0, int(share * 2**64))) if share < 1 else data, *purpose)
        return shuffle.sample(0, len(shuffle.sizes), most_tasks, most_rows)


def recent_window(sample: Table, most_rows: int) -> Table:
    """Series that are too long for a sample keep their latest rows, so no cost grows with the history."""
    return sample if sample.rows <= most_rows else sample.last_rows(most_rows // len(sample))


def learn_encoding(data: TaskData, recipe: Recipe) -> Encoding:
    if recipe.is_linear:
        return Encoding.learn(recipe, data.summary)
    parts = data.map(prepared_summaries, recipe)
    return Encoding.learn(recipe, data.summary, {name: total(part[name] for part in parts) for name in parts[0]})


def fitting_sample(data: TaskData, encoding: Encoding, most_tasks: int = _FITTING_TASKS) -> MemoryTasks:
    """The same tasks in the same order, wherever the data lies and however it is sharded."""
    sample = random_sample(data, most_tasks, _FITTING_ROWS, "fitting")
    return encoding.tasks(recent_window(sample, _FITTING_ROWS) if encoding.period else sample)
