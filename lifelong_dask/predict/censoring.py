"""Targets that are only lower limits, as sales are on a day out of stock.

Such a row gets a value that is drawn from its predictive distribution above the limit. Fitting and drawing in turn
is stochastic EM (Celeux and Diebolt 1985), after which any model can learn from the filled-in rows.
"""

from dataclasses import replace

import numpy as np
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Keys, indices_within
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.numerics.hashing import mix
from lifelong_dask.core.numerics.quantiles import interpolated
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.encoding.roles import censored_rows
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.prediction.predictor import Predictor
from lifelong_dask.models.states import States

# A task's rows are filled in this many stretches, each given the earlier ones and a few sweeps over itself.
_STRETCHES = 12
_SWEEPS = 3
_LEVELS = scipy.special.ndtr(np.linspace(-3.5, 3.5, 15))


def refuse_censored(recipe: Recipe, what: str) -> None:
    if recipe.roles.censored:
        raise InputError(
            f"{what} needs each row's true target, which is not known where {recipe.roles.censored!r} is true."
        )


def filled(table: Table, predictor: Predictor, states: States | None = None) -> Table:
    """`states` are of the table's tasks before these rows."""
    encoding, prior = predictor.encoding, predictor.prior
    target, role = encoding.recipe.target, encoding.recipe.roles.censored or ""
    if not (censored := censored_rows(table.columns[role])).any():
        return table
    limits, batch = table.columns[target].values, encoding.batch(table)
    y, indices = limits.copy(), indices_within(table.sizes)
    keys = np.repeat(table.keys, table.sizes) + mix(indices.astype(np.uint64)) + table.columns[target].bits()
    stretches = indices // np.repeat(np.maximum(-(-table.sizes // _STRETCHES), _STRETCHES), table.sizes)
    states = prior.start(len(table)) if states is None else states

    def shown(rows: np.ndarray) -> Batch:
        part = batch.select_rows(rows)
        return Batch.of_rows(part.rows._replace(y=encoding.labels({target: Column("number", y[rows])})), part.sizes)

    for stretch in range(stretches.max() + 1):
        rows = stretches == stretch
        for sweep in range(_SWEEPS if (asked := rows & censored).any() else 0):
            predictive = predictor.predict(prior.update(states, shown(rows)), batch.select_rows(asked))
            y[asked] = _drawn_above(predictive, limits[asked], keys[asked], sweep)
        states = prior.update(states, shown(rows))
    return replace(table, columns=table.columns | {target: Column("number", y)}, known_statistics=None)


def _drawn_above(predictive: Predictive, limits: Floats, keys: Keys, sweep: int) -> Floats:
    quantiles = np.asarray(predictive.quantiles(_LEVELS))
    # A whole number stands for everything that rounds to it.
    edges = limits - 0.5 * (predictive.family.possible(np.array([0.25]))[0] == 0)
    left = np.clip((quantiles < edges[:, None]).sum(axis=1) - 1, 0, len(_LEVELS) - 2)
    low, high = (quantiles[np.arange(len(left)), index] for index in (left, left + 1))
    scores = scipy.special.ndtri(_LEVELS)
    score = scores[left] + (scores[1] - scores[0]) * np.clip((edges - low) / np.maximum(high - low, 1e-300), 0, 1)
    ranks = 1 - scipy.special.ndtr(-score) * Draws(1, sweep).uniform(keys, "censored")[:, 0]
    drawn = interpolated(quantiles, np.minimum(ranks, 1 - 1e-6)[:, None], _LEVELS)[:, 0]
    return np.maximum(predictive.family.possible(drawn), limits)
