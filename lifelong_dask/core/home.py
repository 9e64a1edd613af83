"""The folder for downloads, compiled kernels and scratch files."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def remote_home() -> str | None:
    """A home in object storage takes the scratch files. The rest then goes to the usual place."""
    return given.rstrip("/") if "://" in (given := os.environ.get("LIFELONG_HOME", "")) else None


def home_folder() -> Path:
    """Absolute, so that it means the same to a worker."""
    given = None if remote_home() else os.environ.get("LIFELONG_HOME")
    return Path(given or user_cache_path("lifelong-dask")).expanduser().absolute()
