"""The conditions under which all numerical work runs. Private."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from lifelong_dask.errors import LifelongError

__all__: list[str] = []


@contextmanager
def computing() -> Iterator[None]:
    """One BLAS thread, as on a worker: the matrices are small, and results must not depend on the cores."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    try:
        with threadpool_limits(1, "blas"):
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
