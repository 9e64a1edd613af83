"""Compiling kernels, and where their machine code is kept."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _cache_folder() -> str | None:
    """Numba notices a change in a kernel's own file only. Kernels of other files call those of this package, so
    the folder's name follows all of this package's files. None if no place can be written.
    """
    here = Path(__file__).parent
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(here.glob("*.py")))).hexdigest()[:12]
    home = os.environ.get("LIFELONG_HOME") or os.path.expanduser("~/.cache/lifelong-dask")  # noqa: PTH111
    for parent in filter(None, (numba.config.CACHE_DIR, here / "__pycache__", home)):
        with contextlib.suppress(OSError):
            (folder := Path(parent, f"kernels-{version}")).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None


def kernel(function: _Function) -> _Function:
    """Compile a loop over tasks. Sums may be reordered to vectorise; NaN keeps its meaning."""
    folder, users = _cache_folder(), numba.config.CACHE_DIR
    options = {"cache": folder is not None, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    numba.config.CACHE_DIR = folder or users
    try:
        return cast(_Function, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_DIR = users
