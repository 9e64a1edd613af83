import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from lifelong_dask.app.cli.main import main
from lifelong_dask.core.computing import computing
from tests.helpers import ROOT, free_port, running, wait_until
from tests.servers import bucket  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# As the command does. With all that the tests import, Python's usual search for garbage is slow.
gc.set_threshold(200_000)


@pytest.fixture(scope="session", autouse=True)
def own_homes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, computing():
        patch.setenv("LIFELONG_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
        # An idle worker's profiler and ticks would take a good part of a core from the tests.
        patch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
        patch.setenv("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "1s")
        patch.setenv("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "5s")
        patch.setenv("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED", "False")
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        for name in ("PREFECT_API_URL", "LIFELONG_MEMORY_BUDGET"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def mirror():
    folder = os.environ.get("LIFELONG_DATA_MIRROR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the paper's data sets: set LIFELONG_DATA_MIRROR to a folder that holds them")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(mirror):
    path = mirror.parent / "reference" / "values.json"
    if not path.exists():
        pytest.skip("needs reference/values.json beside the mirror")
    return json.loads(path.read_text())


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """The command line in this process, which saves each test the imports."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *self._capsys.readouterr())

    def json(self, *arguments):
        outcome = self(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    def text(self, *arguments):
        outcome = self(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def refusal(self, *arguments):
        outcome = self(*arguments)
        assert (outcome.status, outcome.out) == (2, ""), outcome
        (message,) = [line for line in outcome.err.splitlines() if not line.startswith("note:")]
        return message


@pytest.fixture
def cli(capsys):
    return Cli(capsys)


@pytest.fixture(scope="session")
def scheduler(own_homes):
    """A `dask scheduler` and two `dask worker` processes, started apart from the product."""
    from distributed import Client

    address, dask = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-m", "dask"]
    loopback = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": ROOT}
    with (
        running([*dask, "scheduler", "--host", address, *loopback], **quiet),
        running(
            [
                *dask,
                "worker",
                address,
                "--host",
                "127.0.0.1",
                "--nworkers",
                "2",
                "--nthreads",
                "1",
                *loopback,
            ],
            **quiet,
        ),
    ):
        with Client(address, timeout=120, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == 2)
        yield address


@pytest.fixture
def client(scheduler):
    from distributed import Client

    with Client(scheduler, set_as_default=False) as client:
        yield client


@pytest.fixture
def out_of_core(monkeypatch):
    """Makes even a test's data count as too large for memory."""
    return lambda: monkeypatch.setenv("LIFELONG_MEMORY_BUDGET", "1kB")
