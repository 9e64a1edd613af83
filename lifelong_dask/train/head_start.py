"""After an install, a second process compiles about two thirds of the kernels that a fit with a time needs."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from lifelong_dask.core.computing import is_own_process
from lifelong_dask.core.numerics import cholesky, lanes
from lifelong_dask.core.numerics.compiling import has_compiled
from lifelong_dask.core.numerics.kalman import Filter, StateSpace
from lifelong_dask.core.numerics.threads import free_cores
from lifelong_dask.core.numerics.triangular import whiten_each
from lifelong_dask.data.statistics import Statistics


@contextmanager
def head_start() -> Iterator[None]:
    """The fit inside finds in the cache what the other process has finished, and compiles the rest itself.

    Only the command starts one: in another program, `sys.executable` need not be a Python.
    """
    with ExitStack() as stack:
        if is_own_process() and free_cores() > 1 and not has_compiled("kalman"):
            command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            # Where no further process may start, the fit only takes longer.
            with suppress(OSError):
                other = stack.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
                stack.callback(other.kill)
        yield


def _filtered(entries: int) -> tuple[StateSpace, Filter]:
    """The filter is compiled for each number of a state's entries."""
    identity, row = np.eye(entries)[None], np.ones((1, 1))
    space = StateSpace((1.0,) * entries, identity, identity, np.array([0]), identity, np.array([0, 1]))
    found = Filter(space, row[0])
    found.whiten_transposed(found.whiten(row)[0])
    space.times(row[0])
    return space, found


def _use_kernels() -> None:
    """On one row, in the order in which a fit needs them. Those that it needs first are left to it."""
    row, starts = np.ones((1, 1)), np.array([0, 1])
    for _, packed in lanes.side_by_side(row, starts, row[0]):
        lanes.whiten(packed.copy(), 1.0, packed)
    # A task's own trend has a level and a slope.
    space, found = _filtered(2)
    Statistics.of(row, row[0], starts)
    cholesky.factorise(row, 1)
    cholesky.solve(row, row[0], 1)
    space.form_gradient(row, row[0])
    found.precision_diagonal()
    # A prediction also follows the common trend's two.
    _filtered(4)
    whiten_each(row[None], row[None])


if __name__ == "__main__":
    _use_kernels()
