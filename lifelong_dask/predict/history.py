"""The known tasks' recent targets, for pages."""

import numpy as np
import pandas as pd

from lifelong_dask.core.limits import MOST_SHOWN_TASKS
from lifelong_dask.core.numerics.arrays import Texts
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.table import Table
from lifelong_dask.predict.model import Model

_MOST_ROWS = 120


def recent_rows(model: Model) -> pd.DataFrame:
    """With task, time and y, or for classes `is_last`. Empty if the model keeps no rows."""
    recent = np.empty((0, 0, 2)) if model.known.recent is None else model.known.recent
    kept = ~np.isnan(recent[..., 0])
    frame = pd.DataFrame(recent[kept], columns=["time", "is_last" if model.class_names else "y"])
    return frame.assign(task=model.known.ids.to_numpy()[np.nonzero(kept)[0]])


def last_rows(table: Table, recipe: Recipe, tasks: Texts) -> pd.DataFrame:
    """The same from the rows themselves, of those tasks."""
    table = table.take(np.flatnonzero(pd.Index(table.tasks).isin(tasks))).last_rows(_MOST_ROWS)
    frame = pd.DataFrame({"task": np.repeat(table.tasks, table.sizes)}, dtype=object)
    frame["time"], target = table.columns[recipe.roles.time or ""].values, table.columns[recipe.target]
    if recipe.classes:
        return frame.assign(is_last=(target.decoded() == recipe.classes[-1]) * 1.0)
    return frame.assign(y=target.values)


def first_tasks(model: Model) -> Texts:
    """Those that a page has room for."""
    return np.sort(model.known.ids.to_numpy())[:MOST_SHOWN_TASKS]
