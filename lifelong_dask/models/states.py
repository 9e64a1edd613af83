"""What a prior keeps of each task, in place of its rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class States:
    """Every field has one entry a task. A field is an array, `Statistics`, or a tuple of further states."""

    weights: Floats  # (tasks, d), or with several linear predictors (tasks, outputs, d)
    # How many rows the task has shown, and the time of its last. Without rows or times that is −∞.
    sizes: Floats
    latest: Floats

    def take(self, tasks: Ints) -> Self:
        def taken(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(taken, value))
            return value[tasks] if isinstance(value, np.ndarray) else value.take(tasks)

        return type(self)(**{name: taken(value) for name, value in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def joined(values: Sequence[Any]) -> Any:
            if isinstance(values[0], tuple):
                return tuple(map(joined, zip(*values, strict=True)))
            return np.concatenate(values) if isinstance(values[0], np.ndarray) else values[0].concatenate(values)

        if len(parts) == 1:
            return parts[0]
        return cls(**{name: joined([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    @staticmethod
    def gather(parts: Iterator["States"], tasks: int) -> "States":
        """Their concatenation, without holding the parts too, whose square matrices can outweigh the data."""
        first = next(parts)
        fields = vars(first)
        if len(first.sizes) == tasks or not all(isinstance(value, np.ndarray) for value in fields.values()):
            return first.concatenate([first, *parts])
        whole = {name: np.empty((tasks, *value.shape[1:]), value.dtype) for name, value in fields.items()}
        done = 0
        for part in itertools.chain([first], parts):
            for name, value in vars(part).items():
                whole[name][done : done + len(value)] = value
            done += len(part.sizes)
        return type(first)(**whole)


def named_arrays(value: Any, name: str = "states") -> dict[str, Floats]:
    """States as arrays by their path, such as `states.statistics.rows`."""
    if isinstance(value, np.ndarray):
        return {name: value}
    parts = enumerate(value) if isinstance(value, tuple) else vars(value).items()
    return {path: array for key, part in parts for path, array in named_arrays(part, f"{name}.{key}").items()}


def from_named_arrays(like: Any, arrays: Mapping[str, Floats], name: str = "states") -> Any:
    if isinstance(like, np.ndarray):
        return arrays[name]
    if isinstance(like, tuple):
        return tuple(from_named_arrays(part, arrays, f"{name}.{key}") for key, part in enumerate(like))
    return type(like)(**{key: from_named_arrays(part, arrays, f"{name}.{key}") for key, part in vars(like).items()})
