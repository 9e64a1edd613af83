"""The parts that each prediction adds up from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.table import Column
from lifelong_dask.models.base import Parts
from lifelong_dask.models.states import States
from lifelong_dask.predict.model import Model


def explain_rows(model: Model, tasks: Column, columns: Mapping[str, Column]) -> pd.DataFrame:
    """For each row: the intercept, each column's shared effect, the task, the groupings, the trends, the exposure."""
    runs, back = model.by_task(tasks, model.with_usual_values(tasks, columns)[0])
    by_run = [[_named(model, parts) for parts in _parts(model, *run)] for run in runs]
    frames = [
        pd.concat(runs_of_output, ignore_index=True).iloc[back].reset_index(drop=True)
        for runs_of_output in zip(*by_run, strict=True)
    ]
    return pd.concat(dict(zip(model.class_names, frames, strict=True)), axis=1) if model.output_labels else frames[0]


def _parts(model: Model, states: States, query: Batch) -> list[Parts]:
    by_output = model.prior.explain(states, query)
    if not model.knots:
        return by_output
    ((by_column, others),) = by_output
    change = model.predictor.predict(states, query).eta - by_column.sum(axis=1) - sum(others.values())
    return [Parts(by_column, others | {"direction": change})]


def _named(model: Model, parts: Parts) -> pd.DataFrame:
    encoding = model.encoding
    groups = encoding.recipe.roles.groups
    rows = len(parts.by_column)
    intercept = encoding.origin + encoding.unit * (parts.others.get("intercept", np.zeros(rows)))
    if encoding.recipe.intercept:
        intercept = intercept + encoding.unit * parts.by_column[:, -1]
    shared: dict[str, Floats] = {}
    for owner, values in zip(encoding.sources, parts.by_column.T, strict=False):
        shared[owner] = shared.get(owner, 0.0) + encoding.unit * values
    named = {"intercept": intercept}
    others = {groups[key] if isinstance(key, int) else key: encoding.unit * part for key, part in parts.others.items()}
    others.pop("intercept", None)
    # A user's column may be called `task` or `drift` too.
    named |= {f"{name} (column)" if name in (*others, "intercept") else name: part for name, part in shared.items()}
    return pd.DataFrame(named | others)
