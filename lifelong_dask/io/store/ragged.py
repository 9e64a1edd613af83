"""A whole store as one xarray data set."""

import numpy as np
import pandas as pd
import xarray as xr

from lifelong_dask.core.records.migrations import FORMAT_VERSION
from lifelong_dask.data.table import Column, Table
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.tasks import Store


def as_dataset(location: str) -> xr.Dataset:
    store = Store.open(location)
    table = Table.concatenate([read_block(block, store.root, store.schema) for block in store.blocks])
    table = table.take(np.argsort(table.tasks))
    # A column that is named like a part of the layout gets an underscore.
    variables = {
        name + "_" * (name in ("row", "row_size", "task")): ("row", _decoded(c)) for name, c in table.columns.items()
    }
    sizes = ("task", table.sizes, {"sample_dimension": "row"})
    attributes = {"format_version": FORMAT_VERSION, "target": store.schema.target}
    return xr.Dataset({"row_size": sizes} | variables, {"task": table.tasks}, attributes)


def _decoded(column: Column) -> np.ndarray:
    return pd.to_datetime(column.values, unit="s").to_numpy() if column.kind == "date" else column.decoded()
