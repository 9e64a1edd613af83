"""Cutting each task's rows into support and query, or into folds."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.core.numerics.arrays import Ints, indices_within
from lifelong_dask.core.numerics.hashing import shuffled_positions
from lifelong_dask.core.phrases import plural
from lifelong_dask.core.records.schema import Roles
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Table

_VARIED_SIZES = np.array([3, 10, 30, np.inf])


@dataclass(frozen=True)
class Support:
    """How much of a new task is there to adapt on: a share below 1, or a number of rows."""

    amount: float = 0.5
    # Whether tasks take turns to show fewer rows than that, for a user who has not said how many there will be.
    varied: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.amount < 1 or (self.amount >= 1 and float(self.amount).is_integer())):
            raise InputError(f"The support must be a share below 1 or a whole number of rows, not {self.amount:g}.")

    def __str__(self) -> str:
        if self.varied:
            return f"between a few rows and {Support(self.amount)}"
        if 0 < self.amount < 1:
            return f"{100 * self.amount:g}% of its rows"
        return plural(int(self.amount), "row")

    def among(self, sizes: Ints) -> str:
        """In words that are true of tasks of these sizes. Refuses a support that none of them can spare."""
        short = int((sizes <= self.amount).sum()) if self.amount >= 1 else 0
        if short == len(sizes):
            raise InputError(f"No task has more than {self}, so that support leaves none to score.")
        return f"{self}, or on all but one in the {plural(short, 'task')} with no more" if short else str(self)

    def sizes(self, sizes: Ints, turn: int = 0) -> Ints:
        """Every task keeps at least one row to be scored on."""
        wanted = np.floor(self.amount * sizes + 1e-9) if self.amount < 1 else self.amount
        if self.varied:
            wanted = np.minimum(wanted, _VARIED_SIZES[(np.arange(len(sizes)) + turn) % len(_VARIED_SIZES)])
        return np.minimum(wanted, sizes - 1).astype(np.int64)


def positions(table: Table, *purpose: object) -> Ints:
    return shuffled_positions(table.keys, table.sizes, *purpose)


@dataclass(frozen=True)
class Splitter(ABC):
    """Cuts each task's rows into support and query, as the model's use will."""

    support: Support
    # The most rows that are scored after the support.
    horizon: float = math.inf

    @abstractmethod
    def order(self, table: Table, *purpose: object) -> Ints:
        """For each row, its position in the order in which its task would show its rows."""

    def cut(self, batch: Batch, order: Ints, turn: int = 0) -> tuple[Batch, Batch]:
        return self.cut_at(batch, order, self.support.sizes(batch.sizes, turn))

    def describe(self, support: str) -> str:
        """What a task adapts on, in words."""
        return support

    def cut_at(self, batch: Batch, order: Ints, sizes: Ints) -> tuple[Batch, Batch]:
        ahead = order - np.repeat(sizes, batch.sizes)
        return batch.select_rows(ahead < 0), batch.select_rows((ahead >= 0) & (ahead < self.horizon))


class RandomRows(Splitter):
    def order(self, table: Table, *purpose: object) -> Ints:
        return positions(table, *purpose)


class FirstRows(Splitter):
    """For tables whose rows are in order of time."""

    def order(self, table: Table, *purpose: object) -> Ints:
        return indices_within(table.sizes)

    def describe(self, support: str) -> str:
        return f"{support} (the first in time) and scored on up to {plural(int(self.horizon), 'row')} after those"


def splitter_for(roles: Roles, support: Support) -> Splitter:
    return FirstRows(support, roles.horizon or DEFAULT_HORIZON) if roles.time else RandomRows(support)


def split_table(table: Table, encoding: Encoding, splitter: Splitter, *purpose: object) -> tuple[Batch, Batch]:
    return splitter.cut(encoding.batch(table), splitter.order(table, *purpose))


def row_folds(order: Ints, sizes: Ints, folds: int) -> Ints:
    """Each row's fold; a task's folds differ in size by at most one row."""
    return order * folds // np.repeat(sizes, sizes)
