"""What the process is busy with. Any layer says so here, and a command shows it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_steps: dict[object, tuple[int, str | Callable[[], str]]] = {}


@contextmanager
def step(words: str | Callable[[], str]) -> Iterator[None]:
    """A function is called only when the step is shown, and on another thread."""
    _steps[key := object()] = threading.get_ident(), words
    try:
        yield
    finally:
        del _steps[key]


def current() -> str:
    """The steps under way, the outermost first. Of the threads that help the first one, it follows one."""
    steps = list(_steps.values())
    followed = list(dict.fromkeys(thread for thread, _ in steps))[:2]
    return ": ".join(words if isinstance(words, str) else words() for thread, words in steps if thread in followed)
