"""Runs an update in the current folder again and again, in a child that is killed at another flush each time.

Prints the folders that hold what each kill left.
"""

import contextlib
import io
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np

from lifelong_dask.app.cli.main import main

UPDATE = "update inbox --store store --prior prior.json --method pl-g:C=3:sigma=10 --settle 0 --no-prefect"


def restore(start):
    for name in ("store", "prior.json.history"):
        shutil.rmtree(name)
        shutil.copytree(start / name, name)
    shutil.copy(start / "prior.json", ".")


def killed_at(moment):
    """The child's status is its number of flushes, if it lives."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    flushes = itertools.count(1)
    os.fsync = lambda _: next(flushes) == moment and os.kill(os.getpid(), signal.SIGKILL)
    with contextlib.redirect_stdout(io.StringIO()):
        main(UPDATE.split())
    os._exit(next(flushes) - 1)


def run(start, every):
    # Once here, so that no child has to import or load anything.
    with contextlib.redirect_stdout(io.StringIO()):
        main(UPDATE.split())
    restore(start)
    last = killed_at(0)
    # Most flushes are of one block's files, and the last few of the manifest, the prior and its history.
    for moment in [*np.linspace(1, last - 12, 18).round(), *range(last - 11, last + 1)][::-every]:
        restore(start)
        assert killed_at(moment) == -signal.SIGKILL
        print(shutil.copytree(".", f"{start}-{moment:.0f}"), flush=True)


if __name__ == "__main__":
    run(Path(sys.argv[1]), int(sys.argv[2]))
