"""A Kalman filter for many short series at once, with one scalar observation a row.

A state has k entries, which are pairs of a level and a slope, and a row observes the sum of the levels. The gains do
not depend on the data, so one set of them filters any number of columns (de Jong 1991).
"""

from typing import NamedTuple

import numpy as np

from lifelong_dask.numerics.arrays import Floats, Ints
from lifelong_dask.numerics.compiling import kernel


class StateSpace(NamedTuple):
    """A state with mean zero for each task. From one row to the next it is multiplied by T, and gains covariance Q."""

    transitions: Floats  # T, (steps, k, k)
    innovations: Floats  # Q, (steps, k, k)
    # For each row, which of those steps leads to it. A task's first row takes none.
    steps: Ints
    initial: Floats  # the covariance at each task's first row, (tasks, k, k)
    starts: Ints

    def times(self, vector: Floats) -> Floats:
        """The covariance matrix of the rows' levels, times a vector."""
        k, out = self.initial.shape[1], np.zeros(len(vector))
        _times(*self, vector, out, np.empty((len(vector), k)), np.zeros((2, len(self.initial), k)))
        return out

    def quadratic_forms(self, columns: Floats) -> Floats:
        """cᵀ(that matrix)c for each column c."""
        forms = np.zeros(columns.shape[1])
        _quadratic_forms(*self, columns, forms, np.empty(len(forms)), np.empty(len(forms)))
        return forms


class Filter:
    """For rows that are the state's level plus noise of the given precisions. Their covariance is LDLᵀ."""

    def __init__(self, space: StateSpace, precisions: Floats) -> None:
        self._gains = np.empty((len(precisions), space.initial.shape[1]))
        self.roots = np.empty(len(precisions))
        self.final_covariances = space.initial.copy()
        T, Q, steps, _, starts = space
        _gains(T, Q, steps, starts, precisions, self._gains, self.roots, self.final_covariances)
        self._filter = T, steps, starts, self._gains, self.roots

    def whiten(self, columns: Floats) -> tuple[Floats, Floats]:
        """D^(-1/2) L⁻¹ columns, and each task's filtered last state for each column, of shape (tasks, k, columns)."""
        out, states = columns.copy(), np.zeros((*self.final_covariances.shape[:2], columns.shape[1]))
        _whiten(*self._filter, out, states)
        return out, states

    def whiten_transposed(self, columns: Floats) -> Floats:
        out = np.multiply(columns, self.roots[:, None], order="C")
        _whiten_transposed(*self._filter, out, np.zeros((*self.final_covariances.shape[:2], columns.shape[1])))
        return out

    def precision_diagonal(self) -> Floats:
        diagonal = np.empty(len(self.roots))
        _precision_diagonal(
            *self._filter, diagonal, np.zeros(self.final_covariances.shape), np.empty(self._gains.shape[1])
        )
        return diagonal


# T is block diagonal, with a block [[decay, reach], [0, damping]] for each pair. The kernels use only those entries.


@kernel
def _gains(
    T: Floats, Q: Floats, steps: Ints, starts: Ints, precisions: Floats, gains: Floats, roots: Floats, P: Floats
) -> None:
    """Fills the gains and the roots, and takes each task's covariance P from its first row to its last."""
    k = P.shape[1]
    for task in range(len(P)):
        for row in range(starts[task], starts[task + 1]):
            if row > starts[task]:
                step = steps[row]
                for i in range(0, k, 2):
                    for j in range(k):
                        P[task, i, j] = T[step, i, i] * P[task, i, j] + T[step, i, i + 1] * P[task, i + 1, j]
                        P[task, i + 1, j] *= T[step, i + 1, i + 1]
                for j in range(0, k, 2):
                    for i in range(k):
                        P[task, i, j] = (
                            T[step, j, j] * P[task, i, j] + T[step, j, j + 1] * P[task, i, j + 1] + Q[step, i, j]
                        )
                        P[task, i, j + 1] = T[step, j + 1, j + 1] * P[task, i, j + 1] + Q[step, i, j + 1]
            level_variance = 0.0
            for i in range(k):
                total = 0.0
                for j in range(0, k, 2):
                    total += P[task, i, j]
                gains[row, i] = total
                if i % 2 == 0:
                    level_variance += gains[row, i]
            variance = max(level_variance, 0.0) + 1.0 / precisions[row]
            roots[row] = 1.0 / np.sqrt(variance)
            for i in range(k):
                gains[row, i] /= variance
            for i in range(k):
                for j in range(k):
                    P[task, i, j] -= gains[row, i] * gains[row, j] * variance


@kernel
def _whiten(T: Floats, steps: Ints, starts: Ints, gains: Floats, roots: Floats, out: Floats, states: Floats) -> None:
    k, width = gains.shape[1], out.shape[1]
    for task in range(len(states)):
        for row in range(starts[task], starts[task + 1]):
            for i in range(0, k, 2):
                decay, reach, damping = T[steps[row], i, i], T[steps[row], i, i + 1], T[steps[row], i + 1, i + 1]
                for c in range(width):
                    states[task, i, c] = decay * states[task, i, c] + reach * states[task, i + 1, c]
                    states[task, i + 1, c] *= damping
                    out[row, c] -= states[task, i, c]
            for i in range(k):
                gain = gains[row, i]
                for c in range(width):
                    states[task, i, c] += gain * out[row, c]
            root = roots[row]
            for c in range(width):
                out[row, c] *= root


@kernel
def _whiten_transposed(
    T: Floats, steps: Ints, starts: Ints, gains: Floats, roots: Floats, out: Floats, adjoints: Floats
) -> None:
    k, width = gains.shape[1], out.shape[1]
    for task in range(len(starts) - 1):
        adjoint = adjoints[task]
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            for i in range(k):
                gain = gains[row, i]
                for c in range(width):
                    out[row, c] += gain * adjoint[i, c]
            for i in range(0, k, 2):
                decay, reach, damping = T[steps[row], i, i], T[steps[row], i, i + 1], T[steps[row], i + 1, i + 1]
                for c in range(width):
                    level = adjoint[i, c] - out[row, c]
                    adjoint[i, c] = decay * level
                    adjoint[i + 1, c] = reach * level + damping * adjoint[i + 1, c]


@kernel
def _precision_diagonal(
    T: Floats, steps: Ints, starts: Ints, gains: Floats, roots: Floats, diagonal: Floats, sums: Floats, weighted: Floats
) -> None:
    """By the disturbance smoother's recursion for N (Durbin and Koopman 2012, section 4.5)."""
    k = gains.shape[1]
    for task in range(len(starts) - 1):
        N = sums[task]
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            value = roots[row] ** 2
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += N[i, j] * gains[row, j]
                weighted[i] = total
                value += gains[row, i] * weighted[i]
            diagonal[row] = value
            for i in range(0, k, 2):
                for j in range(k):
                    N[i, j] -= weighted[j]
                    N[j, i] -= weighted[j]
                    if j % 2 == 0:
                        N[i, j] += value
            step = steps[row]
            for i in range(0, k, 2):
                for j in range(k):
                    N[i + 1, j] = T[step, i, i + 1] * N[i, j] + T[step, i + 1, i + 1] * N[i + 1, j]
                    N[i, j] *= T[step, i, i]
            for j in range(0, k, 2):
                for i in range(k):
                    N[i, j + 1] = T[step, j, j + 1] * N[i, j] + T[step, j + 1, j + 1] * N[i, j + 1]
                    N[i, j] *= T[step, j, j]


@kernel
def _times(
    T: Floats,
    Q: Floats,
    steps: Ints,
    initial: Floats,
    starts: Ints,
    vector: Floats,
    out: Floats,
    later: Floats,
    states: Floats,
) -> None:
    """`later` gets what the rows from each one on ask of the state there. A state runs back in time, and one forth."""
    k = initial.shape[1]
    for task in range(len(starts) - 1):
        state = states[0, task]
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            step = steps[row]
            for i in range(0, k, 2):
                later[row, i] = state[i] + vector[row]
                later[row, i + 1] = state[i + 1]
                state[i] = T[step, i, i] * later[row, i]
                state[i + 1] = T[step, i, i + 1] * later[row, i] + T[step, i + 1, i + 1] * later[row, i + 1]
        state = states[1, task]
        for row in range(starts[task], starts[task + 1]):
            step = steps[row]
            for i in range(0, k, 2):
                state[i] = T[step, i, i] * state[i] + T[step, i, i + 1] * state[i + 1]
                state[i + 1] *= T[step, i + 1, i + 1]
            level = 0.0
            for i in range(k):
                total = state[i]
                for j in range(k):
                    total += (Q[step, i, j] if row > starts[task] else initial[task, i, j]) * later[row, j]
                state[i] = total
                if i % 2 == 0:
                    level += total
            out[row] += level


@kernel
def _quadratic_forms(
    T: Floats,
    Q: Floats,
    steps: Ints,
    initial: Floats,
    starts: Ints,
    columns: Floats,
    forms: Floats,
    level: Floats,
    slope: Floats,
) -> None:
    """For a state of one pair."""
    width = columns.shape[1]
    for task in range(len(starts) - 1):
        for column in range(width):
            level[column] = slope[column] = 0.0
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            step = steps[row]
            decay, reach, damping = T[step, 0, 0], T[step, 0, 1], T[step, 1, 1]
            if row > starts[task]:
                a, b, c = Q[step, 0, 0], 2 * Q[step, 0, 1], Q[step, 1, 1]
            else:
                a, b, c = initial[task, 0, 0], 2 * initial[task, 0, 1], initial[task, 1, 1]
            for column in range(width):
                own = level[column] + columns[row, column]
                forms[column] += own * (a * own + b * slope[column]) + c * slope[column] ** 2
                level[column] = decay * own
                slope[column] = reach * own + damping * slope[column]
