"""The perceptron on a stream of one task's raw rows."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_FEATURES
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.table import Column
from lifelong_dask.evaluate.bounds.classical import mistake_bound, widest_margin
from lifelong_dask.models.paper.perceptron import perceive
from lifelong_dask.predict.model import Model

# The mistake bound needs every row at once, so it is given for streams of up to this many numbers.
_MOST_KEPT = 5_000_000


class OnlineSummary(TypedDict):
    rows: int
    mistakes: int
    start: str
    separable: bool | None
    mistake_bound: float | None
    margin: NotRequired[float]
    radius: NotRequired[float]


class OnlineLearner:
    """With a model, rows take its encoding. Without one, numbers stay as they are, beside a constant,
    and each category gets a weight when it first appears."""

    def __init__(self, model: Model | None, from_zero: bool = False) -> None:
        self._model = model
        self._terms: dict[tuple[str, str | None], int] = {}
        self._start: Floats = np.zeros(model.encoding.dim if model else 1)
        if model and not from_zero:
            assert model.perceptron_start is not None
            self._start = model.perceptron_start
        self._theta = self._start.copy()
        self._seen: list[tuple[Floats, Floats]] | None = []
        self.rows = self.mistakes = 0

    def feed(self, features: Mapping[str, Column], y: Floats) -> Floats:
        """The ±1 prediction for each row, made before its label is used."""
        X = self._model.encoding.matrix(features, len(y)) if self._model else self._grow(features, len(y))
        self._theta = _padded(self._theta, X.shape[1])
        predictions = perceive(self._theta, X, y)
        self.rows, self.mistakes = self.rows + len(y), self.mistakes + int((predictions != y).sum())
        if self._seen is not None:
            self._seen.append((X, y))
            self._seen = self._seen if self.rows * X.shape[1] <= _MOST_KEPT else None
        return predictions

    def _grow(self, features: Mapping[str, Column], rows: int) -> Floats:
        values: dict[tuple[str, str | None], Any] = {}
        for name, column in features.items():
            if column.kind == "text":
                values |= {
                    (name, label): column.values == code for code, label in enumerate(column.labels[:MAX_FEATURES])
                }
            else:
                values[name, ""] = np.nan_to_num(column.values)
            if column.missing.any():
                values[name, None] = column.missing
        for term in values:
            self._terms.setdefault(term, len(self._terms) + 1)
        if len(self._terms) >= MAX_FEATURES:
            raise InputError(f"The stream has over {MAX_FEATURES:,} features and categories, which is the limit.")
        X = np.zeros((rows, len(self._terms) + 1))
        X[:, 0] = 1.0
        for term, entries in values.items():
            X[:, self._terms[term]] = entries
        return X

    def summary(self) -> OnlineSummary:
        """`separable` is None for a stream that was too long to keep."""
        result: OnlineSummary = {
            "rows": self.rows,
            "mistakes": self.mistakes,
            "start": "prior" if self._start.any() else "zero",
            "separable": None,
            "mistake_bound": None,
        }
        if not self._seen:
            return result
        dim = len(self._theta)
        X = np.concatenate([_padded(rows, dim) for rows, _ in self._seen])
        separator = widest_margin(X, np.concatenate([y for _, y in self._seen]))
        if separator is None:
            return {**result, "separable": False}
        radius = float(np.linalg.norm(X, axis=1).max())
        bound = mistake_bound(_padded(self._start, dim), *separator, radius)
        return {**result, "separable": True, "mistake_bound": bound, "margin": separator[1], "radius": radius}


def _padded(values: Floats, dim: int) -> Floats:
    return np.concatenate([values, np.zeros((*values.shape[:-1], dim - values.shape[-1]))], axis=-1)
