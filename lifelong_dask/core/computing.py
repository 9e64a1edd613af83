"""The conditions under which all numerical work runs."""

import ctypes
import errno
import gc
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from lifelong_dask.core.errors import LifelongError

# What the BLAS libraries read when they load.
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_limited_from_the_start = False


def limit_threads_from_the_start() -> None:
    """For a process of our own that has not loaded NumPy. It need then never look for the libraries."""
    global _limited_from_the_start
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
        _limited_from_the_start = True


def is_own_process() -> bool:
    """And not that of a program which has imported the package."""
    return _limited_from_the_start


def release_freed_memory() -> None:
    """Free what reference cycles hold, and give the heap's gaps back, which glibc does only when asked."""
    gc.collect()
    # Not pyarrow's system pool: its release_unused acts on the default pool instead.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class ProcessSetting:
    """A setting of the whole process that calls on several threads can hold at once.

    The first call to enter makes it, and the last to leave undoes it. If each call undid it for itself, the one that
    leaves last would restore what another had set.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[object]]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(self._make())
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


@cache
def _blas(per_thread: bool) -> Any:
    """The libraries whose limit holds for one thread, or those whose limit holds for the process."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController().select(user_api="blas")
    paths = [
        library["filepath"]
        for library in loaded.info()
        if (library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp") == per_thread
    ]
    return loaded.select(filepath=paths)


def _set_threads(libraries: Any, counts: list[int]) -> None:
    for library, count in zip(libraries.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    # threadpoolctl now ignores all other threads, until this one leaves a limit. Another may have to undo the change.
    with libraries.limit():
        pass


@ProcessSetting
@contextmanager
def _one_thread_for_the_process() -> Iterator[None]:
    libraries = _blas(per_thread=False)
    before = [library.num_threads for library in libraries.lib_controllers]
    _set_threads(libraries, [1] * len(before))
    try:
        yield
    finally:
        _set_threads(libraries, before)


@contextmanager
def computing() -> Iterator[None]:
    """One BLAS thread, as on a worker: the matrices are small, and results must not depend on the cores."""
    try:
        if _limited_from_the_start:
            yield
        else:
            with _one_thread_for_the_process, _blas(per_thread=True).limit(limits=1):
                yield
    except MemoryError as error:
        raise LifelongError(
            f"There is not enough memory ({error or 'no detail'}). Use fewer features, or let workers take the data "
            "in blocks: --workers 2 --memory-limit 2GB."
        ) from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = f"The disk is full ({error})" if full else f"Reading or writing failed ({error})"
        raise LifelongError(f"{cause}. What was committed before is whole.") from error
