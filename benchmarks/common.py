"""What the benchmarks share."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.commands import computing
from lifelong_dask.protocol.plan import Plan
from lifelong_dask.settings import RunSettings
from lifelong_dask.stages.dataset import Dataset, opened
from lifelong_dask.stages.planning import make_plan

_Result = TypeVar("_Result")


def timed(function: Callable[..., _Result], *arguments: Any, **options: Any) -> tuple[float, _Result]:
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


@contextmanager
def one_core() -> Iterator[None]:
    """On Linux the process is pinned as well, which also binds libraries that start threads of their own."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        with computing():
            yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


@contextmanager
def catalogued(name: str, **options: Any) -> Iterator[tuple[Dataset, Plan]]:
    settings = RunSettings.checked(source=name, out=tempfile.gettempdir(), **options)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        yield dataset, make_plan(dataset, settings)[0]


def target(name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    goal = f"≥ {at_least:g}" if at_least is not None else f"≤ {at_most:g}"
    print(f"{name}: {value:.3g} (target {goal}: {'met' if met else 'MISSED'})", flush=True)
