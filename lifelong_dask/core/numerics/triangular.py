"""Stacks of triangular factors with up to a few hundred rows, of shape (matrices, n, n)."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.compiling import kernel

# With fewer entries to solve for, a call to BLAS takes longer than the work.
_FEWEST_FOR_BLAS = 600
_MOST_LOOPED_ROWS = 100


def factorise_each(matrices: Floats) -> Floats:
    """Overwrites the lower triangles with Cholesky's factors."""
    for matrix in matrices if matrices.size else ():
        if scipy.linalg.lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError("a covariance was not positive definite")
    return matrices


def invert_each(factors: Floats) -> Floats:
    inverses = np.zeros(factors.shape)
    if factors.shape[1] <= _MOST_LOOPED_ROWS:
        _invert(factors, inverses)
        return inverses
    for factor, inverse in zip(factors, inverses, strict=True):
        inverse[:] = np.tril(scipy.linalg.lapack.dtrtri(factor.T)[0].T)
    return inverses


def whiten_each(factors: Floats, vectors: Floats) -> None:
    """Overwrites each of a factor's vectors v with L⁻¹v. They have the shape (matrices, vectors, n), in C's order."""
    if vectors[:1].size < _FEWEST_FOR_BLAS:
        _whiten(factors, vectors)
    else:
        for factor, each in zip(factors, vectors, strict=True):
            scipy.linalg.blas.dtrsm(1.0, factor.T, each.T, trans_a=1, overwrite_b=True)


@kernel
def _invert(factors: Floats, inverses: Floats) -> None:
    for index in range(len(factors)):
        factor, inverse = factors[index], inverses[index]
        for row in range(len(factor)):
            pivot = inverse[row, row] = 1.0 / factor[row, row]
            for before in range(row):
                weight = factor[row, before] * pivot
                for column in range(before + 1):
                    inverse[row, column] -= weight * inverse[before, column]


@kernel
def _whiten(factors: Floats, vectors: Floats) -> None:
    for index in range(len(factors)):
        factor = factors[index]
        for row in range(len(factor)):
            for vector in vectors[index]:
                value = vector[row]
                for before in range(row):
                    value -= factor[row, before] * vector[before]
                vector[row] = value / factor[row, row]
