"""Zeros that are a state of their own, as closed days are. A regression would take them for effects."""

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Mask, owners_of
from lifelong_dask.core.records.inference import ClosedRows
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Table

# A gap parts zero from a task's other values: few of those lie below this share of their median, or are small counts.
_FEW, _GAP, _LEAST_COUNT = 0.05, 0.1, 4


def closed_mask(encoding: Encoding, sample: Table) -> Mask:
    recipe = encoding.recipe
    y = sample.columns[recipe.target].values
    if recipe.classes or recipe.roles.trials or y.min() != 0 or not y.any():
        return np.zeros(sample.rows, dtype=bool)
    by_task = pd.Series(np.where(y > 0, y, np.nan)).groupby(owners := owners_of(sample.sizes))
    low, median = (by_task.quantile(share).to_numpy()[owners] for share in (_FEW, 0.5))
    apart = (low > _GAP * median) & ((low >= _LEAST_COUNT) | (y % 1).any())
    # Most zeros decide for all, so that the rows that stay are not picked by their own values.
    return (y == 0) & (apart[y == 0].mean() > 1 / 2)


def described(encoding: Encoding, sample: Table, closed: Mask) -> ClosedRows:
    columns, levels = encoding.recipe.prepared(sample.columns), {}
    for feature in (each for each in encoding.features if each.terms and not each.terms[0].continuous):
        always = pd.Series(closed).groupby(columns[feature.name].decoded()).all()
        if names := [level if feature.levels else f"{level:g}" for level in always.index[always]]:
            levels[feature.name] = tuple(names)
    return ClosedRows(share=float(closed.mean()), levels=levels)
