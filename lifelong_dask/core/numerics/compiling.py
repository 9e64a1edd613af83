"""Compiling kernels on first use, and where their machine code is kept."""

import contextlib
import functools
import hashlib
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from lifelong_dask.core.home import home_folder
from lifelong_dask.core.progress import step

_Function = TypeVar("_Function", bound=Callable[..., Any])
_INTERPRETING = ContextVar("interpreting", default=False)
# Numba takes a kernel's cache folder from a global setting.
_SETTING_FOLDER = threading.Lock()
_MOST_INTERPRETED_CELLS = 100_000
_LONGEST_WAIT = 30
# Sums may be reordered to vectorise; NaN keeps its meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}


@contextlib.contextmanager
def interpreted() -> Iterator[None]:
    """Kernels run as the Python that they are, which on a few rows is over before Numba would have loaded."""
    token = _INTERPRETING.set(True)
    try:
        yield
    finally:
        _INTERPRETING.reset(token)


def _are_small(arguments: tuple[Any, ...]) -> bool:
    """A few rows can still ask for large matrices, as a long context does."""
    return all(getattr(each, "size", 0) <= _MOST_INTERPRETED_CELLS for each in arguments)


@cache
def _cache_folder() -> str | None:
    """Numba notices a change in a kernel's own file only. Kernels of other files call those of this package, so
    the folder's name follows all of this package's files. None if no place can be written.
    """
    import numba

    here = Path(__file__).parent
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(here.glob("*.py")))).hexdigest()[:12]
    for parent in filter(None, (numba.config.CACHE_DIR, here / "__pycache__", home_folder())):
        with contextlib.suppress(OSError):
            (folder := Path(parent, f"kernels-{version}")).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None


@contextlib.contextmanager
def _in_turn(path: Path) -> Iterator[None]:
    """A process waits for a kernel that another is compiling, and then loads it. Numba's cache has no such lock."""
    from filelock import FileLock
    from numba.core.compiler_lock import global_compiler_lock

    # Numba's lock comes first, or two threads could each hold one of them.
    with global_compiler_lock, contextlib.ExitStack() as held:
        # After too long a wait, or with another user's lock file, both processes compile.
        with contextlib.suppress(OSError):
            held.enter_context(FileLock(path, timeout=_LONGEST_WAIT))
        yield


def has_compiled(module: str) -> bool:
    """Whether the cache holds a kernel of that module, or there is no cache."""
    folder = _cache_folder()
    return folder is None or any(Path(folder).rglob(f"{module}.*.nbi"))


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    @functools.cached_property
    def _compiled(self) -> Any:
        import numba

        with _SETTING_FOLDER:
            folder, users = _cache_folder(), numba.config.CACHE_DIR
            numba.config.CACHE_DIR = folder or users
            try:
                compiled: Any = numba.njit(cache=folder is not None, **_OPTIONS)(self._function)
            finally:
                numba.config.CACHE_DIR = users
        if folder and compiled is not self._function:
            lock = Path(folder, f"{self.__module__}.{self._function.__name__}.lock")
            compiled.compile = _in_turn(lock)(compiled.compile)
        return compiled

    @property
    def _numba_type_(self) -> Any:
        """What another kernel sees when it calls this one."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        # With NUMBA_DISABLE_JIT, Numba gives the function back as it is.
        if (_INTERPRETING.get() and _are_small(arguments)) or self._compiled is self._function:
            with np.errstate(all="ignore"):
                return self._function(*arguments)
        try:
            if self._compiled.overloads:
                return self._compiled(*arguments)
            with step("compiling, which is needed once"):
                return self._compiled(*arguments)
        except (EOFError, pickle.UnpicklingError):
            # A power cut leaves files of the cache empty or cut short.
            for path in Path(str(_cache_folder())).rglob("*.nb[ic]"):
                path.unlink(missing_ok=True)
            return self._compiled(*arguments)


def kernel(function: _Function) -> _Function:
    """A loop over tasks, which is compiled. It must mean the same uncompiled, so `np.sqrt` and not `math.sqrt`.

    One that makes arrays takes about twice as long to compile as one that is given them. Sum into a local
    variable: a sum into an array is vectorised or not by where that lies in memory, which changes the last bit.
    """
    return cast(_Function, _Kernel(function))
