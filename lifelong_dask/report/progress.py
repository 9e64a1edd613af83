"""Progress on standard error: one changing line in a terminal, and now and then a line in a log."""

import datetime as dt
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifelong_dask.phrases import printable
from lifelong_dask.progress import current, step

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 20.0
_CLEAR_LINE = "\r\x1b[K"


def _clock(seconds: float) -> str:
    return str(dt.timedelta(seconds=round(seconds)))


@contextmanager
def showing_progress() -> Iterator[None]:
    stream, began, ended = sys.stderr, time.monotonic(), threading.Event()
    terminal = stream is not None and stream.isatty()

    def watch() -> None:
        shown = False
        while not ended.wait(_TERMINAL_SECONDS if terminal else _LOG_SECONDS):
            words = current()
            line = words and printable(f"[{_clock(time.monotonic() - began)}] {words}")
            if terminal and (line or shown):
                print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=stream, flush=True)
                shown = bool(line)
            elif line:
                print(line, file=stream, flush=True)
        if shown:
            print(_CLEAR_LINE, end="", file=stream, flush=True)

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
        left = f", {_clock((time.monotonic() - began) / (done - resumed) * (total - done))} left"

    with step(lambda: f"{title} {done}/{total}{left}"):
        yield advance
