"""Mapping and summing over items, wherever they are computed."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from lifelong_dask.data.sources import total

_Result = TypeVar("_Result")
_FAN_IN = 16


class Workers(Protocol):
    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        """`function(item, *arguments)` for each item."""

    def sum(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> _Result:
        """Their sum, by a tree whose shape depends on the number of items alone."""


def reduce_tree(parts: list[Any], combine: Callable[[list[Any]], Any]) -> Any:
    while len(parts) > 1:
        parts = [combine(parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)]
    return parts[0]


class InProcess:
    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        return [function(item, *arguments) for item in items]

    def sum(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> _Result:
        return reduce_tree(self.map(function, items, *arguments), total)
