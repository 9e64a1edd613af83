"""`lifelong ingest`: shard tables into a store."""

from lifelong_dask.app.commands._descriptions import StoreInfo, store_info, store_view
from lifelong_dask.app.commands.options import IngestOptions
from lifelong_dask.core.errors import InputError
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.ingestion.inputs import locate
from lifelong_dask.io.ingestion.sharding import shard
from lifelong_dask.io.store.files import absolute
from lifelong_dask.io.store.tasks import Store


def execute(settings: IngestOptions) -> StoreInfo:
    root = absolute(settings.out)
    earlier = Store.latest(root)
    if earlier and not settings.append:
        raise InputError(f"{settings.out} is a store already. Add to it with --append, or choose another place.")
    with Cluster(settings) as cluster:
        result = shard(locate(settings.source, settings, earlier), root, earlier, cluster, settings.block_rows)
    return {**store_info(result.store), "notes": result.notes}


view = store_view
