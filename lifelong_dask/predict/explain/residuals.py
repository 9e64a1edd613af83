"""Fitted values and residuals, for diagnostics."""

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import indices_within
from lifelong_dask.data.table import Table
from lifelong_dask.models.prediction.ranks import normal_scores, one_step_forecasts
from lifelong_dask.predict.model import Model


def residuals(model: Model, table: Table) -> pd.DataFrame:
    """A task is fitted to its rows in the table. With a time, each row is predicted from those before it."""
    prior, batch = model.prior, model.encoding.batch(table)
    if model.encoding.period:
        parts = one_step_forecasts(
            model.predictor, prior.start(len(table)), batch, indices_within(table.sizes), table.rows
        )
    else:
        parts = iter([(np.arange(table.rows), model.predictor.predict(prior.adapt(batch), batch), batch)])
    found = np.empty((table.rows, 3))
    for rows, predictive, query in parts:
        if (chances := predictive.probabilities) is None:
            fitted, actual = predictive.mean, model.encoding.decode(query.y)
        elif chances.shape[1] == 2:
            fitted, actual = chances[:, 1], (query.y > 0) * 1.0
        else:
            fitted, actual = chances[np.arange(len(chances)), query.y.astype(np.int64)], np.ones(len(chances))
        found[rows] = np.column_stack([fitted, actual - fitted, normal_scores(predictive, query)])
    return pd.DataFrame(found, columns=["fitted", "residual", "quantile_residual"])
