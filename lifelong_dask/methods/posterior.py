"""Each task's posterior over u, where its weights are μ + Lu, u ~ N(0, I) and Z = XL."""

import math

import numpy as np

from lifelong_dask.core import cholesky
from lifelong_dask.core.arrays import Floats, Ints, kernel


@kernel
def _factorise_precision(scaled: Floats, factor: Floats) -> float:
    if len(scaled):
        np.dot(scaled.T, scaled, factor)
    for index in range(len(factor)):
        factor[index, index] += 1.0
    return cholesky.factorise(factor, len(factor))


@kernel
def gaussian_modes(Z: Floats, residuals: Floats, starts: Ints) -> tuple[Floats, Floats, Floats]:
    """For unit noise: the modes, the precisions' Cholesky factors and the squared Mahalanobis distances."""
    tasks, dim = len(starts) - 1, Z.shape[1]
    modes, factors, distances = np.zeros((tasks, dim)), np.zeros((tasks, dim, dim)), np.zeros(tasks)
    for task in range(tasks):
        _factorise_precision(Z[starts[task] : starts[task + 1]], factors[task])
        for row in range(starts[task], starts[task + 1]):
            for column in range(dim):
                modes[task, column] += Z[row, column] * residuals[row]
        cholesky.solve(factors[task], modes[task], dim)
        for column in range(dim):
            distances[task] += modes[task, column] ** 2
        for row in range(starts[task], starts[task + 1]):
            left = residuals[row]
            for column in range(dim):
                left -= Z[row, column] * modes[task, column]
            distances[task] += left**2
    return modes, factors, distances


@kernel
def _log_joint(Z: Floats, offsets: Floats, y: Floats, u: Floats, errors: Floats, weights: Floats) -> float:
    """log p(y | u) − ‖u‖²/2. Fills in each row's label (0 or 1) minus p, and p(1 − p)."""
    value, product = 0.0, 1.0
    for column in range(len(u)):
        value -= u[column] ** 2 / 2
    for row in range(len(Z)):
        score = offsets[row]
        for column in range(len(u)):
            score += Z[row, column] * u[column]
        margin = y[row] * score
        odds = math.exp(-abs(margin))
        likelier = 1 / (1 + odds)
        value += min(margin, 0.0)
        # One logarithm for many rows.
        product *= likelier
        if product < 1e-200:
            value, product = value + math.log(product), 1.0
        errors[row] = y[row] * (odds * likelier if margin > 0 else likelier)
        weights[row] = odds * likelier**2
    return value + math.log(product)


@kernel
def logistic_modes(Z: Floats, offsets: Floats, y: Floats, starts: Ints) -> tuple[Floats, Floats, Floats, Floats, float]:
    """The modes, the precisions' Cholesky factors, the rows' errors and weights, and Laplace's evidence."""
    tasks, dim = len(starts) - 1, Z.shape[1]
    modes, factors = np.zeros((tasks, dim)), np.zeros((tasks, dim, dim))
    all_errors, all_weights, evidence = np.empty(len(Z)), np.empty(len(Z)), 0.0
    gradient, step = np.empty(dim), np.empty(dim)
    for task in range(tasks):
        span, u = slice(starts[task], starts[task + 1]), modes[task]
        own, errors, weights = Z[span], all_errors[span], all_weights[span]
        scaled, half_log_det = np.empty_like(own), 0.0
        value = _log_joint(own, offsets[span], y[span], u, errors, weights)
        for _ in range(200):
            for column in range(dim):
                gradient[column] = -u[column]
            for row in range(len(own)):
                root = math.sqrt(weights[row])
                for column in range(dim):
                    scaled[row, column] = root * own[row, column]
                    gradient[column] += errors[row] * own[row, column]
            half_log_det = _factorise_precision(scaled, factors[task])
            for column in range(dim):
                step[column] = gradient[column]
            cholesky.solve(factors[task], step, dim)
            decrement = 0.0
            for column in range(dim):
                decrement += step[column] * gradient[column]
            if not decrement > 1e-14:
                break
            # The whole step first, then back by halves while the value has fallen.
            move, before = 1.0, value
            for halving in range(60):
                for column in range(dim):
                    u[column] += move * step[column]
                value = _log_joint(own, offsets[span], y[span], u, errors, weights)
                if value >= before or decrement < 1e-6:
                    break
                move = -(0.5 ** (halving + 1))
        evidence += value - half_log_det
    return modes, factors, all_errors, all_weights, evidence


@kernel
def score_variances(Z: Floats, starts: Ints, factors: Floats) -> Floats:
    """The posterior variance of each row's score."""
    variances = np.zeros(len(Z))
    for task in range(len(factors)):
        columns = Z[starts[task] : starts[task + 1]].T.copy()
        cholesky.whiten(factors[task], columns, len(columns))
        for column in range(len(columns)):
            for row in range(columns.shape[1]):
                variances[starts[task] + row] += columns[column, row] ** 2
    return variances
