"""How a pipeline runs its stages: directly, or as whatever a flow wraps them in."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

_Result = TypeVar("_Result")


class Step(Protocol):
    def __call__(self, name: str, stage: Callable[..., _Result], *arguments: Any) -> _Result: ...


def directly(name: str, stage: Callable[..., _Result], *arguments: Any) -> _Result:
    return stage(*arguments)
