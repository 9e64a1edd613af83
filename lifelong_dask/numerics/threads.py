"""Threads for bulk work on columns, which NumPy, Arrow and the codecs do without the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar, cast

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_FEWEST_VALUES = 100_000


def on_threads(function: Callable[[_Item], _Result], items: Iterable[_Item], values: int) -> list[_Result]:
    """Off the main thread, as on a Dask worker, the other cores have work of their own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if values < _FEWEST_VALUES or cores == 1 or threading.current_thread() is not threading.main_thread():
        return list(map(function, items))
    with ThreadPoolExecutor(min(cores, 8)) as pool:
        return list(pool.map(function, items))


class lazy(Generic[_Result]):
    """`cached_property` without the one lock for all instances that it has before Python 3.12."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return cast(_Result, self)
        return cast(_Result, vars(instance).setdefault(self._compute.__name__, self._compute(instance)))
