"""Joint draws of the error of η under PL-F, with what tasks share apart from what is a task's own."""

from collections.abc import Sequence

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, indices_within, owners_of, times_own
from lifelong_dask.core.numerics.draws import Draws, symmetric_root
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.base import Errors
from lifelong_dask.models.mixed.blocks import Blocks, StateBlock
from lifelong_dask.models.mixed.terms.base import SharedWeights

# A shared path is drawn step by step. Rows that lie further ahead share its last value.
_MOST_STEPS = 5_000


def weight_errors(Z: Floats, roots: Floats, by_term: Sequence[SharedWeights], query: Batch, draws: Draws) -> Errors:
    """Of Zξ. A task whose rows have settled a weight no longer shares the prior's error in it."""
    loadings = roots.transpose(0, 2, 1) @ scipy.linalg.block_diag(*(part.loadings for part in by_term))
    keys = np.hstack([part.keys for part in by_term])
    shared = np.empty((len(query), keys.shape[1], draws.number))
    for index, column in enumerate(keys.T):
        shared[:, index] = draws.normal(column, "shared weights", index)
    own_roots = symmetric_root(np.eye(Z.shape[1]) - loadings @ loadings.transpose(0, 2, 1))
    own = own_roots @ draws.normals(query.task_keys, Z.shape[1], "own weights")
    return Errors(times_own(Z, query.starts, loadings @ shared), times_own(Z, query.starts, own))


def state_errors(blocks: Blocks, latest: Floats, covariances: Floats, query: Batch, draws: Draws) -> Errors:
    """Of what the states add, given their covariances at each task's latest time."""
    time, owners = query.rows.time, owners_of(query.sizes)
    assert time is not None
    covariances = covariances.copy()
    shared, own = np.zeros((2, len(time), draws.number))
    for block, span in blocks:
        if block.shared_from is not None:
            covariances[latest <= block.shared_from, span, span] = 0.0
            shared += _shared_path(block, latest[owners], time, draws)
    states = symmetric_root(covariances) @ draws.normals(query.task_keys, blocks.size, "states")
    order, turns, since = np.lexsort((time, owners)), indices_within(query.sizes), latest.copy()
    for turn in range(query.sizes.max(initial=0)):
        rows = order[turns == turn]
        tasks = owners[rows]
        T, Q = blocks.between(since[tasks], time[rows]).of()
        for block, span in blocks:
            if block.shared_from is not None:
                Q[:, span, span] = 0.0
        steps = draws.normals(query.task_keys[tasks], blocks.size, "steps", turn)
        states[tasks], since[tasks] = T @ states[tasks] + symmetric_root(Q) @ steps, time[rows]
        own[rows] = np.array(blocks.loading) @ states[tasks]
    return Errors(shared, own)


def _shared_path(block: StateBlock, latest: Floats, time: Floats, draws: Draws) -> Floats:
    """What the path has done since each row's task last saw it. Its steps are the same whichever rows are asked."""
    process, size = block.process, len(block.initial)

    def step_of(times: Floats) -> Floats:
        return np.clip(np.rint((times - (block.shared_from or 0.0)) / process.step), 0, _MOST_STEPS)

    asked, seen = step_of(time).astype(np.int64), step_of(latest).astype(np.int64)
    path = draws.normals(np.arange(asked.max(initial=0) + 1, dtype=np.uint64), size, "path", block.part)
    (T,), (Q,) = process.discretised(np.array([process.step]))
    path[0], root = symmetric_root(block.initial) @ path[0], symmetric_root(Q)
    for step in range(1, len(path)):
        path[step] = T @ path[step - 1] + root @ path[step]
    seen = np.minimum(seen, asked)
    known = process.discretised((asked - seen) * process.step)[0] @ path[seen] * (seen > 0)[:, None, None]
    return np.array(process.loading) @ (path[asked] - known)
