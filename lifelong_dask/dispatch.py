"""The one way in which the command line and Python both call a command. Private."""

from typing import Any

from lifelong_dask.commands.registry import Command
from lifelong_dask.computing import computing
from lifelong_dask.options import Options
from lifelong_dask.report.progress import showing_progress

__all__: list[str] = []


def call(command: Command, settings: Options, prefect: bool) -> dict[str, Any]:
    if command.flow and prefect:
        # What is plainly wrong is refused before Prefect takes its time to start.
        command.check(settings)
        if hasattr(command.module, "check_input"):
            command.module.check_input(settings)
        from lifelong_dask.flows._launch import launch

        with showing_progress():
            return launch(command.name, settings)
    with computing(), showing_progress():
        return dict(command.module.execute(settings))
