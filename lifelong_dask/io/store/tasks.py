"""A store of tasks: blocks, and numbered manifests that say which of them make up each version."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from lifelong_dask.core.errors import InputError, LifelongError
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.records.migrations import FORMAT_VERSION, STORE
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import Workers
from lifelong_dask.io.store.blocks import read_block
from lifelong_dask.io.store.documents import sealed, unsealed
from lifelong_dask.io.store.files import absolute, check_bucket, check_parent, create_exclusively, file_system, names_in
from lifelong_dask.io.store.manifest import BlockRef, Manifest, SourceFile

_Result = TypeVar("_Result")
_FOLDERS = {"blocks", "manifests", "statistics", "staging"}


@dataclass(frozen=True)
class Store:
    """One version of a store. It never changes; a commit makes the next."""

    root: str
    version: int
    manifest: Manifest
    # As it was written. An earlier format is migrated when it is read.
    format_version: int = FORMAT_VERSION

    @staticmethod
    def latest(location: str | Path) -> "Store | None":
        root = absolute(location)
        versions = _versions(root)
        if not versions:
            return None
        address = manifest_address(root, max(versions))
        fs, path = file_system(address)
        advice = " Removing it brings back the version before it."
        return Store(root, max(versions), *unsealed(fs.cat_file(path), "manifest", Manifest, STORE, address, advice))

    @staticmethod
    def open(location: str | Path) -> "Store":
        store = Store.latest(location)
        if store is None:
            raise InputError(
                f"{location} is not a store, or nothing was ever committed to it. `lifelong ingest` makes one."
            )
        return store

    @staticmethod
    def commit(root: str, after: "Store | None", manifest: Manifest) -> "Store":
        version = after.version + 1 if after else 1
        document = sealed({"format": "lifelong-dask tasks"}, "manifest", manifest)
        if after:
            # After a prune, the next version's name can be free though that version has been and gone.
            after.check_latest()
        try:
            create_exclusively(manifest_address(root, version), document)
        except FileExistsError:
            raise _overtaken(root) from None
        return Store(root, version, manifest)

    def check_latest(self) -> None:
        if max(_versions(self.root), default=0) > self.version:
            raise _overtaken(self.root) from None

    @property
    def schema(self) -> Schema:
        return self.manifest.table

    @property
    def blocks(self) -> tuple[BlockRef, ...]:
        return self.manifest.blocks

    @property
    def sources(self) -> tuple[SourceFile, ...]:
        return self.manifest.sources

    @property
    def priors(self) -> list[str]:
        return [prior for root, prior in self.manifest.priors if root == self.root]

    def tables(self) -> Iterator[Table]:
        return (read_block(block, self.root, self.schema) for block in self.blocks)

    def map(self, workers: Workers, function: Callable[..., _Result], *arguments: Any) -> list[_Result]:
        """`function(table, *arguments)` for each block, where the workers are."""
        return workers.map(_on_block, self.blocks, self.root, self.schema, function, *arguments)

    @cached_property
    def summary(self) -> Summary:
        return total(block.summary for block in self.blocks)

    @property
    def cells(self) -> int:
        return sum(block.rows for block in self.blocks) * len(self.schema.kinds)

    @property
    def fingerprint(self) -> str:
        """Of the content alone: not of the files' names, their order or the sharding."""
        return f"{sum(block.fingerprint for block in self.blocks) % 2**64:016x}"


def _on_block(block: BlockRef, root: str, schema: Schema, function: Callable[..., _Result], *arguments: Any) -> _Result:
    return function(read_block(block, root, schema), *arguments)


def _versions(root: str) -> list[int]:
    return [int(name[:-5]) for name in names_in(f"{root}/manifests") if re.fullmatch(r"\d{8}\.json", name)]


def _overtaken(root: str) -> LifelongError:
    return LifelongError(
        f"Another writer, or a prune, committed to {root} first. Its version is whole and nothing of this one was "
        "added. Run the command again, with --append for ingest."
    )


def manifest_address(root: str, version: int) -> str:
    return f"{root}/manifests/{version:08}.json"


def check_new_store(root: str) -> None:
    """The place must be free, or hold only what an interrupted writer left."""
    fs, path = file_system(root)
    if fs.isfile(path) or {name for name in names_in(root) if not name.startswith(".")} - _FOLDERS:
        raise InputError(f"{root} exists and is not a store. Choose another place.")
    if "://" in root:
        check_bucket(root)
    else:
        check_parent(Path(root))
