"""The reducers' linear algebra."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints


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


def independent_columns(gram: Floats) -> Ints:
    """Those that the earlier ones do not span."""
    left, kept = gram.copy(), []
    for column in range(len(gram)):
        if left[column, column] > 1e-10 * gram[column, column]:
            left -= np.outer(left[column], left[column] / left[column, column])
            kept.append(column)
    return np.array(kept, dtype=np.int64)
