"""From shuffled Parquet to a prior at 10⁴, 10⁵ and 10⁶ tasks, on two workers of 2 GB. Start-up is left out."""

import itertools
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import zarr

import lifelong_dask
from benchmarks.common import target, timed
from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.options import ClusterOptions
from lifelong_dask.store.tasks import Store

_PL_G = "pl-g:C=1:sigma=10"
_COLUMNS = {"task": "task", "target": "y"}


@contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """In GB, of this process and of the largest worker."""
    peaks, done, driver = {"driver": 0.0, "worker": 0.0}, threading.Event(), psutil.Process()
    workers = driver.children()

    def watch() -> None:
        while not done.wait(0.1):
            for role, process in [("driver", driver), *(("worker", worker) for worker in workers)]:
                with suppress(psutil.NoSuchProcess):
                    peaks[role] = max(peaks[role], round(process.memory_info().rss / 1e9, 2))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()


def bare_pass(path: str) -> float:
    """Read one block, form each task's Gram matrix and decompose it. Tasks are of equal size here."""
    group: Any = zarr.open_group(path, mode="r")
    columns = [group[name][:] for name in [*(f"x{place}" for place in range(1, 11)), "y"]]
    rows = np.column_stack([*columns[:-1], np.ones(len(columns[0])), columns[-1]]).reshape(-1, 30, 12)
    grams = rows.transpose(0, 2, 1) @ rows
    return float(np.linalg.eigh(grams[:, :-1, :-1])[0].sum())


def measure(tasks: int, folder: Path, cluster: Cluster) -> dict[str, Any]:
    inbox, store, prior, workers = folder / "inbox", folder / "store", folder / "prior.json", cluster.dask()
    on = {"scheduler": workers.client.scheduler.address}
    truth = lifelong_dask.synth(inbox / "tasks.parquet", tasks=tasks)["truth"]
    with peak_memory() as peaks:
        ingest, _ = timed(lifelong_dask.ingest, inbox, store, **_COLUMNS, **on)
        fit, _ = timed(lifelong_dask.fit, store, prior, method=_PL_G, **on)
        pl_f, full = timed(lifelong_dask.fit, store, folder / "pl-f.json", method="pl-f", **on)
        auto, _ = timed(lifelong_dask.fit, store, folder / "auto.json", **on)
    bare, _ = timed(workers.sum, bare_pass, [f"{store}/{block.path}" for block in Store.open(store).blocks])
    learned, error = (
        pd.DataFrame(full["weights"][:-1]),
        np.linalg.norm(lifelong_dask.load(prior).coef_ - truth["mean"]),
    )
    lifelong_dask.synth(folder / "new.parquet", tasks=tasks // 100, seed=1)
    new = pd.read_parquet(folder / "new.parquet")
    new.assign(task="new " + new["task"]).to_parquet(inbox / "new.parquet")
    update, _ = timed(lifelong_dask.update, inbox, store, prior, method=_PL_G, settle=0, prefect=False, **on)
    return (
        {"ingest": ingest, "pl-g": fit, "bare pass": bare, "pl-f": pl_f, "auto": auto, "update": update}
        | peaks
        | {
            "pl-g error": error,
            "pl-f mean error": np.linalg.norm(learned["shared"] - truth["mean"]),
            "pl-f sd error": np.linalg.norm(learned["between_tasks"] - truth["deviation"]),
        }
    )


def counts(tasks: int, folder: Path, cluster: Cluster) -> None:
    rng = np.random.default_rng(0)
    for first in range(0, tasks, step := 100_000):
        X = rng.normal(size=(step, 10, 5))
        eta = (X * rng.normal(0.2, 0.1, (step, 1, 5))).sum(axis=2) + rng.normal(1, 0.5, (step, 1))
        frame = pd.DataFrame(X.reshape(-1, 5)).add_prefix("x")
        frame.assign(task=first + frame.index // 10, y=rng.poisson(np.exp(eta)).ravel()).to_parquet(
            folder / f"{first}.parquet"
        )
    on = {"scheduler": cluster.dask().client.scheduler.address}
    with peak_memory() as peaks:
        seconds, prior = timed(lifelong_dask.fit, folder, folder / "p", method="pl-f", family="count", **_COLUMNS, **on)
    weights = [round(own["shared"], 3) for own in prior["weights"]]
    print(f"count, {tasks:,} tasks of 10 rows: {seconds:.0f} s, peak GB {peaks}, weights {weights} (true: 0.2, and 1)")


def main() -> None:
    sizes, results = [int(size) for size in sys.argv[1:]] or [10**4, 10**5, 10**6], {}
    with Cluster(ClusterOptions(workers=2, memory_limit="2GB")) as cluster:
        for tasks in (1_000, *sizes):
            with tempfile.TemporaryDirectory() as folder:
                results[tasks] = measure(tasks, Path(folder), cluster)
        with tempfile.TemporaryDirectory() as folder:
            counts(sizes[-1], Path(folder), cluster)
    table = pd.DataFrame(results).T.loc[sizes]
    print("Seconds; peak memory in GB; distance from the true prior", table.round(4).to_string(), sep="\n")
    total, last = table["ingest"] + table["pl-g"], table.iloc[-1]
    for smaller, larger in itertools.pairwise(sizes):
        target(f"ingest and fit, {larger:,} / {smaller:,} tasks", total[larger] / total[smaller], at_most=12)
    target("pl-g / bare pass", last["pl-g"] / last["bare pass"], at_most=3)
    target("pl-f / pl-g", last["pl-f"] / last["pl-g"], at_most=2.5)
    target("auto / pl-g", last["auto"] / last["pl-g"], at_most=5)
    target("update with 1% new tasks / afresh", last["update"] / total.iloc[-1], at_most=0.1)


if __name__ == "__main__":
    main()
