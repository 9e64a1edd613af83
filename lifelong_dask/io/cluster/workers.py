"""Mapping and summing over items, in this process or on Dask workers, with the same result to the last bit."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

from lifelong_dask.core.computing import ProcessSetting
from lifelong_dask.core.errors import LifelongError
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.progress import step
from lifelong_dask.data.workers import reduce_tree

_Result = TypeVar("_Result")
_LOOK_SECONDS = 2
# A Dask task costs about 10 ms in messages, so calls much shorter than this go several to a task.
_TASK_SECONDS = 0.5
_QUEUED_A_THREAD = 3


class _Call:
    """Opaque to Dask, which would otherwise search the arguments for its own tasks and rebuild their tuples."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self, *results: Any) -> Any:
        try:
            return self._function(*self._arguments, *results)
        except LifelongError as error:
            plain = type(error)(*error.args)
        # Without the error that led to it, which might not survive the way back to the driver.
        raise plain


@ProcessSetting
def _large_calls_allowed() -> AbstractContextManager[object]:
    """A validation sample travels inside its calls on purpose, so Dask's advice to scatter it is noise."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"})


def _total(*parts: Any) -> Any:
    return total(parts)


def _gathered(then: Callable[..., _Result], *parts: Any) -> _Result:
    return then(*parts)


def _unpacked(function: Callable[..., _Result], item: Any, arguments: Sequence[Any]) -> _Result:
    return function(item, *arguments)


def _timed_calls(function: Callable[..., _Result], calls: Sequence[Sequence[Any]]) -> tuple[list[_Result], float]:
    began = time.perf_counter()
    return [function(*call) for call in calls], (time.perf_counter() - began) / len(calls)


class _HomesLost(Exception):
    """After a moment with no worker at all, Dask never gives a call with a home to one that joins later."""


def _ends_soon(future: Any) -> bool:
    with suppress(TimeoutError):
        future.exception(timeout=_LOOK_SECONDS)
    return bool(future.done())


def _key(function: Callable[..., Any]) -> str:
    return f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"


class DaskWorkers:
    """Calls carry paths, hashes and samples, never scattered data, so a lost worker's share is simply done again."""

    def __init__(self, client: Any) -> None:
        self.client = client

    @property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def submit(
        self, function: Callable[..., Any], *arguments: Any, after: Sequence[Any] = (), home: str | None = None
    ) -> Any:
        """The results of the futures in `after` follow the arguments."""
        call = _Call(function, *arguments)
        return self._send(call, *after, key=_key(function), workers=home, allow_other_workers=bool(home))

    def _send(self, call: _Call, *after: Any, **options: Any) -> Any:
        with _large_calls_allowed:
            return self.client.submit(call, *after, **options)

    def map(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> list[_Result]:
        """Each result leaves its worker when it is ready, so a worker's memory does not grow with the items."""
        results: dict[int, _Result] = {}
        with step(lambda: f"{len(results):,} of {len(items):,} parts"):
            results.update(self.stream(function, [(item, *arguments) for item in items]))
        return [results[index] for index in range(len(items))]

    def sum(self, function: Callable[..., _Result], items: Sequence[Any], *arguments: Any) -> _Result:
        # An item goes to the same worker in every pass, which may still hold it. An idle worker can take it over.
        def summed(homes: Sequence[str]) -> _Result:
            turns = itertools.cycle(homes or [None])
            parts = [self.submit(function, item, *arguments, home=next(turns)) for item in items]
            return self._awaited(reduce_tree(parts, lambda group: self.submit(_total, after=group)), parts, homes)

        with suppress(_HomesLost):
            return summed(sorted(self.client.nthreads()))
        return summed(())

    def gather(
        self, then: Callable[..., _Result], function: Callable[..., Any], items: Sequence[Any], *arguments: Any
    ) -> _Result:
        # The arguments are sent once. Within each call, the scheduler and the workers would hold a copy for every item.
        shared = self.submit(tuple, arguments)
        parts = [self.submit(_unpacked, function, item, after=[shared]) for item in items]
        return self._awaited(self.submit(_gathered, then, after=parts), parts)

    def _awaited(self, whole: Any, parts: Sequence[Any], homes: Sequence[str] = ()) -> Any:
        with step(lambda: f"{sum(part.done() for part in parts):,} of {len(parts):,} parts"):
            try:
                while homes and not _ends_soon(whole):
                    if not self.client.nthreads().keys() & homes:
                        raise _HomesLost
                return self.client.gather(whole)
            except BaseException:
                self.client.cancel([whole, *parts])
                raise

    def as_completed(self, futures: dict[Any, int]) -> Iterator[tuple[int, Any]]:
        """Each future's number and result as it finishes. The dictionary is emptied, which frees the results."""
        from distributed import as_completed

        try:
            for future in as_completed(list(futures), loop=self.client.loop):
                yield futures.pop(future), future.result()
        finally:
            self.client.cancel(list(futures))

    def stream(self, function: Callable[..., _Result], calls: Sequence[Sequence[Any]]) -> Iterator[tuple[int, _Result]]:
        """Each call's index and result as it finishes, for calls whose length is not known in advance."""
        from distributed import as_completed

        finishing, firsts, sent, size = as_completed(loop=self.client.loop), dict[Any, int](), 0, 1
        try:
            while firsts or sent < len(calls):
                # Asked each time, because workers come and go.
                threads = self.threads
                queue = _QUEUED_A_THREAD * threads
                # Toward the end tasks shrink, and wait here for a free thread, so that the workers finish together.
                while sent < len(calls) and len(firsts) < (queue if len(calls) - sent > queue else threads):
                    batch = calls[sent : sent + max(1, min(size, (len(calls) - sent) // queue))]
                    call = _Call(_timed_calls, function, batch)
                    finishing.add(future := self._send(call, key=_key(function), priority=-sent))
                    firsts[future], sent = sent, sent + len(batch)
                results, seconds = (future := next(finishing)).result()
                size = int(_TASK_SECONDS / max(seconds, 1e-3))
                yield from enumerate(results, firsts.pop(future))
        finally:
            self.client.cancel(list(firsts))
