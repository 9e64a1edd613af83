"""The folder for downloads, compiled kernels and scratch files."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from lifelong_dask.core.errors import InputError


def home_folder() -> Path:
    """Absolute, so that it means the same to a worker."""
    if "://" in (given := os.environ.get("LIFELONG_HOME", "")):
        raise InputError(f"LIFELONG_HOME must be a folder on a disk, and not {given}.")
    return Path(given or user_cache_path("lifelong-dask")).expanduser().absolute()
