"""The tables in a folder, and the columns that their subfolders' names spell."""

import itertools
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.io.readers.paths import is_remote, path_of

# What Spark and Hadoop keep beside the data.
_BOOKKEEPING = (
    "_temporary",
    "_spark_metadata",
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_started_",
    "_committed_",
)
# Tables that keep deleted and replaced rows in their files, by the path that marks each.
_VERSIONED = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}
_PART_FILE = re.compile(r"(part|data_\d|\d+[._]|[0-9a-f]{32}).*\.(parquet|pq)$")

Partition = dict[str, str | None]


class _Found(type(Path())):  # type: ignore[misc]
    """A file that knows how many folders below the one that the user named it lies."""

    depth = 0

    def __reduce__(self) -> Any:
        return _found, (str(self), self.depth)


@cache
def _remote_type() -> type:
    """The same for object storage, whose library is imported only if it is needed."""
    from upath.extensions import ProxyUPath

    return type("_RemoteFound", (ProxyUPath,), {"depth": 0, "__reduce__": _Found.__reduce__})


def _found(location: str, depth: int) -> Path:
    found = _remote_type()(path_of(location)) if is_remote(location) else _Found(location)
    found.depth = depth
    return found


def anchored(path: Path) -> Path:
    """In a form that means the same to a worker."""
    return _found(str(path.absolute()), getattr(path, "depth", 0))


def folder_files(folder: Path, is_table: Callable[[Path], object]) -> tuple[list[Path], list[Path]]:
    """The tables in a folder and below, and the other files. Hidden files and Office's locks are neither."""
    _refuse_versioned(folder)
    tables: list[Path] = []
    others: list[Path] = []
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if not any(part.startswith((".", "~$", *_BOOKKEEPING)) for part in parts) and path.is_file():
            (tables if is_table(path) else others).append(_found(str(path), len(parts) - 1))
    return tables, others


def _refuse_versioned(folder: Path) -> None:
    whole = folder.resolve()
    # The folder may be a partition of such a table, or Iceberg's data folder.
    above = whole.parents[: len(enclosing_partitions(whole / "file")) + 1]
    for name, mark in _VERSIONED.items():
        if any(folder.rglob(mark)) or any(any(parent.glob(mark)) for parent in above):
            raise InputError(
                f"{folder} holds a {name} table, whose files also keep deleted and replaced rows. Export its current "
                "rows to plain Parquet, or in Python pass them as a data frame."
            )


def enclosing_partitions(path: Path) -> list[str]:
    """The names such as `store=7` of the folders right above a file, the outermost first."""
    return list(itertools.takewhile(lambda name: "=" in name[1:], (folder.name for folder in path.parents)))[::-1]


def partition_values(path: Path) -> Partition:
    """As pyarrow's datasets read them: from the folders below the one that was named.

    A Parquet file with a name such as `part-0` is a piece of a data set, wherever reading starts.
    """
    folders = [*path.parent.parts[::-1][: getattr(path, "depth", 0)][::-1]]
    folders = max(folders, enclosing_partitions(path) if _PART_FILE.match(path.name) else [], key=len)
    by_name = {unquote(folder.partition("=")[0]): folder for folder in folders if "=" in folder[1:]}
    if not by_name:
        return {}
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(by_name, pa.string())))
    found = dataset.get_partition_keys(hive.parse("/".join([*by_name.values(), "file"])))
    return {name: found.get(name) for name in by_name}
