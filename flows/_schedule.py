"""Serving a flow on a schedule, on a Prefect server that is started here if there is none."""

import asyncio
import contextlib
import datetime as dt
import hashlib
import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import httpx
import psutil
from filelock import FileLock, Timeout
from lifelong_dask.flows._launch import FLOWS
from lifelong_dask.flows._runtime import as_parameter
from lifelong_dask.flows._server import serving_at
from lifelong_dask.flows._tether import end
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate, GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from lifelong_dask.app.commands.options import ScheduleOptions
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import Options
from lifelong_dask.io.catalogue.entries import CATALOGUE
from lifelong_dask.io.store.files import absolute

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# For the runner to pause the schedule and cancel its run. If the server is gone too, it would try for minutes.
_GRACE_SECONDS = 15
# A deployment's version names the copy that answers for it, or is this once that copy has left.
_VACANT = "vacant"


def schedule(name: str, options: Options, when: ScheduleOptions, announce: Callable[[dict[str, Any]], None]) -> None:
    """Runs until it is interrupted."""
    timetable, settings = _timetable(when), _anchored(options)
    # What a schedule reads and writes names it, so that a restart finds its deployment and no other does.
    target = json.dumps([settings.get(key) for key in ("store", "prior", "inbox", "out")])
    # A shell starts background jobs with Ctrl-C ignored, and `kill -INT` should still end this one.
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    title = f"{name}-{hashlib.sha256(target.encode()).hexdigest()[:8]}"
    with (
        _served_once(title, settings.get("prior") or settings["out"]),
        contextlib.suppress(KeyboardInterrupt),
        _no_process_left(),
        serving_at(when.port) as address,
    ):
        deployment = FLOWS[name].to_deployment(
            name=title,
            version=(copy := uuid4().hex),
            schedules=[timetable],
            parameters={"settings": as_parameter(settings)} | ({"follow_data": True} if name == "run" else {}),
            # A run that falls due while another is going is dropped, so none overlap and none pile up.
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy="CANCEL_NEW"),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner = Runner(
            query_seconds=min(10.0, when.every or 10.0), prefetch_seconds=0, pause_on_shutdown=False, webserver=False
        )
        identity = runner.add_deployment(deployment)
        _clear_leftovers(identity)
        page = f"{address.removesuffix('/api')}/deployments/deployment/{identity}"
        message = f"Serving {deployment.name} until Ctrl-C. Its runs are at {page}"
        announce({"deployment": deployment.name, "id": str(identity), "api_url": address, "message": message})
        asyncio.run(_serve(runner, identity, copy))


def _served_once(title: str, output: str) -> contextlib.AbstractContextManager[object]:
    """A second copy would share the first one's deployment, mark its run as crashed, and pause it on leaving."""
    folder = get_current_settings().home if "://" in output else Path(output).parent
    try:
        return FileLock(folder / f".lifelong-schedule-{title}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"This schedule is running already, as {title}. Stop it before you start it anew.") from None


async def _hand_over(identity: UUID, holder: str, successor: str) -> None:
    """A copy on another machine cannot be refused, since a killed one looks the same. So the last to leave pauses."""
    # A server that is away is the runner's to report.
    with contextlib.suppress(httpx.HTTPError):
        async with get_client() as client:
            if (await client.read_deployment(identity)).version == holder:
                change = DeploymentUpdate(version=successor, paused=successor == _VACANT)
                await client.update_deployment(identity, change)


async def _run(runner: Runner, identity: UUID, copy: str) -> None:
    async def stand_in() -> None:
        while True:
            await asyncio.sleep(runner.query_seconds)
            await _hand_over(identity, _VACANT, copy)

    standing_in = asyncio.create_task(stand_in())
    try:
        await runner.start()
    finally:
        standing_in.cancel()
        await _hand_over(identity, copy, _VACANT)


async def _serve(runner: Runner, identity: UUID, copy: str) -> None:
    serving = asyncio.create_task(_run(runner, identity, copy))
    # The runner sets a handler of its own as it starts.
    while not (runner.started or serving.done()):
        await asyncio.sleep(0.05)
    loop = asyncio.get_running_loop()
    deadline = threading.Timer(_GRACE_SECONDS, _give_up)
    deadline.daemon = True

    def stop(*_: Any) -> None:
        if not deadline.is_alive():
            deadline.start()
            loop.call_soon_threadsafe(serving.cancel)

    for number in _ENDING_SIGNALS:
        signal.signal(number, stop)
    try:
        await serving
    except (asyncio.CancelledError, Exception):
        # On the way out, a server that has gone already is no fault.
        if not deadline.is_alive():
            raise


def _give_up() -> None:
    end(psutil.Process().children(recursive=True), patience=2)
    os._exit(0)


def _clear_leftovers(identity: UUID) -> None:
    """A run that was killed with its machine still counts as running, and holds the deployment's only slot."""
    with get_client(sync_client=True) as client:
        stale = client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [identity]}),
            flow_run_filter=FlowRunFilter(state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}),
        )
        for run in stale:
            client.set_flow_run_state(run.id, Crashed(message="Its schedule was started anew."), force=True)
        if limit := client.read_deployment(identity).global_concurrency_limit:
            client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))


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
        end(psutil.Process().children(recursive=True))
