"""The folder for downloads, compiled kernels and scratch files."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def home_folder() -> Path:
    return Path(os.environ.get("LIFELONG_HOME") or user_cache_path("lifelong-dask")).expanduser()
