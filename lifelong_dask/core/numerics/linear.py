"""The reducers' linear algebra."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats


def solve_definite(matrix: Floats, vector: Floats) -> Floats:
    _, solution, failed = scipy.linalg.lapack.dposv(matrix.T, vector, lower=True)
    # Unscaled columns can leave the matrix indefinite by rounding alone.
    return np.linalg.lstsq(matrix, vector)[0] if failed else solution


def orthonormal(basis: Floats, columns: int | None = None) -> Floats:
    """Orthonormal columns, the first of which span `basis`."""
    reflectors, scales, _, _ = scipy.linalg.lapack.dgeqrf(basis)
    padded = np.zeros((len(basis), columns or basis.shape[1]), order="F")
    padded[:, : basis.shape[1]] = reflectors
    return scipy.linalg.lapack.dorgqr(padded, scales, overwrite_a=True)[0]
