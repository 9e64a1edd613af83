"""Solving the reducers' linear systems."""

import numpy as np
from scipy.linalg.lapack import dposv

from lifelong_dask.core.arrays import Floats


def solve_definite(matrix: Floats, vector: Floats) -> Floats:
    _, solution, failed = dposv(matrix.T, vector, lower=True)
    # Unscaled columns can leave the matrix indefinite by rounding alone.
    return np.linalg.lstsq(matrix, vector)[0] if failed else solution
