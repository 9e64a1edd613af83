"""Starting a command's flow."""

from typing import Any

from lifelong_dask.flows._runtime import as_parameter, reach_prefect
from lifelong_dask.flows.reproduce import reproduce_flow
from lifelong_dask.flows.run import run_flow
from lifelong_dask.flows.update import update_flow

from lifelong_dask.core.errors import CheckFailed
from lifelong_dask.core.options import Options

FLOWS: dict[str, Any] = {"run": run_flow, "reproduce": reproduce_flow, "update": update_flow}


def launch(name: str, settings: Options) -> dict[str, Any]:
    reach_prefect()
    try:
        return dict(FLOWS[name](as_parameter(settings.model_dump(mode="json", exclude_unset=True))))
    except CheckFailed as error:
        return dict(error.result)
