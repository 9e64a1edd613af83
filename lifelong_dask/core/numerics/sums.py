"""Adding results, which may be tuples of anything that adds."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeVar

_Sum = TypeVar("_Sum")


def add(left: Any, right: Any) -> Any:
    """`left + right`, entry by entry for tuples."""
    if not isinstance(left, tuple):
        return left + right
    sums = map(add, left, right)
    return type(left)(*sums) if hasattr(left, "_fields") else tuple(sums)


def total(parts: Iterable[_Sum]) -> _Sum:
    return reduce(add, parts)
