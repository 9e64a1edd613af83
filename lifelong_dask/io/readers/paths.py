"""Users' files, on a disk or in object storage."""

import io
import threading
import zlib
from pathlib import Path
from typing import IO, Any, cast

from cachetools import LRUCache, cached

from lifelong_dask.core.errors import InputError

# Readers open a file several times, so an object of up to this size is fetched once.
_MOST_KEPT_BYTES = 2**24
_BLOCK_BYTES = 2**22


def path_of(location: str | Path) -> Path:
    if "://" not in (text := str(location).removeprefix("file://")):
        return Path(text)
    if text.startswith(("http://", "https://")):
        raise InputError(f"{text} is a table on the web. Download it first, or put it in object storage.")
    from upath import UPath

    try:
        # Listings must be fresh, since files arrive. A UPath has all of a Path that readers use.
        return cast(Path, UPath(text.rstrip("/"), use_listings_cache=False))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {text}: {error}") from None


def is_remote(path: Path | str) -> bool:
    return "://" in str(path)


def stamp(path: Path) -> tuple[int, ...]:
    """Its size, when it was written, and a number that changes with it."""
    status: Any = path.stat()
    if is_remote(path):
        return status.st_size, int(status.st_mtime * 1e9), zlib.crc32(str(status.as_info().get("ETag")).encode())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version_of(path: Path) -> tuple[Path, tuple[int, ...]]:
    """A key for what is remembered of a file."""
    return path.resolve(), stamp(path)


def opened(path: Path) -> IO[bytes]:
    if not is_remote(path):
        return path.open("rb")
    if (now := stamp(path))[0] <= _MOST_KEPT_BYTES:
        return io.BytesIO(_fetched(path, now))
    return cast(Any, path).open("rb", block_size=_BLOCK_BYTES)


def opened_in_part(path: Path) -> IO[bytes]:
    """For a look at its start or its end. Of an object, only what is read is fetched."""
    return cast(Any, path).open("rb", cache_type="none") if is_remote(path) else path.open("rb")


@cached(LRUCache(4 * _MOST_KEPT_BYTES, len), lock=threading.Lock())
def _fetched(path: Path, now: tuple[int, ...]) -> bytes:
    return path.read_bytes()
