"""What the benchmarks share."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import psutil
import pyarrow as pa

from lifelong_dask.app.commands.options import RunOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.protocol.fan_out import Experiment, whole_repeat
from lifelong_dask.app.protocol.planning import make_plan
from lifelong_dask.core.computing import computing
from lifelong_dask.evaluate.experiment.plan import Plan
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.ingestion.sharding import Loaded

_Result = TypeVar("_Result")


def timed(function: Callable[..., _Result], *arguments: Any, **options: Any) -> tuple[float, _Result]:
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def _pin(cores: set[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


@contextmanager
def one_core() -> Iterator[None]:
    """On Linux every thread is pinned as well, which binds the libraries that start their own."""
    with ExitStack() as stack:
        if hasattr(os, "sched_getaffinity"):
            stack.callback(_pin, cores := os.sched_getaffinity(0))
            _pin({max(cores)})
        stack.callback(pa.set_cpu_count, pa.cpu_count())
        pa.set_cpu_count(1)
        stack.enter_context(computing())
        yield


@contextmanager
def catalogued(name: str, **options: Any) -> Iterator[tuple[Dataset, Plan]]:
    settings = RunOptions.checked(source=name, out=tempfile.gettempdir(), **options)
    with Cluster(settings) as cluster:
        dataset = Dataset.open(settings, cluster)
        if isinstance(dataset.source, Loaded):
            dataset = replace(dataset, source=dataset.source.stored(cluster))
        yield dataset, make_plan(dataset, settings)[0]


def bare_repeats(experiment: Experiment, indices: range) -> None:
    """Not in its benchmark, since a process that starts beside a local cluster does not import the main module."""
    with computing():
        for index in indices:
            whole_repeat(experiment, index)


def target(name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    goal = " and ".join(f"{sign} {limit:g}" for sign, limit in (("≥", at_least), ("≤", at_most)) if limit is not None)
    print(f"{name}: {value:.3g} (target {goal}: {'met' if met else 'MISSED'})", flush=True)
