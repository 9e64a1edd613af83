"""The one way in which the command line and Python both call a command."""

from typing import Any

from lifelong_dask.app.commands.registry import Command
from lifelong_dask.app.report.progress import showing_progress
from lifelong_dask.core.computing import computing
from lifelong_dask.core.options import Options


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
