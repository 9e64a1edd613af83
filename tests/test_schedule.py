import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest

from lifelong_dask import load
from tests.helpers import COLUMNS, FIXED, LIFELONG, free_port, lifelong, running, synthetic, wait_until


def test_a_scheduled_update_publishes_each_new_file():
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
        frame[240:].to_csv("inbox/second.csv", index=False)
        wait_until(lambda: load("prior.json").n_tasks_ == 40, 240, pause=0.5)
        wait_until(lambda: any("second.csv" in artifact["data"] for artifact in records("artifacts")), pause=0.5)
        spans = sorted((run["start_time"], run["end_time"] or "9") for run in records("flow_runs") if run["run_count"])
        assert len(spans) >= 2
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))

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
def test_a_faulty_schedule_is_refused(when, cause):
    finished = lifelong("schedule", *when, "run", "synthetic", "--out", "out")
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert cause in finished.stderr
