"""Progress on standard error: one changing line in a terminal, and now and then a line in a log."""

import datetime as dt
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing import parent_process

from lifelong_dask.core.phrases import printable
from lifelong_dask.core.progress import current, step

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 20.0
# An estimator says nothing of a fit that is over sooner.
_QUIET_SECONDS = 2.0


def _duration(seconds: float) -> str:
    return str(dt.timedelta(seconds=round(seconds)))


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def showing_long_fits() -> AbstractContextManager[None]:
    """For estimators, which write nothing to a log. Calls on other threads would overwrite each other's line."""
    wanted = _is_watched() and threading.current_thread() is threading.main_thread() and not parent_process()
    return showing_progress(_QUIET_SECONDS) if wanted else nullcontext()


@contextmanager
def showing_progress(after: float = 0.0) -> Iterator[None]:
    stream, began, ended, watched = sys.stderr, time.monotonic(), threading.Event(), _is_watched()

    def watch() -> None:
        width = 0
        ended.wait(after)
        while not ended.wait(_TERMINAL_SECONDS if watched else _LOG_SECONDS):
            words = current()
            line = words and printable(f"[{_duration(time.monotonic() - began)}] {words}")
            if watched and (line or width):
                line = line[: shutil.get_terminal_size().columns - 1]
                # With blanks, since a notebook knows no code that clears a line.
                print(f"\r{line:{width or 1}}", end="", file=stream, flush=True)
                width = len(line)
            elif line:
                print(line, file=stream, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


@contextmanager
def counting(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """A step with the time left. Call what it gives after each unit of the work."""
    began, resumed, left = time.monotonic(), done, ""

    def advance() -> None:
        nonlocal done, left
        done += 1
        left = f", {_duration((time.monotonic() - began) / (done - resumed) * (total - done))} left"

    with step(lambda: f"{title} {done}/{total}{left}"):
        yield advance
