"""A Kalman filter for many short series at once, with one scalar observation a row.

A state has any number k of entries, and a row observes their sum under a fixed loading h. The gains do not depend on
the data, so one set of them filters any number of columns (de Jong 1991).
"""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, rows_of, starts_of
from lifelong_dask.core.numerics.compiling import kernel

# A tuple's length is known when a kernel is compiled, which lets the loops over a small state unroll.
Loading = tuple[float, ...]
# In T, in Q and in one initial covariance.
Gradient = tuple[Floats, Floats, Floats]


class StateSpace(NamedTuple):
    """A state with mean zero for each task. From one row to the next it is multiplied by T, and gains covariance Q."""

    loading: Loading
    transitions: Floats  # T, (steps, k, k)
    innovations: Floats  # Q, (steps, k, k)
    # For each row, which of those steps leads to it. A task's first row takes none.
    steps: Ints
    initial: Floats  # the covariance at each task's first row, (tasks, k, k)
    starts: Ints

    def take(self, tasks: Ints) -> "StateSpace":
        steps, sizes = self.steps[rows_of(self.starts, tasks)], np.diff(self.starts)[tasks]
        return self._replace(steps=steps, initial=self.initial[tasks], starts=starts_of(sizes))

    def times(self, vector: Floats) -> Floats:
        """The covariance matrix of what the rows observe of the state, times a vector."""
        k, out = len(self.loading), np.empty(len(vector))
        _times(self, vector, out, np.empty((len(vector), k)), np.empty(k), np.empty(k))
        return out

    def form_gradient(self, columns: Floats, signs: Floats) -> Gradient:
        """The gradient of Σ sign × cᵀ(that matrix)c over the columns c."""
        k, width, longest = len(self.loading), len(signs), np.diff(self.starts).max(initial=0)
        gradient = np.zeros(self.transitions.shape), np.zeros(self.transitions.shape), np.zeros((k, k))
        _form_gradient(self, columns, signs, gradient, np.empty((longest + 1, k, width)), np.empty((2, k, width)))
        return gradient


class Filter:
    """For rows that observe the state with noise of the given precisions. Their covariance is LDLᵀ."""

    def __init__(self, space: StateSpace, precisions: Floats) -> None:
        self._space = space
        self._k = k = len(space.loading)
        self._gains = np.empty((len(precisions), k))
        self.roots = np.empty(len(precisions))
        self.final_covariances = space.initial.copy()
        _gains(space, precisions, self._gains, self.roots, self.final_covariances, np.empty((k, k)))

    def whiten(self, columns: Floats) -> tuple[Floats, Floats]:
        """D^(-1/2) L⁻¹ columns, and each task's filtered last state for each column, of shape (tasks, k, columns)."""
        out, states = columns.copy(), np.zeros((len(self.final_covariances), self._k, columns.shape[1]))
        _whiten(self._space, self._gains, self.roots, out, states, np.empty(self._k))
        return out, states

    def whiten_transposed(self, columns: Floats) -> Floats:
        k, out = self._k, np.multiply(columns, self.roots[:, None], order="C")
        _whiten_transposed(self._space, self._gains, out, np.empty((columns.shape[1], k)), np.empty(k))
        return out

    def precision_diagonal(self) -> Floats:
        k, diagonal = self._k, np.empty(len(self.roots))
        N, NT = np.empty((k, k)), np.empty((k, k))
        _precision_diagonal(self._space, self._gains, self.roots, diagonal, N, NT, np.empty(k))
        return diagonal


# The last arguments of each kernel are room to work in.


@kernel
def _is_like_the_last(task: int, steps: Ints, initial: Floats, starts: Ints, precisions: Floats) -> bool:
    size = starts[task + 1] - starts[task]
    if task == 0 or size != starts[task] - starts[task - 1]:
        return False
    for row in range(starts[task], starts[task + 1]):
        if precisions[row] != precisions[row - size] or steps[row] != steps[row - size]:
            return False
    for i in range(initial.shape[1]):
        for j in range(initial.shape[2]):
            if initial[task, i, j] != initial[task - 1, i, j]:
                return False
    return True


@kernel
def _gains(space: StateSpace, precisions: Floats, gains: Floats, roots: Floats, P: Floats, TP: Floats) -> None:
    """Fills the gains and the roots, and takes each task's covariance P from its first row to its last."""
    h, T, Q, steps, initial, starts = space
    k = len(h)
    for task in range(len(P)):
        # In a regular panel, one task's recursion serves all.
        if _is_like_the_last(task, steps, initial, starts, precisions):
            size = starts[task + 1] - starts[task]
            for row in range(starts[task], starts[task + 1]):
                roots[row] = roots[row - size]
                for i in range(k):
                    gains[row, i] = gains[row - size, i]
            for i in range(k):
                for j in range(k):
                    P[task, i, j] = P[task - 1, i, j]
            continue
        for row in range(starts[task], starts[task + 1]):
            if row > starts[task]:
                step = steps[row]
                for i in range(k):
                    for j in range(k):
                        total = 0.0
                        for inner in range(k):
                            total += T[step, i, inner] * P[task, inner, j]
                        TP[i, j] = total
                for i in range(k):
                    for j in range(k):
                        total = Q[step, i, j]
                        for inner in range(k):
                            total += TP[i, inner] * T[step, j, inner]
                        P[task, i, j] = total
            observed = 0.0
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += P[task, i, j] * h[j]
                gains[row, i] = total
                observed += h[i] * total
            variance = max(observed, 0.0) + 1.0 / precisions[row]
            roots[row] = 1.0 / np.sqrt(variance)
            for i in range(k):
                gains[row, i] /= variance
            for i in range(k):
                for j in range(k):
                    P[task, i, j] -= gains[row, i] * gains[row, j] * variance


@kernel
def _whiten(space: StateSpace, gains: Floats, roots: Floats, out: Floats, states: Floats, moved: Floats) -> None:
    h, T, _, steps, _, starts = space
    k = len(h)
    for task in range(len(states)):
        for row in range(starts[task], starts[task + 1]):
            step, root = steps[row], roots[row]
            for column in range(out.shape[1]):
                innovation = out[row, column]
                for i in range(k):
                    total = 0.0
                    for j in range(k):
                        total += T[step, i, j] * states[task, j, column]
                    moved[i] = total
                    innovation -= h[i] * total
                for i in range(k):
                    states[task, i, column] = moved[i] + gains[row, i] * innovation
                out[row, column] = innovation * root


@kernel
def _whiten_transposed(space: StateSpace, gains: Floats, out: Floats, adjoints: Floats, here: Floats) -> None:
    h, T, _, steps, _, starts = space
    k = len(h)
    for task in range(len(starts) - 1):
        adjoints.fill(0.0)
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            step = steps[row]
            for column in range(out.shape[1]):
                value = out[row, column]
                for i in range(k):
                    value += gains[row, i] * adjoints[column, i]
                out[row, column] = value
                for i in range(k):
                    here[i] = adjoints[column, i] - h[i] * value
                for j in range(k):
                    total = 0.0
                    for i in range(k):
                        total += T[step, i, j] * here[i]
                    adjoints[column, j] = total


@kernel
def _precision_diagonal(
    space: StateSpace, gains: Floats, roots: Floats, diagonal: Floats, N: Floats, NT: Floats, weighted: Floats
) -> None:
    """By the disturbance smoother's recursion for N (Durbin and Koopman 2012, section 4.5)."""
    h, T, _, steps, _, starts = space
    k = len(h)
    for task in range(len(starts) - 1):
        N.fill(0.0)
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            value = roots[row] ** 2
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += N[i, j] * gains[row, j]
                weighted[i] = total
                value += gains[row, i] * total
            diagonal[row] = value
            for i in range(k):
                for j in range(k):
                    N[i, j] += h[i] * h[j] * value - h[i] * weighted[j] - weighted[i] * h[j]
            step = steps[row]
            for i in range(k):
                for j in range(k):
                    total = 0.0
                    for inner in range(k):
                        total += N[i, inner] * T[step, inner, j]
                    NT[i, j] = total
            for i in range(k):
                for j in range(k):
                    total = 0.0
                    for inner in range(k):
                        total += T[step, inner, i] * NT[inner, j]
                    N[i, j] = total


@kernel
def _times(space: StateSpace, vector: Floats, out: Floats, later: Floats, state: Floats, moved: Floats) -> None:
    """`later` gets what the rows from each one on ask of the state there. The state runs back in time, then forth."""
    h, T, Q, steps, initial, starts = space
    k = len(h)
    for task in range(len(starts) - 1):
        state.fill(0.0)
        for row in range(starts[task + 1] - 1, starts[task] - 1, -1):
            for i in range(k):
                later[row, i] = state[i] + h[i] * vector[row]
            for j in range(k):
                total = 0.0
                for i in range(k):
                    total += T[steps[row], i, j] * later[row, i]
                state[j] = total
        state.fill(0.0)
        for row in range(starts[task], starts[task + 1]):
            step, observed = steps[row], 0.0
            for i in range(k):
                total = 0.0
                for j in range(k):
                    gained = Q[step, i, j] if row > starts[task] else initial[task, i, j]
                    total += T[step, i, j] * state[j] + gained * later[row, j]
                moved[i] = total
                observed += h[i] * total
            for i in range(k):
                state[i] = moved[i]
            out[row] = observed


@kernel
def _form_gradient(
    space: StateSpace, columns: Floats, signs: Floats, gradient: Gradient, later: Floats, states: Floats
) -> None:
    """The two sweeps of `_times`, for all columns of a task."""
    h, T, Q, steps, initial, starts = space
    by_T, by_Q, by_initial = gradient
    k, width = len(h), len(signs)
    for task in range(len(starts) - 1):
        first, size = starts[task], starts[task + 1] - starts[task]
        later[size].fill(0.0)
        for index in range(size - 1, -1, -1):
            step = steps[first + min(index + 1, size - 1)]
            for column in range(width):
                for j in range(k):
                    total = h[j] * columns[first + index, column]
                    for i in range(k):
                        total += T[step, i, j] * later[index + 1, i, column]
                    later[index, j, column] = total
        states[1].fill(0.0)
        for index in range(size):
            step, now, before = steps[first + index], index % 2, 1 - index % 2
            for column in range(width):
                for i in range(k):
                    total = 0.0
                    for j in range(k):
                        gained = Q[step, i, j] if index else initial[task, i, j]
                        total += T[step, i, j] * states[before, j, column] + gained * later[index, j, column]
                    states[now, i, column] = total
            for i in range(k):
                for j in range(k):
                    square, cross = 0.0, 0.0
                    for column in range(width):
                        square += signs[column] * later[index, i, column] * later[index, j, column]
                        cross += signs[column] * later[index, i, column] * states[before, j, column]
                    if index:
                        by_Q[step, i, j] += square
                        by_T[step, i, j] += 2 * cross
                    else:
                        by_initial[i, j] += square
