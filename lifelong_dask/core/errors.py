"""The errors and warnings that users are meant to see."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lifelong_dask.core.phrases import listing


class LifelongError(Exception):
    """A failure whose message names its cause. The command line exits with status 1."""


class InputError(LifelongError, ValueError):
    """A fault in the data or in the call. The command line exits with status 2."""


class DamagedStoreError(InputError):
    """Stored data is missing or no longer matches its checksum."""


class CheckFailed(LifelongError):
    """The alarm rang, or an update was held back. The command line exits with status 3."""

    # What the command found, where the error has to carry it out of a flow.
    result: Any = None


class DataWarning(UserWarning):
    """Something in the data was handled in a way that the user should know of."""


def closest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    return InputError(f"Unknown {what} {name!r}.{closest(name, choices)} Choose from {listing(choices, 30)}.")


# What NumPy, SciPy and Python raise when a fit breaks down. NumPy's LinAlgError is a ValueError.
NUMERICAL_FAILURES = (ArithmeticError, ValueError)


@contextmanager
def fitting(method: str) -> Iterator[None]:
    """Turns such a failure into one message."""
    try:
        yield
    except LifelongError:
        raise
    except NUMERICAL_FAILURES as error:
        raise InputError(
            f"{method} cannot be fitted: its arithmetic broke down on these rows ({error}). That happens where the "
            "target has no noise at all, or rows differ in size or weight by many orders. Try auto."
        ) from error
