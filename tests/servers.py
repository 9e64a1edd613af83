"""SeaweedFS, and a Dask cluster over TLS whose processes share no folder. All on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import httpx
import pytest

from tests.helpers import free_port, running, wait_until


@pytest.fixture
def bucket(monkeypatch):
    assert shutil.which("weed"), "SeaweedFS must be on the PATH; conda-forge has it as seaweedfs"
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    address, key = f"http://127.0.0.1:{ports['s3.port']}", {"accessKey": "test", "secretKey": "test"}
    Path("s3.json").write_text(
        json.dumps(
            {"identities": [{"name": "test", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}]}
        )
    )
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_ENDPOINT_URL": address,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    # A cached client would still call the previous test's server.
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    command = [
        "weed",
        "server",
        "-s3",
        "-s3.config=s3.json",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]

    def answers():
        try:
            return httpx.get(address, trust_env=False)
        except httpx.TransportError:
            return None

    with (
        Path("weed.log").open("w") as log,
        running([*command, *(f"-{name}={port}" for name, port in ports.items())], stdout=log, stderr=log),
    ):
        wait_until(answers, 60, pause=0.5)
        fsspec.filesystem("s3").mkdir("tasks")
        yield "s3://tasks"


def _certificate(monkeypatch):
    """One that is its own authority serves all roles."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": Path("cert.pem").resolve()}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__{part.upper()}": Path(f"{part}.pem").resolve() for part in ("cert", "key")}
    for name, value in settings.items():
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__{name}", str(value))


@contextlib.contextmanager
def tls_cluster(monkeypatch, hidden):
    """Its address and its workers. They have homes of their own, and an empty folder in place of `hidden`."""
    _certificate(monkeypatch)
    address, loopback = f"tls://127.0.0.1:{free_port()}", ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    cover = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    with contextlib.ExitStack() as stack:

        def start(name, *arguments):
            (home := Path(name).resolve()).mkdir()
            environment = os.environ | dict.fromkeys(("HOME", "LIFELONG_HOME", "TMPDIR"), str(home))
            command = [*cover, sys.executable, "-m", "dask", *arguments, *loopback]
            with (home / "log").open("w") as log:
                return stack.enter_context(running(command, cwd=home, env=environment, stdout=log, stderr=log))

        start("scheduler", "scheduler", "--host", address)
        worker = ("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny")
        workers = [start(f"worker{number}", *worker) for number in range(3)]
        wait_until(lambda: Path("scheduler/log").read_text().count("Register worker") == 3, 120, pause=0.5)
        yield address, workers
