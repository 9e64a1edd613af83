"""The MATLAB files in which multi-task data sets are usually shared."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.io.readers.sheet import Cells, Sheet

MATLAB_TASK, MATLAB_TARGET = "task", "y"


def matlab_sheet(path: Path) -> Sheet:
    """Cell arrays X and Y, or feature and label, with one cell a task."""
    try:
        variables = scipy.io.loadmat(path)
    except Exception as error:  # SciPy's reader raises errors of many types on a bad file.
        raise InputError(f"Cannot read {path} as a MATLAB file (version 7 or earlier): {error}") from None
    layouts = [
        [variables[name] for name in pair] for pair in (("X", "Y"), ("feature", "label")) if set(pair) <= set(variables)
    ]
    if not layouts or any(array.dtype != object for array in layouts[0]):
        raise InputError(f"{path} must hold cell arrays X and Y, or feature and label, with one cell a task.")
    try:
        Xs, ys = ([np.asarray(cell, dtype=np.float64) for cell in array.flat] for array in layouts[0])
    except (TypeError, ValueError):
        raise InputError(f"Every cell in {path} must be a dense numeric matrix.") from None
    if len(Xs) != len(ys) or not Xs:
        raise InputError(f"{path} has {len(Xs)} cells of features and {len(ys)} of labels.")
    for task, (X, y) in enumerate(zip(Xs, ys, strict=True), 1):
        if X.shape != (y.size, Xs[0].shape[1]):
            raise InputError(
                f"{path}, cell {task}: {y.size} labels need features of shape {(y.size, Xs[0].shape[1])}, not "
                f"{X.shape}."
            )
    ids = np.repeat([f"{task:0{len(str(len(ys)))}}" for task in range(1, len(ys) + 1)], [y.size for y in ys])
    columns = {MATLAB_TASK: ids, MATLAB_TARGET: np.concatenate([y.ravel() for y in ys])}
    columns |= {f"x{index}": column for index, column in enumerate(np.vstack(Xs).T, 1)}
    return Sheet(
        str(path), list(columns), [Cells(pa.array(column)) for column in columns.values()], np.arange(len(ids))
    )
