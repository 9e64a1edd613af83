"""Temporary files and folders that are named after their process, so that a killed one's can be cleared away."""

import contextlib
import os
import platform
import shutil
import uuid
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path


@cache
def _prefix() -> str:
    """Process ids mean something within one machine, and one container."""
    space = Path("/proc/self/ns/pid")
    machine = f"{platform.node()} {space.readlink() if space.is_symlink() else ''}"
    return f".lifelong-{zlib.crc32(machine.encode()):08x}"


def temporary_path(folder: Path, suffix: str = "") -> Path:
    _sweep(folder.absolute())
    return folder / f"{_prefix()}-{os.getpid()}-{uuid.uuid4().hex[:12]}{suffix}"


@cache
def _sweep(folder: Path) -> None:
    """Once for each folder, since one may hold many files."""
    for path in folder.glob(f"{_prefix()}-[0-9]*-*"):
        import psutil

        with contextlib.suppress(OSError, ValueError):
            if not psutil.pid_exists(int(path.name.split("-")[2])):
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


@contextlib.contextmanager
def temporary_folder(parent: Path) -> Iterator[str]:
    parent.mkdir(parents=True, exist_ok=True)
    (folder := temporary_path(parent)).mkdir(mode=0o700)
    try:
        yield str(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
