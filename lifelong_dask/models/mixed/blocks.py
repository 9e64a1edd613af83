"""The terms' blocks of states, joined into the one state that the Kalman filter follows in each task."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.kalman import Loading, StateSpace
from lifelong_dask.data.batch import Batch


class Process(Protocol):
    @property
    def loading(self) -> Loading:
        """What each of its k states adds to η."""

    @property
    def step(self) -> float:
        """A typical time between rows."""

    def discretised(self, gaps: Floats) -> tuple[Floats, Floats]:
        """Over each gap in time: the transition T and the covariance Q that is gained, both of shape (gaps, k, k)."""


class StateBlock(NamedTuple):
    process: Process
    # The states' covariance before a task has shown a row.
    initial: Floats
    # The column of `explain` that takes what the states add.
    part: str
    # For states that all tasks share: the time up to which they are known. After it, each task estimates them for
    # itself from its later rows, so that its predictions never depend on which other tasks have been observed.
    shared_from: float | None = None

    def gaps(self, since: Floats, until: Floats) -> Floats:
        if self.shared_from is None:
            return np.where(np.isfinite(since), until - since, 0.0)
        return np.maximum(until - np.maximum(since, self.shared_from), 0.0)


class Moves(NamedTuple):
    """The distinct ways in which rows' states move, and which of them is each row's."""

    transitions: Floats  # T, (ways, k, k)
    innovations: Floats  # Q, (ways, k, k)
    steps: Ints

    def of(self, rows: Ints | slice = slice(None)) -> tuple[Floats, Floats]:
        """T and Q for each of these rows."""
        return self.transitions.take(self.steps[rows], axis=0), self.innovations.take(self.steps[rows], axis=0)

    def reach(self, loading: Loading) -> Floats:
        """What each state before the move adds to each row's η."""
        return (np.array(loading) @ self.transitions).take(self.steps, axis=0)


class Blocks:
    def __init__(self, blocks: Iterable[StateBlock | None]) -> None:
        # Saved states rely on this order.
        self._blocks = sorted(filter(None, blocks), key=lambda block: block.shared_from is not None)
        self.loading: Loading = tuple(value for block in self._blocks for value in block.process.loading)
        self.size = len(self.loading)

    def __iter__(self) -> Iterator[tuple[StateBlock, slice]]:
        """Each block with its slice of the state."""
        first = 0
        for block in self._blocks:
            yield block, slice(first, first := first + len(block.initial))

    def initial(self) -> Floats:
        return self._joined([block.initial[None] for block in self._blocks], 1)[0]

    def between(self, since: Floats, until: Floats) -> Moves:
        """From each time to the other. `since` is −∞ for a task without rows."""
        gaps = [block.gaps(since, until) for block in self._blocks]
        steps = pd.factorize(gaps[0])[0]
        for further in (each for each in gaps[1:] if each.any()):
            indices, distinct = pd.factorize(further)
            steps = pd.factorize(steps * len(distinct) + indices)[0]
        examples = np.zeros(steps.max(initial=-1) + 1, dtype=np.int64)
        examples[steps] = np.arange(len(steps))
        return self._moves([each[examples] for each in gaps], steps)

    def state_space(self, batch: Batch) -> StateSpace | None:
        """For tasks that have shown no earlier rows, and blocks that are not shared."""
        if not self.size:
            return None
        gaps, steps = batch.cached(_distinct_gaps)
        moves = self._moves([gaps] * len(self._blocks), steps)
        return StateSpace(self.loading, *moves, np.tile(self.initial(), (len(batch), 1, 1)), batch.starts)

    def _moves(self, gaps: list[Floats], steps: Ints) -> Moves:
        by_block = [block.process.discretised(each) for block, each in zip(self._blocks, gaps, strict=True)]
        T, Q = (self._joined(list(diagonal), len(gaps[0])) for diagonal in zip(*by_block, strict=True))
        return Moves(T, Q, steps.astype(np.int64, copy=False))

    def _joined(self, diagonal: list[Floats], count: int) -> Floats:
        if len(diagonal) == 1:
            return diagonal[0]
        matrices = np.zeros((count, self.size, self.size))
        for (_, span), block in zip(self, diagonal, strict=True):
            matrices[:, span, span] = block
        return matrices


def _distinct_gaps(batch: Batch) -> tuple[Floats, Ints]:
    indices, gaps = pd.factorize(batch.gaps)
    return gaps, indices
