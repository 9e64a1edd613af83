"""The parameter-transfer protocol against the plain formulas, and Dask's workers against bare processes."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks import plain
from benchmarks.common import bare_repeats, catalogued, one_core, target, timed
from lifelong_dask.app.protocol.fan_out import Experiment, fan_out_repeats
from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.io.cluster.connection import Cluster

_SPEED_UPS = {"schools": 30, "landmine": 5, "animals": 5}
_REPEATS = 2
_ROUNDS, _TURN = 6, 100


def against_plain(name: str) -> None:
    with catalogued(name) as (dataset, plan), one_core():
        data = dataset.in_memory
        ways = {
            "tuned": lambda index: np.nanmean(Repeat(data, plan, index).run().task_scores, axis=-1),
            "plain": lambda index: plain.protocol(Repeat(data, plan, index)),
            "plain, inverses kept": lambda index: plain.protocol(Repeat(data, plan, index), plain.remembering()),
        }
        ways["tuned"](_REPEATS)
        seconds, scores = dict.fromkeys(ways, 0.0), {}
        for index in range(_REPEATS):
            for way, run in ways.items():
                elapsed, scores[way, index] = timed(run, index)
                seconds[way] += elapsed / _REPEATS
    gap = max(np.abs(scores["tuned", index] - scores["plain", index]).max() for index in range(_REPEATS))
    print(
        f"{name}: seconds a repeat",
        {way: round(value, 3) for way, value in seconds.items()},
        f"largest difference {gap:.1g}",
    )
    target(f"{name}: plain / tuned", seconds["plain"] / seconds["tuned"], at_least=_SPEED_UPS[name])


def against_bare_processes() -> None:
    """They take turns, so that the machine's changing speed falls on both. Each is timed once it is warm."""
    halves, seconds = [range(first, _TURN, 2) for first in range(2)], []
    with catalogued("schools") as (dataset, plan):
        experiment = Experiment(dataset.shards, plan)
        jobs = [(experiment, index) for index in range(_TURN)]
        for _ in range(_ROUNDS):
            with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
                bare = [timed(lambda: list(pool.map(partial(bare_repeats, experiment), halves)))[0] for _ in range(2)]
            with Cluster(ClusterOptions(workers=2)) as cluster:
                dask = [timed(lambda: list(fan_out_repeats(cluster.dask(), jobs)))[0] for _ in range(2)]
            seconds.append((bare[1], dask[1]))
    bare_total, dask_total = np.sum(seconds, axis=0)
    print(f"{_ROUNDS} × {_TURN} repeats of schools: two processes {bare_total:.1f} s, two workers {dask_total:.1f} s")
    target("Dask's share of the bare throughput", bare_total / dask_total, at_least=0.85)


if __name__ == "__main__":
    for part in sys.argv[1:] or [*_SPEED_UPS, "dask"]:
        against_bare_processes() if part == "dask" else against_plain(part)
