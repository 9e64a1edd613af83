"""Threads for bulk work, which NumPy, Arrow, LightGBM and the kernels do without the interpreter's lock."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar, cast

import pyarrow as pa

from lifelong_dask.core.computing import computing

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_FEWEST_VALUES = 100_000
_MOST_THREADS = 8


def on_threads(function: Callable[[_Item], _Result], items: Iterable[_Item], values: int) -> list[_Result]:
    """`values` says how much work there is."""
    return list((map if values < _FEWEST_VALUES else side_by_side)(function, items))


def part_by_part(function: Callable[[_Item], _Result], parts: Sequence[_Item]) -> Iterator[_Result]:
    """For like parts of one batch. The first is done alone, so that the threads find what all share at hand."""
    yield from map(function, parts[:1])
    yield from (side_by_side if len(parts) > 2 else map)(function, parts[1:])


def free_cores() -> int:
    """Arrow's count follows OMP_NUM_THREADS. Off the main thread, as on a worker, the other cores are busy."""
    return min(pa.cpu_count(), _MOST_THREADS) if threading.current_thread() is threading.main_thread() else 1


def side_by_side(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    if (cores := free_cores()) == 1:
        yield from map(function, items)
        return
    # It holds NumPy's handling of errors.
    context = contextvars.copy_context()

    def call(item: _Item) -> _Result:
        with computing():
            return context.copy().run(function, item)

    with ThreadPoolExecutor(cores) as pool:
        yield from pool.map(call, items)


class lazy(Generic[_Result]):
    """`cached_property` without the one lock for all instances that it has before Python 3.12."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return cast(_Result, self)
        return cast(_Result, vars(instance).setdefault(self._compute.__name__, self._compute(instance)))
