"""A temporary folder that a cluster's workers can see."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from lifelong_dask.io.catalogue.download import cache_folder
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store.leftovers import temporary_folder


def scratch_folder(cluster: Cluster) -> AbstractContextManager[str]:
    """For other machines' workers it lies in the cache, which is likelier to be shared than /tmp."""
    return temporary_folder(cache_folder() / "scratch" if cluster.attached else Path(tempfile.gettempdir()))
