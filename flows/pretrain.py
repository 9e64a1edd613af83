"""The flow behind `make prior`: workers simulate and describe series into Zarr, and a reducer trains the network."""

import io

import numpy as np
from lifelong_dask.flows._runtime import as_task
from prefect import flow

from lifelong_dask.core.computing import computing
from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.store.corpus import read_shards, write_shard
from lifelong_dask.io.store.files import write_whole
from lifelong_dask.train.pretraining.corpus import PASSES, SHARDS, pretrained, shard

__all__ = ["pretrain_flow"]


@flow(name="lifelong-pretrain", persist_result=False)
def pretrain_flow(
    out: str, seed: int = 0, shards: int = SHARDS, passes: float = PASSES, scheduler: str | None = None
) -> int:
    """Write the network's weights to `out`, and give the number of examples. The workers do not change the result."""
    with computing(), Cluster(ClusterOptions(scheduler=scheduler)) as cluster:
        check_visible(workers := cluster.dask(), root := cluster.scratch())
        sizes = as_task("simulate and describe", workers.map, _simulate, range(shards), seed, root)
        rows = read_shards(root, sizes)
    with computing():
        network = as_task("optimise", pretrained, rows, seed, passes)
    np.savez(packed := io.BytesIO(), *network.astype(np.float16).layers)
    write_whole(out, packed.getvalue())
    return len(rows)


def _simulate(number: int, seed: int, root: str) -> int:
    return write_shard(root, number, shard(seed, number))
