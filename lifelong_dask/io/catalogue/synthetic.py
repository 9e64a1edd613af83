"""Synthetic environments whose prior is known."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.hashing import draw, mix
from lifelong_dask.core.records.base import Record, TaskKind
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.table import Column, Rows


class Environment(Record):
    """x ~ N(0, I), w ~ N(mean, spread²/dim I), and y = wᵀx + noise, or whether that is positive.

    Every number is a function of (seed, task, row), so any rows can be made anywhere in any order.
    """

    tasks: int = 200
    rows: int = 30
    dim: int = 10
    kind: TaskKind = "regression"
    shared: float = 1.0
    spread: float = 0.5
    noise: float = 0.5
    seed: int = 0

    @property
    def table_schema(self) -> Schema:
        names = [*(f"x{index}" for index in range(1, self.dim + 1)), "y"]
        return Schema(
            name="synthetic", task="task", target="y", kinds=dict.fromkeys(names, "number"), kind=self.kind, listed=True
        )

    @property
    def mean(self) -> Floats:
        direction = self._normal(np.zeros(1, dtype=np.int64), self.dim, "mean")[0]
        return self.shared * direction / np.linalg.norm(direction)

    def truth(self) -> dict[str, Any]:
        return self.model_dump() | {"mean": self.mean.tolist(), "deviation": self.spread / math.sqrt(self.dim)}

    def _normal(self, counters: Ints, width: int, purpose: str) -> Floats:
        keys = draw(counters.astype(np.uint64), self.seed, purpose)
        bits = mix(np.add.outer(keys, np.arange(width, dtype=np.uint64)))
        return scipy.special.ndtri(((bits >> np.uint64(12)) + 0.5) / 2.0**52)

    def weights(self, tasks: Ints) -> Floats:
        return self.mean + self.spread / math.sqrt(self.dim) * self._normal(tasks, self.dim, "weights")

    def make(self, numbers: Ints) -> Rows:
        """The rows with these numbers, counted through all tasks."""
        tasks = numbers // self.rows
        draws = self._normal(numbers, self.dim + 1, "rows")
        y = np.einsum("ij,ij->i", draws[:, :-1], self.weights(tasks)) + self.noise * draws[:, -1]
        draws[:, -1] = y > 0 if self.kind == "classification" else y
        columns = {
            name: Column("number", values.copy()) for name, values in zip(self.table_schema.kinds, draws.T, strict=True)
        }
        ids = pc.binary_join_element_wise("t", pc.utf8_lpad(pa.array(tasks).cast(pa.string()), 7, "0"), "")
        return Rows(ids, columns, np.zeros(len(numbers), dtype=np.int32))

    def table(self, first: int = 0, last: int | None = None) -> Rows:
        return self.make(np.arange(first * self.rows, (self.tasks if last is None else last) * self.rows))

    def shuffled(self, size: int) -> Iterator[Rows]:
        """All rows in chunks, in an order that scatters every task over the whole."""
        total = self.tasks * self.rows
        stride = next(step for step in range(int(0.618 * total) + 1, 2 * total + 2) if math.gcd(step, total) == 1)
        for first in range(0, total, size):
            yield self.make((first * stride % total + np.arange(min(size, total - first)) * stride) % total)
