import contextlib
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from filelock import FileLock
from lifelong_dask.flows._tether import end

from lifelong_dask import load
from tests.helpers import (
    COLUMNS,
    FIXED,
    LIFELONG,
    free_port,
    kill_tree,
    lifelong,
    quick_for,
    running,
    synthetic,
    wait_until,
)


@pytest.mark.parametrize("further", quick_for([False, True], False))
def test_a_scheduled_update_publishes_each_new_file(further):
    """`further` adds a second file and other commands, each of which takes a start of Prefect."""
    frame = synthetic()
    Path("inbox").mkdir()
    frame[:240].to_csv("inbox/first.csv", index=False)
    update = ["update", "inbox", "--store", "store", "--prior", "prior.json", *COLUMNS, "--method", FIXED]
    command = [*LIFELONG, "schedule", "--every", 4, "--port", free_port(), "--json", *update]
    with (
        Path("log").open("w") as log,
        running(command, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True) as server,
    ):
        address = json.loads("".join(itertools.takewhile(lambda line: line != "}\n", server.stdout)) + "}")["api_url"]

        def records(kind):
            return httpx.post(f"{address}/{kind}/filter", json={}, trust_env=False, timeout=60).json()

        wait_until(Path("prior.json").exists, 240)
        assert load("prior.json").n_tasks_ == 20
        wait_until(lambda: any("first.csv" in artifact["data"] for artifact in records("artifacts")), pause=0.5)
        wait_until(lambda: "Published." in Path("log").read_text())
        if further:
            frame[240:].to_csv("inbox/second.csv", index=False)
            wait_until(lambda: load("prior.json").n_tasks_ == 40, 240, pause=0.5)
            wait_until(lambda: any("second.csv" in artifact["data"] for artifact in records("artifacts")), pause=0.5)
            spans = sorted(
                (run["start_time"], run["end_time"] or "9") for run in records("flow_runs") if run["run_count"]
            )
            assert len(spans) >= 2
            assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))

            twice = lifelong(*command[len(LIFELONG) :])
            assert (twice.returncode, "running already" in twice.stderr) == (2, True), twice.stderr

            # A second command attaches to the same server.
            failed = lifelong(
                "run", "synthetic", "--future", 999, "--out", "out", env=os.environ | {"PREFECT_API_URL": address}
            )
            assert (failed.returncode, failed.stderr.count("\n")) == (2, 1), failed.stderr
            assert any(
                run["state_type"] == "FAILED" and "none to observe" in run["state"]["message"]
                for run in records("flow_runs")
            )

        family = psutil.Process(server.pid).children(recursive=True)
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait(120) == 0, Path("log").read_text()
    assert [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("when", "cause"), [([], "either --cron"), (["--cron", "at noon"], "Cannot use that schedule")]
)
@pytest.mark.slow
def test_a_faulty_schedule_is_refused(when, cause):
    finished = lifelong("schedule", *when, "run", "synthetic", "--out", "out")
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert cause in finished.stderr


@pytest.mark.slow
def test_a_schedule_survives_a_power_cut_and_ends_on_any_signal():
    frame = synthetic(tasks=80)
    Path("inbox").mkdir()
    frame[:480].to_csv("inbox/first.csv", index=False)
    update = ["update", "inbox", "--store", "store", "--prior", "prior.json", *COLUMNS, "--method", FIXED]
    environment = os.environ | {"PREFECT_HOME": str(Path("prefect").resolve()), "PREFECT_SERVER_API_AUTH_STRING": "a:b"}

    @contextlib.contextmanager
    def scheduled():
        command = [*LIFELONG, "schedule", "--every", 3, "--port", (port := free_port()), *update]
        with (
            Path("log").open("a") as log,
            running(command, stderr=log, env=environment, start_new_session=True) as process,
        ):
            yield process, f"http://127.0.0.1:{port}/api"

    def runs(address, state):
        with contextlib.suppress(httpx.TransportError):
            found = httpx.post(f"{address}/flow_runs/filter", json={}, auth=("a", "b"), trust_env=False, timeout=60)
            return [run for run in found.json() if run["state_type"] == state]

    def ends_cleanly(process, send):
        family = psutil.Process(process.pid).children(recursive=True)
        send(family)
        assert process.wait(60) == 0, Path("log").read_text()
        assert not [own for own in family if own.is_running() and own.status() != psutil.STATUS_ZOMBIE]

    # Holding the update's own lock keeps a run going for as long as the test needs.
    with FileLock(".prior.json.lock"), scheduled() as (process, address):
        wait_until(lambda: runs(address, "RUNNING"), 240, pause=0.5)
        kill_tree(process)

    with scheduled() as (process, address):
        wait_until(Path("prior.json").exists, 240)
        frame[480:].assign(y=frame["y"] * 1000).to_csv("inbox/wrong.csv", index=False)
        (failed, *_) = wait_until(lambda: runs(address, "FAILED"), 240, pause=0.5)
        assert "wrong.csv" in failed["state"]["message"]
        refused = lifelong("run", "synthetic", "--out", "out", env=os.environ | {"PREFECT_API_URL": address})
        assert (refused.returncode, "PREFECT_API_AUTH_STRING" in refused.stderr) == (2, True), refused.stderr

        def as_systemd_does(family):
            for own in (process, *family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    own.terminate()

        ends_cleanly(process, as_systemd_does)

    with scheduled() as (process, address):
        wait_until(lambda: Path("log").read_text().count("Serving") == 3, 240)
        ends_cleanly(process, lambda _: process.send_signal(signal.SIGHUP))

    with scheduled() as (process, address):
        wait_until(lambda: Path("log").read_text().count("Serving") == 4, 240)
        family = psutil.Process(process.pid).children(recursive=True)
        servers = [member for member in family if "server" in member.cmdline()]
        process.kill()
        assert servers
        wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in servers), 60)
        end(family)


def test_many_files_fit_prefects_parameters_and_bad_input_starts_no_server():
    from lifelong_dask.flows._runtime import as_parameter

    sources = [f"/data/exports/store-{number:06}/sales-of-the-week.csv" for number in range(12_000)]
    parameter = as_parameter({"source": sources, "out": "out"})
    assert len(json.dumps(parameter)) < 1000
    assert json.loads(Path(parameter["source_list"]).read_text()) == sources
    synthetic().to_csv("table.csv", index=False)
    finished = lifelong("run", "table.csv", "--task", "task", "--target", "z", "--out", "out")
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1), finished.stderr
