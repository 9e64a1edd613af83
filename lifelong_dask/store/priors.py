"""A saved prior: one JSON file, with no training rows and nothing that executes."""

from pathlib import Path

from lifelong_dask._version import __version__
from lifelong_dask.errors import InputError
from lifelong_dask.model.model import Model
from lifelong_dask.records.prior import ModelRecord
from lifelong_dask.store.documents import sealed, unsealed
from lifelong_dask.store.files import absolute, check_output, create_exclusively, file_system, names_in, write_whole

FORMAT = "lifelong-dask prior"
FORMAT_VERSION = 1


def to_bytes(model: Model) -> bytes:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    return sealed(header, "model", model.to_record()) + b"\n"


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
    return Model.from_record(unsealed(fs.cat_file(path), "model", ModelRecord, FORMAT_VERSION, f"The prior {location}"))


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
