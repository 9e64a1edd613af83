"""The parts that each prediction adds up from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lifelong_dask.data.table import Column
from lifelong_dask.encoding.encoder import Encoding
from lifelong_dask.methods.base import Parts
from lifelong_dask.model.model import Model
from lifelong_dask.numerics.arrays import Floats


def _owners(encoding: Encoding) -> list[str]:
    """The raw column behind each encoded one."""
    inputs = encoding.recipe.inputs
    return [inputs[feature.name][0] for feature in encoding.features for _ in feature.terms] + [
        "intercept"
    ] * encoding.recipe.intercept


def explain_rows(model: Model, tasks: Column, columns: Mapping[str, Column]) -> pd.DataFrame:
    """For each row: the intercept, each column's shared effect, the task, the groupings, the drifts, the exposure."""
    runs, back = model.by_task(tasks, model.with_usual_values(tasks, columns)[0])
    by_run = [[_named(model, parts) for parts in model.prior.explain(*run)] for run in runs]
    frames = [
        pd.concat(runs_of_output, ignore_index=True).iloc[back].reset_index(drop=True)
        for runs_of_output in zip(*by_run, strict=True)
    ]
    return pd.concat(dict(zip(model.class_names, frames, strict=True)), axis=1) if model.output_labels else frames[0]


def _named(model: Model, parts: Parts) -> pd.DataFrame:
    encoding = model.encoding
    groups = encoding.recipe.roles.groups
    owners = _owners(encoding)
    rows = len(parts.by_column)
    intercept = encoding.origin + encoding.unit * (parts.others.get("intercept", np.zeros(rows)))
    if encoding.recipe.intercept:
        intercept = intercept + encoding.unit * parts.by_column[:, -1]
    shared: dict[str, Floats] = {}
    for owner, values in zip(owners[: len(encoding.terms)], parts.by_column.T, strict=False):
        shared[owner] = shared.get(owner, 0.0) + encoding.unit * values
    named = {"intercept": intercept}
    others = {groups[key] if isinstance(key, int) else key: encoding.unit * part for key, part in parts.others.items()}
    others.pop("intercept", None)
    # A user's column may be called `task` or `drift` too.
    named |= {f"{name} (column)" if name in (*others, "intercept") else name: part for name, part in shared.items()}
    return pd.DataFrame(named | others)
