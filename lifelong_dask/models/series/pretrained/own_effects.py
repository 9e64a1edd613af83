"""What known covariates do in one series: a ridge regression on each context alone, the paper's base learner.

It regresses changes on changes, a season apart, so that neither the level nor the season passes for an effect.
"""

from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.gaps import decays, mean, older, zeroed

# Penalties on a covariate's line and on its two bends, for noise of variance 1.
_PENALTIES = (3.0, 30.0, 30.0)
# In standard deviations of the context. Beyond this, a covariate counts as if it were there.
_FARTHEST = 6.0
# A covariate's deviation in a context counts as at least this share of the panel's.
_LEAST_DEVIATION = 0.3


class OwnEffects(NamedTuple):
    # Of shape (origins, ages), and for each row.
    past: Floats
    ahead: Floats
    # For each row: how much the effect differs if it is learned from the latest periods.
    lately: Floats
    # For each origin: the share of the changes' variance that it explains.
    explained: Floats


def own_effects(z: Floats, x: Floats, owners: Ints, x_ahead: Floats, cycles: Cycles) -> OwnEffects:
    """`x` has the shape (origins, ages, covariates), in the panel's standard deviations."""
    if not x.shape[2]:
        none = np.zeros(len(owners), z.dtype)
        return OwnEffects(np.zeros_like(z), none, none, np.zeros(len(z), z.dtype))
    x = np.ascontiguousarray(x.transpose(2, 0, 1), z.dtype)
    centre = zeroed(mean(x, axis=2))
    deviation = np.maximum(np.sqrt(zeroed(mean(np.square(x - centre[..., None]), axis=2))), _LEAST_DEVIATION)
    past = _with_bends(zeroed(x - centre[..., None]) / deviation[..., None]).transpose(1, 0, 2)
    ahead = _with_bends((x_ahead.T.astype(z.dtype) - centre[:, owners]) / deviation[:, owners]).T
    season = cycles.first if cycles.is_fast else 1
    # Neighbouring hours err together, so they are less evidence than their number.
    penalty = np.diag(np.repeat(_PENALTIES, len(x))) * max(season / 6, 1)
    differences = [
        (past - older(past.reshape(-1, z.shape[1]), lag).reshape(past.shape), z - older(z, lag))
        for lag in (season, 3 * season)
    ]
    columns, changes = (np.concatenate(parts, axis=-1) for parts in zip(*differences, strict=True))
    slow, quick = np.tile(decays((max(30 * season, 60), max(6 * season, 12)), z), (2, 1)).T / 2
    known = ~np.isnan(changes)
    columns, changes = np.where(known[:, None], columns, 0), zeroed(changes)

    def solved(recency: Floats, start: Floats, strength: float) -> Floats:
        """One step of Huber's regression from `start`, and drawn toward it."""
        left = changes - (start[:, None, :] @ columns)[:, 0]
        usual = (np.abs(left) @ recency / (known @ recency + 1e-9) + 1e-3)[:, None]
        weighted = columns * (known * recency / (usual * np.maximum(1.5 * usual, np.abs(left))))[:, None, :]
        gram = (weighted @ columns.transpose(0, 2, 1)).astype(np.float64)
        ridge = strength * penalty / np.square(usual[:, :, None]) + 1e-5 * gram * np.eye(len(penalty))
        return start + np.linalg.solve(gram + ridge, weighted @ left[:, :, None])[:, :, 0].astype(z.dtype)

    weights = solved(slow, solved(slow, np.zeros(past.shape[:2], z.dtype), 1.0), 3.0)
    left = changes - (weights[:, None, :] @ columns)[:, 0]
    explained = 1 - (np.square(left) * known) @ slow / (np.square(changes) @ slow + 1e-9)
    lately = solved(quick, weights, 3.0) - weights
    by_row = (np.einsum("rc,rc->r", ahead, each[owners]) for each in (weights, lately))
    effect, change = by_row
    recent = np.einsum("oc,oc->o", (past @ decays((max(season, 2),), z))[..., 0], lately) / (
        1.443 * max(season, 2) + 0.5
    )
    return OwnEffects((weights[:, None, :] @ past)[:, 0], effect, change - recent[owners], np.clip(explained, -1, 1))


def _with_bends(x: Floats) -> Floats:
    x = np.clip(x, -_FARTHEST, _FARTHEST)
    return np.concatenate([x, np.maximum(x - 0.5, 0), np.maximum(-x - 0.5, 0)])
