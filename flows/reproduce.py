"""The flow behind `lifelong reproduce`."""

from typing import Any

from lifelong_dask.flows._runtime import record
from prefect import flow

__all__ = ["reproduce_flow"]


@flow(name="lifelong-reproduce", persist_result=False)
def reproduce_flow(settings: dict[str, Any]) -> dict[str, Any]:
    """Redraw the paper's Figure 1 from all three of its data sets."""
    return record("reproduce", settings)
