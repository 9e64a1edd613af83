"""Cholesky steps for use inside kernels, where a LAPACK call costs more than a small matrix does."""

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.compiling import kernel


@kernel
def factorise(matrix: Floats, size: int) -> float:
    """Overwrite the leading lower triangle with its factor, and return half the log determinant."""
    half_log_det, product = 0.0, 1.0
    for column in range(size):
        pivot = matrix[column, column]
        # Rounding can exhaust a pivot of a matrix that is positive definite on paper.
        floor = 1e-15 * pivot
        for inner in range(column):
            pivot -= matrix[column, inner] * matrix[column, inner]
        pivot = np.sqrt(max(pivot, floor))
        matrix[column, column] = pivot
        product *= pivot
        if not 1e-100 < product < 1e100:
            half_log_det, product = half_log_det + np.log(product), 1.0
        inverse = 1.0 / pivot
        for row in range(column + 1, size):
            value = matrix[row, column]
            for inner in range(column):
                value -= matrix[row, inner] * matrix[column, inner]
            matrix[row, column] = value * inverse
    return half_log_det + np.log(product)


@kernel
def solve(factor: Floats, vector: Floats, size: int) -> None:
    """Overwrite `vector` with (LLᵀ)⁻¹ vector."""
    for row in range(size):
        value = vector[row]
        for inner in range(row):
            value -= factor[row, inner] * vector[inner]
        vector[row] = value / factor[row, row]
    for row in range(size - 1, -1, -1):
        value = vector[row] / factor[row, row]
        vector[row] = value
        for inner in range(row):
            vector[inner] -= factor[row, inner] * value


@kernel
def solve_columns(factor: Floats, rows: Floats, size: int) -> None:
    """Overwrite the first `size` rows with (LLᵀ)⁻¹ rows."""
    for row in range(size):
        for inner in range(row):
            weight = factor[row, inner]
            for column in range(rows.shape[1]):
                rows[row, column] -= weight * rows[inner, column]
        inverse = 1.0 / factor[row, row]
        for column in range(rows.shape[1]):
            rows[row, column] *= inverse
    for row in range(size - 1, -1, -1):
        inverse = 1.0 / factor[row, row]
        for column in range(rows.shape[1]):
            rows[row, column] *= inverse
        for inner in range(row):
            weight = factor[row, inner]
            for column in range(rows.shape[1]):
                rows[inner, column] -= weight * rows[row, column]


@kernel
def shifted_gram(rows: Floats, columns: int, scale: float, out: Floats) -> None:
    """Fill the leading lower triangle with I + scale RRᵀ, where R is the first columns of `rows`."""
    for row in range(len(rows)):
        for other in range(row + 1):
            product = 0.0
            for column in range(columns):
                product += rows[row, column] * rows[other, column]
            out[row, other] = scale * product
        out[row, row] += 1.0
