"""The examples that the shipped prior is trained on, as a Zarr group with an array for each shard."""

import numpy as np
import zarr

from lifelong_dask.core.numerics.arrays import Floats


def write_shard(root: str, number: int, rows: Floats) -> int:
    """Each shard is an array of its own, so workers need no lock. Gives its number of rows."""
    zarr.create_array(f"{root}/{number}", data=rows, chunks=rows.shape, compressors=None, overwrite=True)
    return len(rows)


def read_shards(root: str, sizes: list[int]) -> Floats:
    first = zarr.open_array(f"{root}/0", mode="r")
    rows = np.empty((sum(sizes), first.shape[1]), first.dtype)
    for number, part in enumerate(np.split(rows, np.cumsum(sizes)[:-1])):
        part[:] = zarr.open_array(f"{root}/{number}", mode="r")[:]
    return rows
