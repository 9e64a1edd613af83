"""Counter-based randomness: a draw depends on what it is for, never on where or when it is made.

Stored fingerprints and every split rest on these functions, so their values must not change.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from lifelong_dask.core.numerics.arrays import Floats, Ints, Keys, Texts, indices_within, owners_of

# Keys are worked on in stretches that fit the processor's cache.
_AT_ONCE = 2**14


def _scramble(values: Keys) -> Keys:
    """The SplitMix64 bijection, in place."""
    values += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def mix(values: Keys) -> Keys:
    mixed = values.copy(order="C")
    for first in range(0, mixed.size, _AT_ONCE):
        _scramble(mixed.ravel()[first : first + _AT_ONCE])
    return mixed


def add_cell_keys(keys: Keys, bits: Keys, salt: np.uint64, rounded: bool) -> None:
    """Add the hashes of the cells to `keys`. Rounding is to single precision."""
    for rows in (slice(first, first + _AT_ONCE) for first in range(0, len(bits), _AT_ONCE)):
        cells = (bits[rows] + np.uint64(2**28)) >> np.uint64(29) if rounded else bits[rows]
        keys[rows] += _scramble(cells ^ salt)


def _fnv1a(data: NDArray[np.uint8], offsets: Ints) -> Keys:
    """Byte by byte, in all texts that are so long."""
    keys, sizes = np.full(len(offsets) - 1, 0xCBF29CE484222325, np.uint64), np.diff(offsets)
    order = np.argsort(sizes)
    firsts, ended = offsets[order], np.searchsorted(sizes[order], np.arange(sizes.max()), side="right")
    for position, count in enumerate(ended.tolist()):
        keys[count:] = (keys[count:] ^ data[firsts[count:] + position]) * np.uint64(0x100000001B3)
    keys[order] = keys.copy()
    return keys


def text_keys(texts: Sequence[str] | Texts | pa.Array) -> Keys:
    array = texts.cast(pa.large_string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    if not len(array):
        return np.empty(0, dtype=np.uint64)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, dtype=np.int64)[array.offset : array.offset + len(array) + 1]
    return mix(_fnv1a(np.frombuffer(data or b"", dtype=np.uint8), bounds))


def distinct_rows(X: Floats) -> tuple[Floats, Ints]:
    """Rows that differ in some bit, by their hashes, and the index of each row of X among them."""
    salts = mix(np.arange(X.shape[1], dtype=np.uint64))
    indices, keys = pd.factorize(mix(np.ascontiguousarray(X).view(np.uint64) ^ salts).sum(axis=1))
    rows = np.empty(len(keys), dtype=np.int64)
    rows[indices] = np.arange(len(X))
    return X[rows], indices


def draw(keys: Keys, *purpose: object) -> Keys:
    """One uniform 64-bit number for each key, independent between purposes."""
    return mix(keys ^ _key_of("/".join(map(str, purpose))))


@lru_cache(maxsize=4_096)
def _key_of(purpose: str) -> Keys:
    return text_keys([purpose])


def shuffled_positions(keys: Keys, sizes: Ints, *purpose: object) -> Ints:
    """For each row, its position within its task after a shuffle that depends on that task alone."""
    owners = owners_of(sizes)
    within = indices_within(sizes)
    draws = mix(draw(keys, *purpose)[owners] + within.astype(np.uint64))
    order = np.argsort((owners.astype(np.uint64) << np.uint64(36)) | (draws >> np.uint64(28)), kind="stable")
    positions = np.empty_like(within)
    positions[order] = within
    return positions
