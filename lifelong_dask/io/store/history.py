"""Publishing a prior, and the versions that were published before, which stay in `<prior>.history`."""

import contextlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import absolute, content_of, create_exclusively, names_in, write_whole


class History:
    def __init__(self, prior: str) -> None:
        self.prior = absolute(prior)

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
        write_whole(self.prior, data)
        return self.address(self._enter(data))

    def restore(self, version: int) -> None:
        priors.load(self.address(version))
        write_whole(self.prior, content_of(self.address(version)) or b"")

    def _enter(self, data: bytes) -> int:
        version = max(self.versions(), default=0) + 1
        create_exclusively(self.address(version), data)
        return version

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Otherwise a slow update could publish its prior over a later one's."""
        path = Path(self.prior)
        with contextlib.nullcontext() if "://" in self.prior else FileLock(path.with_name(f".{path.name}.lock")):
            yield
