"""After an install, a second process compiles the kernels that a fit with a time needs last, and that take longest."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lifelong_dask.core.computing import is_own_process
from lifelong_dask.core.numerics import lanes
from lifelong_dask.core.numerics.compiling import has_compiled
from lifelong_dask.core.numerics.kalman import Filter, StateSpace
from lifelong_dask.core.numerics.threads import free_cores


@contextmanager
def head_start() -> Iterator[None]:
    """The fit inside finds in the cache what the other process has finished, and compiles the rest itself.

    Only the command starts one: in another program, `sys.executable` need not be a Python.
    """
    if not is_own_process() or free_cores() == 1 or has_compiled("kalman"):
        yield
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet) as other:
        try:
            yield
        finally:
            other.kill()


def _filter_a_row(entries: int) -> None:
    """A kernel is compiled for the number of a state's entries, whatever the data."""
    identity, row = np.eye(entries)[None], np.ones((1, 1))
    space = StateSpace((1.0,) * entries, identity, identity, np.array([0]), identity, np.array([0, 1]))
    found = Filter(space, row[0])
    found.whiten_transposed(found.whiten(row)[0])
    space.times(row[0])
    found.precision_diagonal()
    space.form_gradient(row, row[0])


def _whiten_a_row() -> None:
    for _, rows in lanes.side_by_side(np.ones((1, 1)), np.array([0, 1]), np.ones(1)):
        lanes.whiten(rows.copy(), 1.0, rows)


if __name__ == "__main__":
    _whiten_a_row()
    # A task's own trend has a level and a slope. A fit meets those first, and later the common trend's two beside them.
    _filter_a_row(2)
    _filter_a_row(4)
