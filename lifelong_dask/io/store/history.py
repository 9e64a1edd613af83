"""Publishing a prior, and the versions that were published before, which stay in `<prior>.history`."""

import contextlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock

from lifelong_dask.core.errors import LifelongError
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import (
    absolute,
    content_of,
    create_exclusively,
    names_in,
    remove,
    replace_if_unchanged,
    version_of,
    write_whole,
)
from lifelong_dask.predict.arrivals import without_forgotten


class History:
    def __init__(self, prior: str) -> None:
        self.prior = absolute(prior)
        self._tag: str | None = None

    def address(self, version: int) -> str:
        return f"{self.prior}.history/{version:06}.json"

    def versions(self) -> list[int]:
        names = (name.removesuffix(".json") for name in names_in(f"{self.prior}.history"))
        return [int(name) for name in names if name.isdigit()]

    def published(self) -> int | None:
        """The version that is in place. One that the history lacks, after a kill or from elsewhere, is entered now."""
        if not (current := content_of(self.prior)):
            return None
        same = (version for version in reversed(self.versions()) if content_of(self.address(version)) == current)
        return next(same, None) or self._enter(current)

    def publish(self, data: bytes) -> str:
        """In one step, and before the entry: a kill in between leaves no entry for a prior that never served."""
        self.published()
        self._replace(data)
        return self.address(self._enter(data))

    def restore(self, version: int) -> None:
        priors.load(self.address(version))
        self._replace(content_of(self.address(version)) or b"")

    def _replace(self, data: bytes) -> None:
        if not self.prior.startswith("s3"):
            write_whole(self.prior, data)
        elif replace_if_unchanged(self.prior, data, self._tag):
            self._tag = version_of(self.prior)
        else:
            raise LifelongError(
                f"Another command published {self.prior} meanwhile, and its prior stays. Run this one again."
            )

    def forget(self, keys: Collection[int], names: Collection[str] = ()) -> None:
        """Take the tasks with these hashes out of every version. One that still names a task, as a category, goes."""
        quoted = [json.dumps(name, ensure_ascii=escaped).encode() for name in names for escaped in (True, False)]
        for address in (self.prior, *map(self.address, self.versions())):
            if not (data := content_of(address)):
                continue
            model = priors.load(address)
            clean = without_forgotten(model, keys)
            data = data if clean is model else priors.to_bytes(clean, priors.keeps_tasks(address))
            if address != self.prior and any(
                text in data for text in quoted if not text[1:-1].isdigit() and len(text) > 3
            ):
                remove(address)
            elif clean is not model:
                (self._replace if address == self.prior else partial(write_whole, address))(data)

    def prune(self, keep: int) -> list[str]:
        """All but the latest versions and the published one."""
        published = self.published()
        stale = [self.address(version) for version in self.versions()[:-keep] if version != published]
        for address in stale:
            remove(address)
        return stale

    @property
    def _status(self) -> str:
        return f"{self.prior}.history/held-back.txt"

    def held_back(self) -> str | None:
        """What the last update has left out of the published prior, in a sentence."""
        return (content_of(self._status) or b"").decode() or None

    def note_held_back(self, sentence: str | None) -> None:
        if not sentence:
            remove(self._status)
        elif sentence != self.held_back():
            write_whole(self._status, sentence.encode())

    def _enter(self, data: bytes) -> int:
        version = max(self.versions(), default=0) + 1
        create_exclusively(self.address(version), data)
        return version

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Otherwise a slow update could publish its prior over a later one's. On S3, writes are conditional."""
        path, self._tag = Path(self.prior), version_of(self.prior)
        with contextlib.nullcontext() if "://" in self.prior else FileLock(path.with_name(f".{path.name}.lock")):
            yield
