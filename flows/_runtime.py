"""What all flows share: stages as Prefect tasks, the result as an artifact, and a server to talk to."""

import datetime as dt
import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import httpx
from filelock import FileLock
from prefect import get_client, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment
from prefect.settings import get_current_settings

from lifelong_dask.app.commands.registry import COMMANDS
from lifelong_dask.app.report.terminal import markdown
from lifelong_dask.core.computing import computing
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import printable
from lifelong_dask.io.store.files import write_whole

_Result = TypeVar("_Result")
_LISTED = "source_list"
_MOST_PARAMETER_BYTES = 50_000


def as_task(name: str, stage: Callable[..., _Result], *arguments: Any) -> _Result:
    """One Prefect task a stage, with plain Dask inside: a Prefect task costs about half a second."""
    results: list[_Result] = []

    # Arguments and results stay outside, where Prefect does not search, hash or copy them.
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run_stage() -> None:
        results.append(stage(*arguments))

    run_stage()
    return results[0]


def record(name: str, settings: dict[str, Any], **options: Any) -> dict[str, Any]:
    """Run a command with its stages as Prefect tasks, and keep its view as an artifact."""
    command = COMMANDS[name]
    settings = dict(settings)
    if listed := settings.pop(_LISTED, None):
        settings["source"] = json.loads(Path(listed).read_text())
    with computing():
        result = command.module.execute(command.settings.checked(**settings), as_task, **options)
    shown = markdown([*command.module.view(result), *result["notes"]])
    create_markdown_artifact(shown, key=f"lifelong-{name}", description=command.summary)
    if deployment.get_id():
        # A scheduled run has no other voice in the schedule's log.
        said = printable(result.get("reason") or result.get("answer", ""))
        published = "Published. " if result.get("published") else ""
        print(f"{dt.datetime.now():%Y-%m-%d %H:%M:%S} {published}{said}", file=sys.stderr, flush=True)
    if hasattr(command.module, "failure") and (error := command.module.failure(result)):
        # So that the run shows as failed, with its reason.
        error.result = result
        raise error
    return result


def as_parameter(settings: dict[str, Any]) -> dict[str, Any]:
    """Prefect limits the size of parameters, so a long list of files goes by way of a file."""
    text = json.dumps(settings.get("source", []))
    if len(text) < _MOST_PARAMETER_BYTES:
        return settings
    path = get_current_settings().home / "lifelong-sources" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    write_whole(path, text.encode())
    return {name: value for name, value in settings.items() if name != "source"} | {_LISTED: str(path)}


def first_start_lock() -> FileLock:
    """Two servers that start at once on one Prefect home race to migrate its database."""
    return FileLock(get_current_settings().home / "lifelong-start.lock")


def reach_prefect() -> None:
    """Check the server that the user names, or start the embedded one."""
    if address := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise InputError(
                    f"Cannot reach the Prefect server at {address} ({error}). Check PREFECT_API_URL, or use "
                    "--no-prefect."
                )
            _check_password(client, address)
    else:
        print("Starting Prefect's embedded server (--no-prefect skips this) ...", file=sys.stderr, flush=True)
        with first_start_lock(), get_client(sync_client=True) as client:
            client.api_healthcheck()


def _check_password(client: Any, address: str) -> None:
    """The health check needs none."""
    try:
        client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        if error.response.status_code not in (401, 403):
            raise
        raise InputError(
            f"The Prefect server at {address} wants a password. Set PREFECT_API_AUTH_STRING to its user:password."
        ) from None
