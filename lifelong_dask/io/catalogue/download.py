"""Fetching the catalogue's files, with checksums, a cache, retries and a mirror."""

import logging
import os
import shutil
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlparse
from urllib.request import url2pathname

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.home import home_folder
from lifelong_dask.core.progress import step

_RETRIES = 2
_TIMEOUT_SECONDS = 30


@cache
def checksums() -> dict[str, str]:
    """By `<data set>/<file name>`."""
    lines = files(__package__).joinpath("files.sha256").read_text().splitlines()
    return {name: checksum for checksum, name in map(str.split, lines)}


def fetch(name: str, address: str) -> Path:
    import pooch

    mirror = os.environ.get("LIFELONG_DATA_MIRROR", "").rstrip("/")
    remote = urlparse(mirror or address).scheme in ("http", "https")
    if mirror:
        folder = url2pathname(urlparse(mirror).path) if mirror.startswith("file:") else mirror
        address = f"{mirror}/{quote(name)}" if remote else str(Path(folder).expanduser() / name)
    pooch.get_logger().setLevel(logging.ERROR)
    retries = _RETRIES if remote else 0
    source = pooch.Pooch(
        home_folder() / "downloads", "", {name: checksums()[name]}, {name: address}, retry_if_failed=retries
    )
    try:
        # Pooch fails if another process makes the folder at the same moment.
        (source.abspath / name).parent.mkdir(parents=True, exist_ok=True)
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS) if remote else _copy
        with step(f"fetching {name}"):
            return Path(source.fetch(name, downloader=downloader))
    except (OSError, ValueError) as error:
        cause = (
            "it is corrupt: its SHA-256 checksum does not match" if "hash of downloaded" in str(error) else str(error)
        )
        raise InputError(
            f"Could not fetch {name} from {address}: {cause}. To use a mirror, set LIFELONG_DATA_MIRROR to "
            f"a folder or URL that holds {name}."
        ) from None


def _copy(address: str, destination: str, *_: Any) -> None:
    shutil.copyfile(address, destination)
