"""Counter-based randomness: a draw depends on what it is for, never on where or when it is made.

Stored fingerprints and every split rest on these functions, so their values must not change.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, Texts, indices_within, owners_of
from lifelong_dask.core.numerics.compiling import kernel


@kernel
def _scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 bijection."""
    value += np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _scramble_all(values: Keys) -> None:
    for index in range(len(values)):
        values[index] = _scramble(values[index])


def mix(values: Keys) -> Keys:
    mixed = values.copy(order="C")
    _scramble_all(mixed.ravel())
    return mixed


@kernel
def add_cell_keys(keys: Keys, bits: Keys, salt: np.uint64) -> None:
    """To the first row of `keys` the hashes of the cells rounded to single precision, to the second as they are."""
    for row in range(len(bits)):
        keys[0, row] += _scramble(((bits[row] + np.uint64(2**28)) >> np.uint64(29)) ^ salt)
        keys[1, row] += _scramble(bits[row] ^ salt)


@kernel
def _scrambled_fnv1a(data: NDArray[np.uint8], offsets: Ints, keys: Keys) -> None:
    for index in range(len(keys)):
        key = np.uint64(0xCBF29CE484222325)
        for position in range(offsets[index], offsets[index + 1]):
            key = (key ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
        keys[index] = _scramble(key)


def text_keys(texts: Sequence[str] | Texts | pa.Array) -> Keys:
    array = texts.cast(pa.large_string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    if not len(array):
        return np.empty(0, dtype=np.uint64)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, dtype=np.int64)[array.offset : array.offset + len(array) + 1]
    keys = np.empty(len(array), dtype=np.uint64)
    _scrambled_fnv1a(np.frombuffer(data or b"", dtype=np.uint8).copy(), bounds.copy(), keys)
    return keys


def distinct_rows(X: Floats) -> tuple[Floats, Ints]:
    """Rows that differ in some bit, by their hashes, and the index of each row of X among them."""
    salts = mix(np.arange(X.shape[1], dtype=np.uint64))
    indices, keys = pd.factorize(mix(np.ascontiguousarray(X).view(np.uint64) ^ salts).sum(axis=1))
    rows = np.empty(len(keys), dtype=np.int64)
    rows[indices] = np.arange(len(X))
    return X[rows], indices


def draw(keys: Keys, *purpose: object) -> Keys:
    """One uniform 64-bit number for each key, independent between purposes."""
    return mix(keys ^ text_keys(["/".join(map(str, purpose))]))


def shuffled_positions(keys: Keys, sizes: Ints, *purpose: object) -> Ints:
    """For each row, its position within its task after a shuffle that depends on that task alone."""
    owners = owners_of(sizes)
    within = indices_within(sizes)
    draws = mix(draw(keys, *purpose)[owners] + within.astype(np.uint64))
    order = np.argsort((owners.astype(np.uint64) << np.uint64(36)) | (draws >> np.uint64(28)), kind="stable")
    positions = np.empty_like(within)
    positions[order] = within
    return positions
