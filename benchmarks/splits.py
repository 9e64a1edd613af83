"""The splits on which we and the peers are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import plain
from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.core.numerics.arrays import Floats, Mask
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.data.table import Rows
from lifelong_dask.io.catalogue.entries import CATALOGUE
from lifelong_dask.io.readers.reader import file_chunks, infer_schema, schema_rows, wanted_names

DATASETS = ("schools", "landmine", "exam", "hsb", "contraception")
FEW_ROWS = {name: 40 if name == "landmine" else 10 for name in DATASETS}


@dataclass(frozen=True)
class Data:
    X: pd.DataFrame
    y: Floats
    tasks: np.ndarray  # numbered in the order of the file
    classification: bool
    future: int


@cache
def load(name: str) -> Data:
    entry = CATALOGUE[name]
    options = ColumnOptions(task=entry.task, target=entry.target, features=entry.features)
    schema, chunks = infer_schema(file_chunks(entry.fetch(), wanted_names(options), options, []), options, name)
    rows = Rows.concatenate([schema_rows(chunk, schema, []) for chunk in chunks])
    frame = pd.DataFrame({key: c.labels[c.values] if c.kind == "text" else c.values for key, c in rows.columns.items()})
    y, tasks = frame.pop(schema.target), pd.factorize(rows.tasks.to_pandas())[0]
    classification, order = y.nunique() == 2, np.argsort(tasks, kind="stable")
    future = entry.paper.future if entry.paper else round(0.3 * (tasks.max() + 1))
    target = (y == y.max() if classification else y).to_numpy(dtype=float)
    return Data(frame.iloc[order].reset_index(drop=True), target[order], tasks[order], classification, future)


@dataclass(frozen=True)
class Split:
    """A future task is scored on the second half of its shuffled rows, and adapts on some of the first."""

    data: Data
    observed: Mask
    support: Mask
    query: Mask

    @staticmethod
    def draw(name: str, seed: int, rows: int | None) -> "Split":
        """`rows` of None is the whole first half."""
        data, rng = load(name), np.random.default_rng(seed)
        sizes = np.bincount(data.tasks)
        future = np.isin(data.tasks, rng.permutation(len(sizes))[: data.future])
        places = np.concatenate([np.argsort(rng.permutation(size)) for size in sizes])
        half = sizes[data.tasks] // 2
        return Split(
            data,
            ~future,
            future & (places < (half if rows is None else np.minimum(half, rows))),
            future & (places >= half),
        )

    def score(self, predictions: Floats) -> float:
        """The mean over future tasks of the MSE or the AUC."""
        y, tasks = self.data.y[self.query], self.data.tasks[self.query]
        labels, metric = (2 * y - 1, "auc") if self.data.classification else (y, "mse")
        masks = [tasks == task for task in np.unique(tasks)]
        return float(
            np.nanmean(
                [plain.score((predictions[rows, None], labels[rows]), np.ones(1), metric, 1.0) for rows in masks]
            )
        )

    def fit(self, method: str = "auto", **options: Any) -> Any:
        """Our estimator, on the observed tasks alone."""
        data, estimator = self.data, LifelongClassifier if self.data.classification else LifelongRegressor
        return estimator(method, **options).fit(
            data.X[self.observed], data.y[self.observed], tasks=data.tasks[self.observed]
        )

    def predict(self, model: Any, predict: Callable[[Any, pd.DataFrame], Any] | None = None) -> Floats:
        """For the query rows, by each future task's adapted model."""
        data, parts = self.data, []
        for task in np.unique(data.tasks[self.query]):
            support, query = self.support & (data.tasks == task), data.X[self.query & (data.tasks == task)]
            adapted = model.adapt(data.X[support], data.y[support])
            parts.append(
                predict(adapted, query)
                if predict
                else adapted.decision_function(query)
                if data.classification
                else adapted.predict(query)
            )
        return np.concatenate(parts)
