"""How the errors of forecasts go together, over tasks and periods. The interval of a total rests on this.

A small error that many tasks share outweighs all their own, so it is measured in backtests and not taken from a model.
Each row keeps its own distribution, and only its rank in that is drawn jointly (a Gaussian copula).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Keys, Mask
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.numerics.hashing import mix, text_keys
from lifelong_dask.core.records.prior import SharedShare, Shock
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import id_parts

# One outlier must not pass for an error that all share.
FARTHEST_SCORE = 3.0
MOST_SHARED = 0.97


def _periods(encoding: Encoding, time: Floats) -> Floats:
    assert encoding.recipe.frequency
    return np.rint(encoding.recipe.frequency.periods(time)) + 0.0


def cluster_keys(
    shares: Sequence[SharedShare], encoding: Encoding, tasks: Column, columns: Mapping[str, Column]
) -> Iterator[Keys]:
    """For each share, a key that is equal for the rows that have it in common."""
    roles = encoding.recipe.roles
    periods = mix(_periods(encoding, columns[roles.time or ""].values).view(np.uint64))
    parts = id_parts(tasks.labels) if any(each.scope == "part" for each in shares) else []
    for each in shares:
        if each.scope == "group":
            keys = columns[roles.groups[each.index]].level_keys()
        elif each.column:
            keys = columns[each.column].level_keys()
        elif each.scope == "part":
            keys = text_keys([found[each.index % len(found)] for found in parts])[tasks.values]
        else:
            keys = tasks.bits() * np.uint64(each.scope == "task")
        yield keys if each.lasting else mix(keys + periods)


def _drawn_shares(shares: Sequence[SharedShare], draws: Draws) -> Floats:
    """Of shape (shares, draws), from each one's posterior. A total then has Student's tails, and no row changes."""
    drawn = np.array([np.full(draws.number, each.share) for each in shares]).reshape(len(shares), draws.number)
    for index, each in enumerate(shares):
        if each.df:
            chances = draws.uniform(np.array([index], dtype=np.uint64), "share")[0]
            drawn[index] *= each.df / scipy.special.chdtri(each.df, chances)
    return drawn * MOST_SHARED / np.maximum(drawn.sum(axis=0), MOST_SHARED)


def joint_ranks(
    shares: Sequence[SharedShare],
    encoding: Encoding,
    tasks: Column,
    columns: Mapping[str, Column],
    known: Mask,
    modelled: Callable[[Draws], Floats] | None,
    draws: Draws,
) -> Floats:
    """Of shape (rows, draws). The backtests measured later rows of known tasks. Other rows are drawn as modelled."""
    name = encoding.recipe.roles.time or ""
    time = columns[name].values + 0.0
    ties = pd.Series(time).groupby([tasks.values, time]).cumcount().to_numpy(np.uint64)
    rows = mix(tasks.bits() + mix(time.view(np.uint64) + ties))
    drawn = _drawn_shares(shares, draws)
    z = np.sqrt(1 - drawn.sum(axis=0)) * draws.normal(rows, "noise")
    for each, share, keys in zip(shares, drawn, cluster_keys(shares, encoding, tasks, columns), strict=True):
        z += np.sqrt(share) * draws.normal(keys, each.scope, each.index, each.lasting)
    measured = known & (time > encoding.end)
    if measured.all() or modelled is None:
        return scipy.special.ndtr(z)
    return np.where(measured[:, None], scipy.special.ndtr(z), modelled(draws))


def shock_moves(
    shares: Sequence[SharedShare],
    shocks: Sequence[Shock],
    encoding: Encoding,
    columns: Mapping[str, Column],
    latest: Floats,
) -> Floats:
    """The mean and deviation of each row's normal score, given the periods that only other tasks have shown."""
    periods = _periods(encoding, columns[encoding.recipe.roles.time or ""].values)
    seen = np.where(np.isfinite(latest), _periods(encoding, np.nan_to_num(latest, neginf=0.0)), -np.inf)
    lasting, passing = (
        sum(each.share for each in shares if (each.scope, each.lasting) == ("all", kind)) for kind in (True, False)
    )
    means, variances = np.zeros(len(periods)), np.ones(len(periods))
    for shock in shocks:
        covariances = (seen < shock.period) * (
            lasting * (periods >= shock.period) + passing * (periods == shock.period)
        )
        of_mean = lasting + passing + (1 - lasting - passing) / shock.tasks
        means += covariances / of_mean * shock.score
        variances *= 1 - covariances**2 / of_mean
    return np.column_stack([means, np.sqrt(variances)])
