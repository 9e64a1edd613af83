"""A saved prior: one JSON file, with no training rows and nothing that executes."""

import hashlib
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from lifelong_dask._version import __version__
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.errors import DamagedStoreError, InputError
from lifelong_dask.methods.base import Convergence, Prior, Settings
from lifelong_dask.methods.curves import Curves
from lifelong_dask.methods.ella import BasisPrior
from lifelong_dask.methods.gaussian_prior import GaussianPrior
from lifelong_dask.methods.pl_l import SubspacePrior
from lifelong_dask.methods.registry import chosen_values
from lifelong_dask.methods.ridge import MeanPrior
from lifelong_dask.selection.calibration import Calibration
from lifelong_dask.selection.model import Model
from lifelong_dask.selection.tuning import Choice
from lifelong_dask.store.files import (
    absolute,
    check_output,
    check_version,
    create_exclusively,
    file_system,
    names_in,
    write_whole,
)

FORMAT = "lifelong-dask prior"
FORMAT_VERSION = 1
_PRIORS: dict[str, type[Prior]] = {
    "mean": MeanPrior,
    "subspace": SubspacePrior,
    "basis": BasisPrior,
    "gaussian": GaussianPrior,
}


def to_bytes(model: Model) -> bytes:
    body = {field.name: getattr(model, field.name) for field in fields(model)}
    body["settings"] = {"method": model.settings.method} | chosen_values(model.settings)
    body["prior"] = {"form": next(name for name, kind in _PRIORS.items() if kind is type(model.prior))} | asdict(
        model.prior
    )
    text = json.dumps(
        body,
        default=lambda value: value.tolist() if hasattr(value, "tolist") else value.model_dump(mode="json"),
    )
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _checksum(text),
    }
    return json.dumps(header | {"model": json.loads(text)}).encode() + b"\n"


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def save(model: Model, location: str | Path) -> None:
    write_whole(location, to_bytes(model))


def is_prior(location: str | Path) -> bool:
    fs, path = file_system(absolute(location))
    return bool(fs.isfile(path)) and FORMAT.encode() in fs.cat_file(path, start=0, end=100)


def check_destination(location: str | Path) -> None:
    """A prior replaces an earlier prior, and nothing else."""
    check_output(location)
    fs, path = file_system(absolute(location))
    if fs.isfile(path) and fs.size(path) and not is_prior(location):
        raise InputError(f"{location} exists and is not a prior, so it is not overwritten. Choose another name.")


def load(location: str | Path) -> Model:
    fs, path = file_system(absolute(location))
    if not is_prior(location):
        cause = "is not a prior" if fs.exists(path) else "does not exist"
        raise InputError(f"{location} {cause}. `lifelong fit` makes a prior.")
    try:
        document = json.loads(fs.cat_file(path))
        check_version(location, document["format_version"], FORMAT_VERSION)
        if document["sha256"] != _checksum(json.dumps(document["model"])):
            raise ValueError("its checksum does not match")
        return _model(document["model"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"The prior {location} is damaged: {error}.") from None


def _model(body: dict[str, Any]) -> Model:
    readers: dict[str, Any] = {
        "encoding": Encoding.model_validate,
        "settings": lambda values: Settings(**values),
        "prior": _prior,
        "inputs": tuple,
        "missing": tuple,
        "categorical": tuple,
        "notes": tuple,
        "choice": Choice.model_validate,
        "calibration": Calibration.model_validate,
    }
    return Model(**_revived(body, readers))


def _prior(body: dict[str, Any]) -> Prior:
    readers = {
        "convergence": lambda values: Convergence(**values),
        "curves": lambda values: Curves(**{name: tuple(part) for name, part in values.items()}),
    }
    return _PRIORS[body.pop("form")](**_revived(body, readers))


def _revived(body: dict[str, Any], readers: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return np.array(value, dtype=np.float64) if isinstance(value, list) else value

    return {name: None if value is None else readers.get(name, plain)(value) for name, value in body.items()}


def publish(model: Model, location: str) -> str:
    """Replace the prior in one step. Every version, an earlier one from elsewhere too, stays in `<prior>.history`."""
    target = absolute(location)
    fs, path = file_system(target)
    history = f"{target}.history"
    kept = [name for name in names_in(history) if name.removesuffix(".json").isdigit()]
    versions = [to_bytes(model)]
    if fs.exists(path) and not (kept and fs.cat_file(f"{path}.history/{kept[-1]}") == fs.cat_file(path)):
        versions.insert(0, fs.cat_file(path))
    for number, data in enumerate(versions, int(kept[-1].removesuffix(".json")) + 1 if kept else 1):
        create_exclusively(f"{history}/{number:06}.json", data)
    write_whole(target, versions[-1])
    return f"{history}/{number:06}.json"
