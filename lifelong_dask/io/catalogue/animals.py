"""Animals with Attributes: SURF histograms of 50 classes, prepared as in the paper."""

import bz2
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.sums import total

_COMPONENTS = 100


class _ArrayUnpickler(pickle.Unpickler):
    """Admits what one NumPy array needs, and nothing that could run other code."""

    def find_class(self, module: str, name: str) -> Any:
        reconstruct = np.empty(0).__reduce__()[0]
        allowed = {"_reconstruct": reconstruct, "ndarray": np.ndarray, "dtype": np.dtype}
        if module not in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray") or name not in allowed:
            raise InputError(f"The file holds {module}.{name}, where only a NumPy array is expected.")
        return allowed[name]


def read_array(path: Path) -> Floats:
    with bz2.open(path) as file:
        return np.asarray(_ArrayUnpickler(file).load(), dtype=np.float64)


def image_pool(classes: Mapping[str, Path], anchor: str) -> pd.DataFrame:
    """A row for each image: its class, whether that is the anchor, and its principal components at unit length."""
    histograms = [counts / counts.sum(axis=1, keepdims=True) for counts in map(read_array, classes.values())]
    sizes = [len(part) for part in histograms]
    mean = sum(part.sum(axis=0) for part in histograms) / sum(sizes)
    scatter = total((centred := part - mean).T @ centred for part in histograms)
    axes = scipy.linalg.eigh(scatter, subset_by_index=(len(scatter) - _COMPONENTS, len(scatter) - 1))[1][:, ::-1]
    # An eigenvector's sign depends on the LAPACK build.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(_COMPONENTS)])
    components = np.vstack([(part - mean) @ axes for part in histograms])
    components /= np.linalg.norm(components, axis=1, keepdims=True)
    names = np.repeat(list(classes), sizes)
    columns = {f"pc{index}": column for index, column in enumerate(components.T, 1)}
    return pd.DataFrame({"class": names, anchor: (names == anchor).astype(float)} | columns)
