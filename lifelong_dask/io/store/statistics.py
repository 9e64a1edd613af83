"""Each block's sufficient statistics, cached in the store under the block's hash and its columns'."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence

from lifelong_dask.core.errors import DamagedStoreError
from lifelong_dask.core.numerics.arrays import starts_of
from lifelong_dask.data.encoding.portable import PortableStatistics, own_features
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.data.table import Table
from lifelong_dask.io.store.files import exists, file_system, write_whole
from lifelong_dask.io.store.groups import Variable, digest, read_group, write_group
from lifelong_dask.io.store.manifest import BlockRef

FORMAT_VERSION = 1
_ARRAYS = ("task_key", "labelled_size", "rank", "root")


def statistics_address(block: BlockRef, root: str, columns: Sequence[str]) -> str:
    layout = hashlib.sha256(json.dumps([FORMAT_VERSION, *columns]).encode()).hexdigest()
    return f"{root}/statistics/{block.sha256[:32]}-{layout[:12]}"


def is_cached(block: BlockRef, root: str, columns: Sequence[str]) -> bool:
    return exists(f"{statistics_address(block, root, columns)}.sha256")


def block_statistics(
    block: BlockRef, root: str, columns: Sequence[str], labelled: Callable[[], Table]
) -> PortableStatistics:
    """From the cache if it is whole, and otherwise from the rows, which fills the cache."""
    address, features = statistics_address(block, root, columns), own_features(block.summary, columns)
    fs, path = file_system(address)
    with contextlib.suppress(FileNotFoundError, DamagedStoreError):
        checksum = fs.cat_file(f"{path}.sha256").decode(errors="replace")
        keys, sizes, ranks, rows = read_group(f"{address}.zarr", _ARRAYS, checksum).values()
        return PortableStatistics(features, keys, sizes, Statistics(rows, starts_of(ranks)))
    portable = PortableStatistics.of(labelled(), features)
    arrays = (portable.keys, portable.sizes, portable.statistics.ranks, portable.statistics.rows)
    variables = {
        name: Variable(("task",) if a.ndim == 1 else ("direction", "term"), a)
        for name, a in zip(_ARRAYS, arrays, strict=True)
    }
    terms = [*(name for feature in features for name in feature.term_names), "(constant)"]
    # A store that is read-only or full still serves, without a cache. Two writers write the same bytes.
    with contextlib.suppress(OSError, ValueError):
        write_group(f"{address}.zarr", variables, {"format_version": FORMAT_VERSION, "terms": terms})
        write_whole(f"{address}.sha256", digest(arrays).encode())
    return portable
