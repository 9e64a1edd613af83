"""Mapping and summing over items, wherever they are computed."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from lifelong_dask.core.limits import WIDE
from lifelong_dask.core.numerics.boosting import lightgbm
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.numerics.threads import side_by_side

_Result = TypeVar("_Result")
_FAN_IN = 16
# Fits to fewer rows spend their time in Python, where threads only wait for each other.
_FEWEST_ROWS_FOR_THREADS = 30_000


class Workers(Protocol):
    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        """`function(item, *arguments)` for each item."""

    def sum(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> _Result:
        """Their sum, by a tree whose shape depends on the number of items alone."""

    def gather(
        self, then: Callable[..., _Result], function: Callable[..., Any], items: Sequence[Any], *arguments: Any
    ) -> _Result:
        """`then(*results)` of such a map, on one worker, so that the results never reach the driver."""


def reduce_tree(parts: list[Any], combine: Callable[[list[Any]], Any]) -> Any:
    while len(parts) > 1:
        parts = [combine(parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)]
    return parts[0]


class InProcess:
    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        return [function(item, *arguments) for item in items]

    def sum(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> _Result:
        return reduce_tree(self.map(function, items, *arguments), total)

    def gather(
        self, then: Callable[..., _Result], function: Callable[..., Any], items: Sequence[Any], *arguments: Any
    ) -> _Result:
        return then(*self.map(function, items, *arguments))


IN_TURN = InProcess()


class _Threads(InProcess):
    """This process's cores, for fits that share little."""

    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        # Two threads that import these at once can each be handed a half-made module.
        for name in ("numba", "scipy.optimize"):
            importlib.import_module(name)
        lightgbm()
        return list(side_by_side(lambda item: function(item, *arguments), items))


def for_fits(rows: float, columns: int) -> Workers:
    """Where this process best makes several fits to data of that size. Wide ones at once would take much memory."""
    return _Threads() if rows >= _FEWEST_ROWS_FOR_THREADS and columns <= WIDE else IN_TURN
