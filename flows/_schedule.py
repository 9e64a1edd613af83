"""Serving a flow on a schedule, on a Prefect server that is started here if there is none."""

import asyncio
import contextlib
import datetime as dt
import hashlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx
import psutil
from lifelong_dask.flows._launch import FLOWS
from lifelong_dask.flows._runtime import first_start_lock, prefect_ready
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from lifelong_dask.catalogue.entries import CATALOGUE
from lifelong_dask.commands.options import ScheduleOptions
from lifelong_dask.errors import InputError, LifelongError
from lifelong_dask.options import Options
from lifelong_dask.store.files import absolute

_USUAL_PORT = 4200
_STARTUP_SECONDS = 180


def schedule(name: str, options: Options, when: ScheduleOptions, announce: Callable[[dict[str, Any]], None]) -> None:
    """Runs until it is interrupted."""
    timetable, settings = _timetable(when), _anchored(options)
    target = settings.get("store") or settings["out"]
    # A shell starts background jobs with Ctrl-C ignored, and `kill -INT` should still end this one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), _no_process_left(), _server(when.port) as address:
        deployment = FLOWS[name].to_deployment(
            name=f"{name}-{hashlib.sha256(target.encode()).hexdigest()[:8]}",
            schedules=[timetable],
            parameters={"settings": settings} | ({"follow_data": True} if name == "run" else {}),
            # A run that falls due while another is going is dropped, so none overlap and none pile up.
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy="CANCEL_NEW"),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner = Runner(
            query_seconds=min(10.0, when.every or 10.0),
            prefetch_seconds=0,
            pause_on_shutdown=True,
            webserver=False,
        )
        identity = runner.add_deployment(deployment)
        page = f"{address.removesuffix('/api')}/deployments/deployment/{identity}"
        message = f"Serving {deployment.name} until Ctrl-C. Its runs are at {page}"
        announce({"deployment": deployment.name, "id": str(identity), "api_url": address, "message": message})
        asyncio.run(runner.start())


def _timetable(when: ScheduleOptions) -> Any:
    if (when.cron is None) == (when.every is None):
        raise InputError("Give either --cron EXPR or --every SECONDS, before the name of the flow.")
    try:
        if when.every:
            return IntervalSchedule(interval=dt.timedelta(seconds=when.every))
        return CronSchedule(cron=when.cron, timezone=when.timezone)
    except ValidationError as error:
        raise InputError(
            f"Cannot use that schedule: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None


def _anchored(options: Options) -> dict[str, Any]:
    """With absolute paths, because a scheduled run starts in another folder."""
    settings = options.model_dump(mode="json", exclude_unset=True)
    settings |= {key: absolute(settings[key]) for key in ("out", "inbox", "store", "prior") if key in settings}
    if "source" in settings:
        settings["source"] = [source if source in CATALOGUE else absolute(source) for source in settings["source"]]
    return settings


@contextlib.contextmanager
def _no_process_left() -> Iterator[None]:
    try:
        yield
    finally:
        _end(psutil.Process().children(recursive=True))


def _end(processes: list[psutil.Process]) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        _, processes = psutil.wait_procs(processes, timeout=10)


@contextlib.contextmanager
def _server(port: int | None) -> Iterator[str]:
    """The embedded server never fires a schedule, so this is a real one."""
    if address := get_current_settings().api.url:
        with prefect_ready():
            yield address
        return
    print("Starting a Prefect server on loopback ...", file=sys.stderr, flush=True)
    log = get_current_settings().home / "lifelong-server.log"
    with first_start_lock(), log.open("w") as output:
        port = _free_port(port)
        address = f"http://127.0.0.1:{port}/api"
        os.environ["PREFECT_API_URL"] = address
        command = [
            sys.executable,
            "-m",
            "prefect",
            "server",
            "start",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        # In its own session, so that it outlives Ctrl-C long enough to record that the schedule is paused.
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not _answers(address):
            if server.poll() is not None or time.monotonic() > deadline:
                raise LifelongError(f"The Prefect server did not start. Its log is {log}")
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
