"""Real processes that are killed, race each other or run out of disk."""

import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from lifelong_dask.core.errors import LifelongError
from lifelong_dask.core.numerics import compiling
from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.io.cluster.connection import Cluster
from tests.helpers import COLUMNS, LIFELONG, contents, kill_tree, lifelong, quick_for, running, synthetic, wait_until

RUN = ("run", "synthetic", "--methods", "arr", "--observed", "5,50", "--repeats", 30, "--no-prefect")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def finished_repeats():
    return len(list(Path("out/repeats").glob("[0-9]*.npz")))


@pytest.fixture
def undisturbed(cli, scheduler):
    cli.json(*RUN, "--out", "undisturbed", "--scheduler", scheduler)
    return Path("undisturbed/summary.csv").read_text()


def test_a_worker_killed_in_a_run(undisturbed):
    with running([*LIFELONG, *RUN, "--out", "out", "--workers", 2], **PIPES) as driver:
        wait_until(finished_repeats, pause=0.01)
        next(
            child for child in psutil.Process(driver.pid).children() if "spawn_main" in " ".join(child.cmdline())
        ).kill()
        assert finished_repeats() < 30
        _, errors = driver.communicate(timeout=300)
    assert driver.returncode == 0, errors
    assert Path("out/summary.csv").read_text() == undisturbed


@pytest.mark.parametrize("how", quick_for([signal.SIGKILL, signal.SIGTERM], signal.SIGKILL))
def test_the_driver_killed_in_a_run(undisturbed, cli, scheduler, how):
    with running([*LIFELONG, *RUN, "--out", "out", "--workers", 1], **PIPES) as driver:
        wait_until(finished_repeats, pause=0.01)
        assert "Another run is writing" in cli.refusal(*RUN, "--out", "out")
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(how)
        # The pipes close only once the workers have ended too.
        _, errors = driver.communicate(timeout=120)
    assert how == signal.SIGKILL or (
        driver.returncode == 1 and "Interrupted" in errors and "Traceback" not in errors
    ), errors
    assert children
    kept = finished_repeats()
    assert 0 < cli.json(*RUN, "--out", "out", "--scheduler", scheduler)["computed_repeats"] == 30 - kept < 30
    assert Path("out/summary.csv").read_text() == undisturbed


@pytest.fixture
def store(cli):
    for name, seed in (("first", 0), ("second", 1), ("third", 2)):
        synthetic(tasks=100, seed=seed).to_csv(f"{name}.csv", index=False)
    return cli.json("ingest", "first.csv", *COLUMNS, "--out", "store")


@pytest.mark.slow
def test_the_driver_killed_in_an_ingest(store, cli):
    append = ("ingest", "second.csv", "--out", "store", "--append", "--block-rows", 30)
    with running([*LIFELONG, *append], **PIPES) as driver:
        wait_until(lambda: len(list(Path("store/blocks").iterdir())) > 3, pause=0.005)
        kill_tree(driver)
    assert cli.json("info", "store")["data_hash"] == store["data_hash"]
    assert cli.json("verify", "store")["ok"]
    together = cli.json("ingest", "first.csv", "second.csv", *COLUMNS, "--out", "fresh")
    assert cli.json(*append)["data_hash"] == together["data_hash"]


@pytest.mark.slow
def test_two_writers_at_once(store, cli):
    append = ("--out", "store", "--append", "--block-rows", 30)
    with running([*LIFELONG, "ingest", "second.csv", *append], **PIPES) as slow:
        wait_until(lambda: len(list(Path("store/blocks").iterdir())) > 1, pause=0.005)
        slow.send_signal(signal.SIGSTOP)
        winner = cli.json("ingest", "third.csv", "--out", "store", "--append")
        slow.send_signal(signal.SIGCONT)
        _, errors = slow.communicate(timeout=120)
    assert (slow.returncode, errors.count("\n")) == (1, 1)
    assert "Another writer, or a prune, committed" in errors
    assert cli.json("info", "store")["data_hash"] == winner["data_hash"]
    assert cli.json("verify", "store")["ok"]
    assert cli.json("ingest", "second.csv", "--out", "store", "--append")["rows"] == 3600


@pytest.mark.parametrize(
    "command",
    [
        ("ingest", "second.csv", "--out", "store", "--append"),
        ("fit", "store", "--method", "arr:C=2", "--out", "prior.json"),
    ],
)
def test_a_full_disk(store, cli, command):
    """A limit on the size of files makes writes fail midway as a full disk does, and needs no privileges."""
    cli.json("fit", "store", "--method", "arr:C=1", "--out", "prior.json")
    before = contents(".")
    finished = lifelong(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1), finished.stderr
    assert "disk is full" in finished.stderr
    assert contents(".") == before


@pytest.mark.slow
def test_an_adaptive_cluster_with_no_workers_yet_starts_and_a_lost_one_is_one_message(cli):
    from distributed import LocalCluster

    cli.json("synth", "--out", "store")
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        local.adapt(minimum=0, maximum=1, wait_count=60)
        assert cli.json("verify", "store", "--scheduler", local.scheduler_address)["ok"]
        with (
            pytest.raises(LifelongError, match="connection to the Dask scheduler was lost"),
            Cluster(ClusterOptions(scheduler=local.scheduler_address)) as cluster,
        ):
            workers = cluster.dask()
            threading.Timer(1, local.close).start()
            workers.map(time.sleep, [60])


def test_kernels_compile_where_nothing_can_be_written(monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setattr(compiling, "_cache_folder", compiling._cache_folder.__wrapped__)
    assert compiling.kernel(lambda values: values.sum())(np.ones(3)) == 3
