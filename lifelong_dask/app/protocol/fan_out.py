"""Fanning out the protocol: whole repeats, or slices of one repeat's grid."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache, cached

from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.evaluate.experiment.plan import Plan
from lifelong_dask.evaluate.experiment.repeat import (
    Outcome,
    Repeat,
    RepeatResult,
    Slice,
    Validated,
    assemble,
    of_method,
)
from lifelong_dask.io.cluster.shards import Shard, whole_table
from lifelong_dask.io.cluster.workers import DaskWorkers


@dataclass(frozen=True)
class Experiment:
    """A plan on data that fits one worker. Each worker reads the data once and keeps it."""

    shards: list[Shard]
    plan: Plan

    def _source(self) -> Hashable:
        return tuple((shard.root, shard.block.sha256, shard.columns, shard.roles) for shard in self.shards)

    @cached(LRUCache(3), _source, threading.Lock())
    def _data(self) -> MemoryData:
        return MemoryData(whole_table(self.shards), self.plan.recipe.target)

    # Slices of one repeat that reach the same worker share its decompositions.
    @cached(LRUCache(1), lambda self, index: (self._source(), self.plan, index), threading.Lock())
    def repeat(self, index: int) -> Repeat:
        return Repeat(self._data(), self.plan, index)


def whole_repeat(experiment: Experiment, index: int) -> RepeatResult:
    return experiment.repeat(index).run()


def grid_slice(experiment: Experiment, index: int, parts: list[Slice]) -> dict[Slice, Validated]:
    return {part: experiment.repeat(index).validate(part) for part in parts}


def _in_order(plan: Plan, shares: Sequence[dict[Slice, Validated]]) -> dict[Slice, Validated]:
    merged = {part: result for share in shares for part, result in share.items()}
    return {part: merged[part] for part in plan.slices}


def _conclusion(experiment: Experiment, index: int, label: str, *shares: dict[Slice, Validated]) -> Outcome:
    return experiment.repeat(index).conclude(label, of_method(_in_order(experiment.plan, shares), label))


def _assembly(plan: Plan, *results: Any) -> RepeatResult:
    methods = len(plan.labels)
    return assemble(plan, _in_order(plan, results[methods:]), results[:methods])


def fan_out_repeats(workers: DaskWorkers, jobs: Sequence[tuple[Experiment, int]]) -> Iterator[tuple[int, RepeatResult]]:
    """Each job's index and result, as they finish. With fewer jobs than workers, each job's grid is sliced."""
    pieces, futures = -(-workers.threads // len(jobs)), {}
    if pieces <= 1:
        return workers.stream(whole_repeat, jobs)
    for position, (experiment, index) in enumerate(jobs):
        plan = experiment.plan
        slices = [plan.slices[first::pieces] for first in range(min(pieces, len(plan.slices)))]
        shares = [workers.submit(grid_slice, experiment, index, parts) for parts in slices]
        outcomes = [workers.submit(_conclusion, experiment, index, label, after=shares) for label in plan.labels]
        futures[workers.submit(_assembly, plan, after=[*outcomes, *shares])] = position
    return workers.as_completed(futures)
