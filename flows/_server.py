"""A Prefect server for a schedule: the one that the user names, or one that is started on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx
from lifelong_dask.flows._runtime import first_start_lock, reach_prefect
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from lifelong_dask.core.errors import InputError, LifelongError

_USUAL_PORT = 4200
_STARTUP_SECONDS = 180


@contextlib.contextmanager
def serving_at(port: int | None) -> Iterator[str]:
    """The embedded server never fires a schedule, so this is a real one."""
    if address := get_current_settings().api.url:
        reach_prefect()
        yield address
        return
    print("Starting a Prefect server on loopback ...", file=sys.stderr, flush=True)
    log = get_current_settings().home / "lifelong-server.log"
    with first_start_lock(), log.open("w") as output:
        port = _free_port(port)
        address = f"http://127.0.0.1:{port}/api"
        os.environ["PREFECT_API_URL"] = address
        tether = [sys.executable, "-m", "lifelong_dask.flows._tether"]
        command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
        # In its own session, so that it outlives Ctrl-C long enough to record that the schedule is paused.
        server = subprocess.Popen(
            [*tether, *command], stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        )
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not _answers(address):
            if server.poll() is not None or time.monotonic() > deadline:
                ending = " | ".join(log.read_text(errors="replace").strip().splitlines()[-5:])
                raise LifelongError(f"The Prefect server did not start. Its log, {log}, ends: {ending}")
            time.sleep(0.25)
    with temporary_settings({PREFECT_API_URL: address}):
        yield address


def _answers(address: str) -> bool:
    try:
        return bool(httpx.get(f"{address}/health", trust_env=False).is_success)
    except httpx.TransportError:
        return False


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is in use. Choose another, or set PREFECT_API_URL to attach to a server.")
