"""Stores and priors on a real S3-compatible server."""

import contextlib
import os
import signal
from pathlib import Path

import fsspec
import httpx
import pytest

from lifelong_dask import load
from lifelong_dask.core.errors import LifelongError
from lifelong_dask.io.store.files import content_of, create_exclusively
from lifelong_dask.io.store.history import History
from tests.helpers import COLUMNS, FIXED, LIFELONG, free_port, running, synthetic, wait_until

pytestmark = pytest.mark.s3


def test_workers_share_a_store_on_s3(bucket, cli, out_of_core):
    frame, store, prior = synthetic(tasks=60), f"{bucket}/store", f"{bucket}/prior.json"
    Path("inbox").mkdir()
    frame[:500].to_csv("inbox/a.csv", index=False)
    frame.to_csv("all.csv", index=False)
    local = cli.json("fit", "all.csv", *COLUMNS, "--method", FIXED, "--out", "local.json")
    out_of_core()
    cli.json("ingest", "inbox", *COLUMNS, "--out", store, "--block-rows", 200, "--workers", 2)
    frame[500:].to_csv("inbox/b.csv", index=False)
    cli.json(
        "update",
        "inbox",
        "--store",
        store,
        "--prior",
        prior,
        "--method",
        FIXED,
        "--workers",
        2,
        "--no-prefect",
        "--settle",
        0,
    )
    assert [w["shared"] for w in cli.json("info", prior)["weights"]] == pytest.approx(
        [w["shared"] for w in local["weights"]], abs=1e-9
    )

    with pytest.raises(FileExistsError):
        create_exclusively(f"{store}/manifests/00000002.json", b"a second writer")
    cli.json("prune", store)
    assert cli.json("verify", store)["ok"]
    s3 = fsspec.filesystem("s3")
    s3.rm(s3.glob(f"{store}/blocks/*/y/c/0")[0])
    assert cli("verify", store).status == 2


def test_a_slow_update_does_not_overwrite_a_later_one(bucket):
    prior = f"{bucket}/prior.json"
    # First while there is no prior yet, then over the one that the first round leaves.
    for newer in (b"first", b"second"):
        slow, quick = History(prior), History(prior)
        with slow.locked():
            with quick.locked():
                quick.publish(newer)
            with pytest.raises(LifelongError, match="Another command published"):
                slow.publish(b"stale")
        assert content_of(prior) == newer
    assert [content_of(slow.address(version)) for version in sorted(slow.versions())] == [b"first", b"second"]


def test_a_schedule_goes_on_until_its_last_copy_stops(bucket):
    frame, prior, port = synthetic(tasks=60), f"{bucket}/prior.json", free_port()
    Path("inbox").mkdir()
    update = ["update", "inbox", "--store", f"{bucket}/store", "--prior", prior, *COLUMNS, "--method", FIXED]
    address = f"http://127.0.0.1:{port}/api"

    def on_machine(name, *command):
        environment = os.environ | {"PREFECT_HOME": str(Path(name).resolve()), "PREFECT_API_URL": address}
        with Path(f"{name}.log").open("w") as log:
            return processes.enter_context(running(command, stderr=log, env=environment, start_new_session=True))

    def started(name):
        process = on_machine(name, *LIFELONG, "schedule", "--every", 5, *update)
        wait_until(lambda: "Serving" in Path(f"{name}.log").read_text(), 120, pause=0.5)
        return process

    def deployments():
        with contextlib.suppress(httpx.TransportError):
            return {"found": httpx.post(f"{address}/deployments/filter", json={}, trust_env=False).json()}

    def stop(process):
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0

    def publishes(tasks):
        frame[12 * (tasks - 20) : 12 * tasks].to_csv(f"inbox/{tasks}.csv", index=False)
        wait_until(lambda: content_of(prior) and load(prior).n_tasks_ == tasks, 180, pause=1)

    with contextlib.ExitStack() as processes:
        on_machine("server", LIFELONG[0], "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port)
        wait_until(deployments, 120, pause=0.5)
        old, new = started("old"), started("new")
        stop(old)
        publishes(20)
        # A roll-out that is called off stops the later copy.
        stop(started("newer"))
        publishes(40)
        stop(new)
        assert [each["paused"] for each in deployments()["found"]] == [True]
        started("restarted")
        publishes(60)
