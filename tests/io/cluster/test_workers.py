import os
from pathlib import Path

from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.io.cluster.connection import Cluster


def test_a_sum_goes_on_when_the_only_worker_is_replaced():
    def dying_once(item, marker):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return item

    with Cluster(ClusterOptions(workers=1)) as cluster:
        assert cluster.dask().sum(dying_once, [1, 2, 3], Path("died").resolve()) == 6
    assert Path("died").exists()
