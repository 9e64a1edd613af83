"""Which files of an inbox are new, finished and fit to go into the store."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.schema import Schema
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.ingestion.inputs import file_options
from lifelong_dask.io.ingestion.pieces import Parsed
from lifelong_dask.io.ingestion.screening import screen
from lifelong_dask.io.readers.formats import folder_tables
from lifelong_dask.io.readers.paths import is_remote, stamp
from lifelong_dask.io.store.files import absolute
from lifelong_dask.io.store.ledger import known_files
from lifelong_dask.io.store.tasks import Store

_OTHERS_SETTLE = 30


@dataclass
class Arrivals:
    ready: list[Path] = field(default_factory=list)
    waiting: list[Path] = field(default_factory=list)
    rejected: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    schema: Schema | None = None
    parsed: dict[str, Parsed] = field(default_factory=dict)
    stamps: dict[str, tuple[int, ...]] = field(default_factory=dict)


def scan(
    inbox: Path,
    settings: ColumnOptions,
    store: Store | None,
    prior: str,
    settle: float,
    cluster: Cluster,
    staging: Callable[[], str],
) -> Arrivals:
    """`staging` makes a folder in which the rows of large files can wait."""
    arrivals = Arrivals()
    tables, others = folder_tables(inbox)
    published = absolute(prior)
    if others := [path for path in others if not str(path.resolve()).startswith(published)]:
        arrivals.notes.append(f"Passed over {plural(len(others), 'file')} of no table format: {listing(others, 3)}.")
    known = {
        source.path: source.stamp
        for source in known_files(store, str(inbox.resolve()))
        if not (source.superseded or source.reread)
    }
    stamps = {path: _stamp(path) for path in tables}
    changed = {path: now for path, now in stamps.items() if now and known.get(str(path.resolve())) != now}
    # An object appears whole or not at all.
    arrivals.waiting = [] if is_remote(inbox) else _unsettled(changed, settle)
    # In the order of arrival. Only files of the same instant go by their names, in which 9 comes before 10.
    settled = [path for path in changed if path not in arrivals.waiting]
    settled.sort(key=lambda path: (changed[path][1], re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))))
    if settled:
        options = file_options(settings, settled, True, store)
        arrivals.schema, arrivals.rejected, arrivals.parsed = screen(
            settled, options, store, inbox.resolve().name, cluster, staging
        )
        arrivals.ready = [path for path in settled if path not in arrivals.rejected]
        arrivals.stamps = {str(path): changed[path] for path in arrivals.ready}
    arrivals.notes += [f"{path} is still being written, and waits for the next update." for path in arrivals.waiting]
    arrivals.notes += [f"Skipped {path}: {cause}" for path, cause in arrivals.rejected.items()]
    return arrivals


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        return stamp(path)
    except FileNotFoundError:
        return None


def _unsettled(stamps: dict[Path, tuple[int, ...]], settle: float) -> list[Path]:
    """Files that change within the settling time, or that a process on this machine has open for writing."""
    if not stamps:
        return []
    age = time.time() - max(modified for _, modified, _ in stamps.values()) / 1e9
    time.sleep(min(settle, max(0.0, settle - age)))
    writing = {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }
    return [
        path
        for path, before in stamps.items()
        if _stamp(path) != before or str(path.resolve()) in writing or _may_be_open_unseen(path, settle)
    ]


def _may_be_open_unseen(path: Path, settle: float) -> bool:
    """Only root sees what other users' processes have open, so their files must lie still for much longer."""
    status = path.stat()
    user = os.geteuid() if hasattr(os, "geteuid") else 0
    return user not in (0, status.st_uid) and time.time() - status.st_mtime < _OTHERS_SETTLE * settle
