"""Writing so that a reader sees all of a file or none of it, on a disk or on any fsspec file system."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from lifelong_dask.core.errors import InputError, LifelongError
from lifelong_dask.io.store.leftovers import temporary_path


def absolute(location: str | Path) -> str:
    """A form that means the same to a worker in another folder."""
    text = str(location)
    if "://" in text and not text.startswith("file://"):
        return text.rstrip("/")
    return str(Path(text.removeprefix("file://")).expanduser().resolve())


def file_system(location: str) -> tuple[Any, str]:
    if "://" not in location:
        return LocalFileSystem(), location
    try:
        # Listings must be fresh, because other processes commit.
        return fsspec.core.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None


@contextmanager
def reaching(location: str | Path) -> Iterator[None]:
    """Each remote file system has errors of its own types, such as for a lost connection or missing credentials."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LifelongError | MemoryError) or "://" not in str(location):
            raise
        raise InputError(f"Cannot reach {location}: {error}") from None


def content_of(location: str | Path, end: int | None = None) -> bytes | None:
    """None if there is no such file."""
    fs, path = file_system(absolute(location))
    with reaching(location), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if (info := fs.info(path))["type"] == "file":
            return fs.cat_file(path, end=end) if info["size"] else b""
    return None


def exists(location: str) -> bool:
    fs, path = file_system(location)
    return bool(fs.exists(path))


def replacing(location: str | Path) -> AbstractContextManager[Path]:
    """Yields a draft on the disk, which takes that place only if all goes well."""
    return (
        _uploading(str(location))
        if "://" in absolute(location)
        else _drafting(Path(str(location).removeprefix("file://")), os.replace)
    )


@contextmanager
def _uploading(location: str) -> Iterator[Path]:
    fs, path = file_system(location)
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, Path(path).name))
        with reaching(location):
            fs.put_file(str(draft), path)


def writing(location: str) -> Any:
    """An open file, in a folder that is made if need be. Object storage has no folders, and gets no new bucket."""
    fs, path = file_system(location)
    if isinstance(fs, LocalFileSystem):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    return fs.open(path, "wb")


def mark(folder: str) -> None:
    """So that the folder exists, also in object storage."""
    with reaching(folder), writing(f"{folder}/_writer"):
        pass


@contextmanager
def temporary_prefix(parent: str) -> Iterator[str]:
    check_bucket(parent)
    mark(folder := f"{parent}/.lifelong-scratch-{uuid.uuid4().hex[:12]}")
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            remove(folder)


def check_bucket(location: str) -> None:
    """Some servers would make a mistyped one."""
    fs, path = file_system(location)
    with reaching(location):
        if not fs.exists(bucket := path.partition("/")[0]):
            raise InputError(f"Cannot write {location}: there is no bucket {bucket!r}, or it is not yours to see.")


@contextmanager
def _drafting(path: Path, commit: Callable[[Path, Path], None]) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_path(path.parent, path.suffix)
    try:
        yield draft
        _flush(draft)
        commit(draft, path)
        _flush_names(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _flush_names(folder: Path) -> None:
    # Windows, and some network file systems, cannot flush a folder.
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def flush_folder(location: str) -> None:
    """So that no manifest can outlive, in a power cut, the blocks that it names. Object stores need none of this."""
    if "://" in location:
        return
    folder = Path(location)
    for path in (*folder.rglob("*"), folder, folder.parent):
        (_flush_names if path.is_dir() else _flush)(path)


def write_whole(location: str | Path, data: bytes) -> None:
    fs, path = file_system(absolute(location))
    if not isinstance(fs, LocalFileSystem):
        with reaching(location):
            fs.pipe_file(path, data)
        return
    with replacing(Path(path)) as draft:
        draft.write_bytes(data)


def version_of(location: str) -> str | None:
    """The tag of an object in object storage. None if there is no such object, or it is a file on a disk."""
    fs, path = file_system(absolute(location))
    with reaching(location), contextlib.suppress(FileNotFoundError):
        return None if isinstance(fs, LocalFileSystem) else fs.info(path).get("ETag")
    return None


def replace_if_unchanged(location: str, data: bytes, version: str | None) -> bool:
    """A conditional write: whether the object still had that tag, or with None was still absent."""
    fs, path = file_system(absolute(location))
    try:
        # One request, since the parts of a longer upload take no condition.
        fs.pipe_file(
            path, data, **({"IfMatch": version, "chunksize": len(data) + 1} if version else {"mode": "create"})
        )
    except OSError:
        # Servers word a failed precondition in different ways.
        if version_of(location) == version:
            raise
        return False
    return True


def create_exclusively(location: str, data: bytes) -> None:
    """Raises FileExistsError if another writer was first."""
    fs, path = file_system(location)
    if not isinstance(fs, LocalFileSystem):
        try:
            fs.pipe_file(path, data, mode="create")
        except OSError as error:
            # Servers word a failed precondition in different ways.
            raise FileExistsError(location) if fs.exists(path) else error from None
        return
    with _drafting(Path(path), os.link) as draft:
        draft.write_bytes(data)


def names_in(location: str) -> list[str]:
    fs, path = file_system(location)
    try:
        return sorted(
            name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, detail=False) if name.rstrip("/") != path
        )
    except (FileNotFoundError, NotADirectoryError):
        return []
    except Exception as error:  # Each remote file system has its own types, such as for missing credentials.
        raise InputError(f"Cannot list {location}: {error}") from None


def remove(location: str) -> None:
    fs, path = file_system(location)
    if fs.exists(path):
        fs.rm(path, recursive=True)


def check_output(location: str | Path, *inputs: str | Path | None) -> None:
    """Refuse before the work starts, where writing would fail or destroy an input."""
    target = absolute(location)
    if any(source is not None and absolute(source) == target for source in inputs):
        raise InputError(f"{location} is an input of this command, so it cannot be its output.")
    if "://" in target:
        check_bucket(target)
        return
    if Path(target).is_dir():
        raise InputError(f"{location} is a folder; the output must be a file.")
    check_parent(Path(target))


def check_parent(path: Path) -> None:
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder.")
