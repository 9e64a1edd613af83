"""The flow behind `lifelong run`."""

from typing import Any

from lifelong_dask.flows._runtime import record
from prefect import flow

__all__ = ["run_flow"]


@flow(name="lifelong-run", persist_result=False)
def run_flow(settings: dict[str, Any], follow_data: bool = False) -> dict[str, Any]:
    """Measure whether transfer helps: fetch, shard, statistics, repeats, report.

    With `follow_data`, data that has changed since the run in `out` gets a subfolder there, not an error.
    """
    return record("run", settings, follow_data=follow_data)
