"""What the process is busy with. Any layer says so here, and a command shows it. Private."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__: list[str] = []

_steps: dict[object, str | Callable[[], str]] = {}


@contextmanager
def step(words: str | Callable[[], str]) -> Iterator[None]:
    """A function is called only when the step is shown, and on another thread."""
    _steps[key := object()] = words
    try:
        yield
    finally:
        del _steps[key]


def current() -> str:
    """The steps under way, the outermost first."""
    return ": ".join(words if isinstance(words, str) else words() for words in list(_steps.values()))
