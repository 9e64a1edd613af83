"""A saved prior: one JSON file, with no training rows and nothing that executes."""

import base64
import hashlib
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask._version import __version__
from lifelong_dask.core.errors import DamagedStoreError, InputError
from lifelong_dask.core.records.migrations import PRIOR, migrate_task_arrays
from lifelong_dask.core.records.prior import ModelRecord
from lifelong_dask.data.panel.lives import Lives
from lifelong_dask.io.store.documents import sealed, unsealed, validating
from lifelong_dask.io.store.files import absolute, check_output, content_of, file_system, write_whole
from lifelong_dask.models.states import from_named_arrays, named_arrays
from lifelong_dask.predict import covariates
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model

FORMAT = "lifelong-dask prior"
# Within a JSON string a line break is escaped, so users' text cannot hold this.
_TASKS_KEY = b',\n"task_states": "'


def to_bytes(model: Model, keep_tasks: bool = False) -> bytes:
    header = {"format": FORMAT, "written_by": __version__}
    if not keep_tasks:
        return sealed(header, "model", model.to_record()) + b"\n"
    ids = json.dumps(model.known.ids.tolist()).encode()
    arrays: dict[str, Any] = named_arrays(model.known.states) | covariates.as_arrays(model.known.profiles)
    arrays["ids"] = np.frombuffer(ids, dtype=np.uint8)
    arrays |= named_arrays(model.known.lives, "lives") if model.known.lives else {}
    arrays |= {"seen": model.seen} if len(model.seen) else {}
    arrays |= {} if model.known.recent is None else {"recent": model.known.recent}
    np.savez(packed := io.BytesIO(), allow_pickle=False, **arrays)
    text = base64.b64encode(packed.getvalue())
    document = sealed(header, "model", model.to_record(hashlib.sha256(text).hexdigest()))
    # Still one JSON object in one file, which is replaced in one step.
    return document[:-1] + _TASKS_KEY + text + b'"}\n'


def _from_bytes(data: bytes, title: str, with_tasks: bool) -> Model:
    head, key, rest = data.partition(_TASKS_KEY)
    record, version = unsealed(head + b"}" if key else data, "model", ModelRecord, PRIOR, title)
    with validating(title):
        model = Model.from_record(record)
    if not (record.tasks_sha256 and with_tasks):
        return model
    text = rest.partition(b'"')[0] if key else json.loads(data).get("task_states", "").encode()
    if hashlib.sha256(text).hexdigest() != record.tasks_sha256:
        raise DamagedStoreError(f"{title} is damaged: its tasks' states do not match their checksum.")
    with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as packed:
        migrate_task_arrays(arrays := dict(packed), version)
    ids = pd.Index(json.loads(arrays["ids"].tobytes()), dtype=object)
    states = from_named_arrays(model.known.states, arrays)
    lives = from_named_arrays(Lives.blank(0), arrays, "lives") if model.encoding.period and len(ids) else None
    known = KnownTasks(ids, states, covariates.from_arrays(arrays), arrays.get("recent"), lives)
    return replace(model, known=known, seen=arrays.get("seen", model.seen))


def save(model: Model, location: str | Path, keep_tasks: bool = False) -> None:
    write_whole(location, to_bytes(model, keep_tasks))


def is_prior(location: str | Path) -> bool:
    return FORMAT.encode() in (content_of(location, 100) or b"")


def check_destination(location: str | Path) -> None:
    """A prior replaces an earlier prior, and nothing else."""
    check_output(location)
    if content_of(location, 100) and not is_prior(location):
        raise InputError(f"{location} exists and is not a prior, so it is not overwritten. Choose another name.")


def load(location: str | Path, with_tasks: bool = True) -> Model:
    if not is_prior(location):
        fs, path = file_system(absolute(location))
        cause = "is not a prior" if fs.exists(path) else "does not exist"
        raise InputError(f"{location} {cause}. `lifelong fit` makes a prior.")
    return _from_bytes(content_of(location) or b"", f"The prior {location}", with_tasks)


def keeps_tasks(location: str) -> bool:
    return _TASKS_KEY in (content_of(location) or b"")


def format_version(location: str) -> int:
    """As it was written. An earlier format is migrated when it is read."""
    return int(json.loads(content_of(location) or b"")["format_version"])
