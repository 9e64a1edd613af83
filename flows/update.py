"""The flow behind `lifelong update`."""

from typing import Any

from lifelong_dask.flows._runtime import record
from prefect import flow

__all__ = ["update_flow"]


@flow(name="lifelong-update", persist_result=False)
def update_flow(settings: dict[str, Any]) -> dict[str, Any]:
    """Take in an inbox's new files, refit, and publish the prior."""
    return record("update", settings)
