"""The conditions under which all numerical work runs. Private."""

import ctypes
import errno
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from lifelong_dask.errors import LifelongError

__all__: list[str] = []


# What the BLAS libraries read when they load.
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_limited_from_the_start = False


def limit_threads_from_the_start() -> None:
    """For a process of our own that has not loaded NumPy. It need then never look for the libraries."""
    global _limited_from_the_start
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
        _limited_from_the_start = True


def release_freed_memory() -> None:
    """Free what reference cycles hold, and give the heap's gaps back, which glibc does only when asked."""
    gc.collect()
    # Not pyarrow's system pool: its release_unused acts on the default pool instead.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _one_blas_thread() -> AbstractContextManager[object]:
    if _limited_from_the_start:
        return nullcontext()
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


@contextmanager
def computing() -> Iterator[None]:
    """One BLAS thread, as on a worker: the matrices are small, and results must not depend on the cores."""
    try:
        with _one_blas_thread():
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
