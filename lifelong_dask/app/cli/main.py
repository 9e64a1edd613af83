"""The `lifelong` command."""

import atexit
import gc
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from lifelong_dask.app.cli.arguments import build_parser
from lifelong_dask.app.commands.options import ScheduleOptions
from lifelong_dask.app.commands.registry import COMMANDS
from lifelong_dask.app.dispatch import call
from lifelong_dask.core.computing import limit_threads_from_the_start
from lifelong_dask.core.errors import CheckFailed, InputError, LifelongError
from lifelong_dask.core.phrases import printable


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _own_the_process()
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Our one message tells of a failure. Prefect still records its log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch(vars(build_parser().parse_args(arguments)))
    except LifelongError as error:
        _say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 3 if isinstance(error, CheckFailed) else 1
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would try to flush again when it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        _say("Interrupted. What was committed is whole, and the same command goes on from there.")
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _own_the_process() -> None:
    limit_threads_from_the_start()
    # Imports make many objects and little garbage, and at the end there is no need to look for any.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _dispatch(values: dict[str, Any]) -> None:
    name = values.pop("command")
    as_json, verbose = values.pop("json", False), values.pop("verbose", False)
    prefect = not values.pop("no_prefect", False)
    if name == "schedule":
        _schedule(values, as_json)
        return
    streaming = name == "online" and values.get("out") == "-"
    if streaming and as_json:
        raise InputError("--json and --out - cannot share standard output. Write the predictions to a file.")
    command = COMMANDS[name]
    result = call(command, command.settings.checked(**values), prefect)
    for note in result.get("notes", ()):
        _say(f"note: {note}")
    if as_json:
        _print_json(result)
    else:
        from lifelong_dask.app.report.terminal import show

        show(command.module.view(result), stderr=streaming, verbose=verbose)
    if hasattr(command.module, "failure") and (error := command.module.failure(result)):
        raise error


def _schedule(values: dict[str, Any], as_json: bool) -> None:
    when = ScheduleOptions.checked(**{key: values.pop(key, None) for key in ScheduleOptions.model_fields})
    command = COMMANDS[values.pop("flow")]
    settings = command.settings.checked(**values)
    command.check(settings)
    from lifelong_dask.flows._schedule import schedule

    schedule(command.name, settings, when, _print_json if as_json else lambda deployment: _say(deployment["message"]))


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _print_json(result: Any) -> None:
    """JSON has no NaN, so a value that does not exist is null."""
    finite = json.loads(json.dumps(result), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2), flush=True)
