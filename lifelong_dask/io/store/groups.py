"""Zarr groups that xarray opens and whose damage is noticed."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lifelong_dask.core.errors import DamagedStoreError, LifelongError


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: NDArray[Any]
    attributes: Mapping[str, Any] = {}


def _store(location: str) -> Any:
    from zarr.storage import LocalStore

    # As a Path, so that no character of a folder's name is taken for URL syntax.
    return location if "://" in location else LocalStore(Path(location))


def create_group(location: str, attributes: Mapping[str, Any]) -> Any:
    import zarr

    return zarr.open_group(
        _store(location), mode="a", zarr_format=3, attributes=dict(attributes), use_consolidated=False
    )


def create_array(group: Any, name: str, variable: Variable, shape: tuple[int, ...] | None = None) -> Any:
    """One chunk the size of the values. With a larger `shape`, the caller fills in the chunks."""
    from zarr.codecs import Crc32cCodec, ZstdCodec

    values = variable.values
    # Compressing measurements would take longer than parsing them, and save little.
    measured = values.dtype.kind == "f"
    array = group.create_array(
        name,
        shape=shape or values.shape,
        chunks=tuple(max(size, 1) for size in values.shape),
        dtype=str if values.dtype == object else values.dtype,
        compressors=[Crc32cCodec()] if measured else [ZstdCodec(level=1), Crc32cCodec()],
        dimension_names=variable.dimensions,
        attributes=dict(variable.attributes),
        overwrite=True,
        # Otherwise a lost chunk could not be told from one that holds only the fill value.
        config={"write_empty_chunks": True},
    )
    if shape is None and values.size:
        array[...] = values
    return array


def write_group(location: str, variables: Mapping[str, Variable], attributes: Mapping[str, Any]) -> None:
    group = create_group(location, attributes)
    for name, variable in variables.items():
        create_array(group, name, variable)


def digest(arrays: Iterable[NDArray[Any]]) -> str:
    state = hashlib.sha256()
    for array in arrays:
        if array.dtype == object:
            texts = array.tolist()
            state.update(np.fromiter(map(len, texts), "<i8", len(texts)).data)
            state.update("".join(texts).encode())
        else:
            state.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().data)
    return state.hexdigest()


def read_group(location: str, names: Iterable[str], expected: str) -> dict[str, NDArray[Any]]:
    """The arrays, checked against the digest that they had when they were written."""
    arrays = {name: read_array(location, name) for name in names}
    check_digest(location, arrays.values(), expected)
    return arrays


def read_array(location: str, name: str) -> NDArray[Any]:
    """A lost chunk is read as fill values, which only a digest shows."""
    import zarr

    try:
        values: Any = zarr.open_array(_store(location), path=name, mode="r", zarr_format=3)[...]
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Every codec and the metadata's parser has error types of its own.
        unreachable = isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aio"))
        if "://" in location and unreachable and not isinstance(error, FileNotFoundError):
            raise LifelongError(f"Cannot reach {location} ({error}). That is no sign of damage: try again.") from None
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({str(error)[:100]})"
        raise DamagedStoreError(f"{location} is damaged: its array {name!r} {cause}.") from None
    return values.astype(object) if values.dtype.kind == "T" else values


def check_digest(location: str, arrays: Iterable[NDArray[Any]], expected: str) -> None:
    if digest(arrays) != expected:
        raise DamagedStoreError(
            f"{location} is damaged: a chunk is missing or altered, so its checksum does not match."
        )
