"""Progress on standard error: a bar in a terminal, and now and then a line in a log."""

import datetime as dt
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_LOG_SECONDS = 20


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    console, began, resumed = Console(stderr=True, highlight=False), time.monotonic(), done
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    logged = 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total, completed=done)

        def advance() -> None:
            nonlocal done, logged
            done, elapsed = done + 1, time.monotonic() - began
            left = f"{dt.timedelta(seconds=round(elapsed / (done - resumed) * (total - done)))} left"
            bar.update(task, completed=done, description=left)
            if not console.is_terminal and (elapsed - logged > _LOG_SECONDS or done == total):
                logged = elapsed
                console.print(f"{title} {done}/{total}, {left}")

        yield advance
