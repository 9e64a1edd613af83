"""A whole store as one xarray data set."""

import numpy as np
import pandas as pd
import xarray as xr

from lifelong_dask.core.records.migrations import FORMAT_VERSION
from lifelong_dask.data.table import Column, Table
from lifelong_dask.io.store.tasks import Store


def as_dataset(location: str) -> xr.Dataset:
    store = Store.open(location)
    table = Table.concatenate(list(store.tables()))
    table = table.take(np.argsort(table.tasks))
    # A column that is named like a part of the layout gets an underscore.
    renamed = {name: f"{name}_" for name in ("row", "row_size", "task")}
    variables = {renamed.get(name, name): ("row", _decoded(column)) for name, column in table.columns.items()}
    sizes = ("task", table.sizes, {"sample_dimension": "row"})
    attributes = {"format_version": FORMAT_VERSION, "target": store.schema.target}
    return xr.Dataset({"row_size": sizes} | variables, {"task": table.tasks}, attributes)


def _decoded(column: Column) -> np.ndarray:
    return pd.to_datetime(column.values, unit="s").to_numpy() if column.kind == "date" else column.decoded()
