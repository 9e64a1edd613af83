"""The model of one task, which `adapt` returns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from lifelong_dask.app.estimators.inputs import as_series, class_labels, given_ids, model_columns, one_task, warn
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.options import QuantileOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.encoding.spelling import plain_value
from lifelong_dask.data.families.base import flattening
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.io.readers.formats import as_pandas
from lifelong_dask.io.readers.sheet import cell_text
from lifelong_dask.models.prediction.predictive import Predictive, check_level
from lifelong_dask.models.states import States
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model

_Answer = TypeVar("_Answer")


class _TaskModel:
    def __init__(self, model: Model, states: States, names: Sequence[str] = ()) -> None:
        self._names = names
        self._model = replace(model, known=KnownTasks(pd.Index([""], dtype=object), states))
        self.n_support_ = int(states.sizes[0])
        self.coef_, intercept = model.encoding.coefficients(states.weights[0])
        self.intercept_ = intercept if np.ndim(intercept) else float(intercept)
        self.coef_names_ = np.array(model.encoding.term_names, dtype=object)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._model.method}, adapted on {self.n_support_} rows>"

    def _predict(self, X: Any) -> Predictive:
        X = as_pandas(X)
        columns, rows = model_columns(self._model, X)
        ids = given_ids(self._model, X) if self._names and rows else None
        if ids and (others := sorted(set(map(plain_value, ids.labels)) - set(map(plain_value, self._names)))):
            warn([f"This is the model of task {listing(self._names, 3)}, but X has rows of {listing(others, 3)}."])
        return self._model.predict(one_task(rows), columns)


class TaskRegressor(_TaskModel):
    """One task's regression model, as `LifelongRegressor.adapt` and `.task` return it.

    Attributes
    ----------
    coef_, intercept_
        In the units of the user's columns. If the prior has `curved_features_`, predictions also include
        the curve that all tasks share in those columns.
    coef_names_
        The name of each coefficient: a column, `column=category` or `column is missing`.
    n_support_
        The number of rows that the task was adapted on.
    """

    def predict(self, X: Any) -> Floats:
        return self._predict(X).mean

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of an interval that holds a row's target with probability `level`."""
        return interval(self._model, self._predict(X), level)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float]) -> Floats:
        """A column for each level."""
        return quantiles_of(self._model, self._predict(X), quantiles)

    def score(self, X: Any, y: Any) -> float:
        """R², as scikit-learn's regressors give it."""
        return r_squared(y, self.predict(X), X=X)


class TaskClassifier(_TaskModel):
    """One task's classifier, as `LifelongClassifier.adapt` and `.task` return it.

    It has `classes_` and the attributes of `TaskRegressor`. Its coefficients give `decision_function`.
    """

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(class_labels(self._model))

    def decision_function(self, X: Any) -> Floats:
        """Positive for `classes_[1]`."""
        return decisions(self._model, self._predict(X))

    def predict(self, X: Any) -> NDArray[Any]:
        return class_labels(self._model)[self._predict(X).likeliest()]

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. Few support rows give cautious probabilities."""
        return probabilities(self._model, self._predict(X))

    def score(self, X: Any, y: Any) -> float:
        """The accuracy."""
        return accuracy(y, self.predict(X), X=X)


def probabilities(model: Model, prediction: Predictive) -> Floats:
    """In the sorted order of the labels."""
    return np.asarray(prediction.probabilities)[:, np.argsort(class_labels(model))]


def probability_interval(
    model: Model, prediction: Predictive, deviations: Floats, level: float
) -> tuple[Floats, Floats]:
    """The least and the greatest probability while η moves within its own interval."""
    check_level(level)
    chances = np.asarray(prediction.probabilities)
    deviations = deviations.reshape(len(chances), -1)
    shifts = scipy.special.ndtri((1 + level) / 2) * np.linspace(-1, 1, 9)[:, None, None] * deviations
    each_apart = bool(model.output_labels)
    log_odds = scipy.special.logit(chances if each_apart else np.minimum(np.cumsum(chances, axis=1)[:, :-1], 1.0))
    # The probabilities are means over η, which flattens their log odds. The usual factor is too large for a rare class,
    # so the interval spans the readings with and without it.
    moved = scipy.special.expit(np.concatenate([log_odds + shifts, flattening(deviations**2) * log_odds + shifts]))
    moved = moved if each_apart else np.diff(moved, axis=2, prepend=0.0, append=1.0)
    order = np.argsort(class_labels(model))
    return moved.min(axis=0)[:, order], moved.max(axis=0)[:, order]


def decisions(model: Model, prediction: Predictive) -> Floats:
    if isinstance(model.family, Binary):
        return prediction.eta
    logarithms = np.log(np.maximum(probabilities(model, prediction), 1e-300))
    return logarithms if logarithms.shape[1] > 2 else logarithms[:, 1] - logarithms[:, 0]


def interval(model: Model, prediction: Predictive, level: float) -> tuple[Floats, Floats]:
    return with_uncertainty(model, prediction.interval(level))


def quantiles_of(model: Model, prediction: Predictive, levels: Sequence[float]) -> Floats:
    return with_uncertainty(
        model, prediction.quantiles(QuantileOptions.checked(quantiles=np.ravel(levels).tolist()).levels())
    )


def with_uncertainty(model: Model, answer: _Answer | None) -> _Answer:
    if answer is None:
        raise InputError(f"{model.method} gives no intervals. Fit with method='pl-f' or method='auto'.")
    return answer


def _labelled(y: Any, predictions: NDArray[Any], weights: Any, X: Any) -> tuple[Any, Any, Any]:
    y = as_series(y, "y", len(predictions), X)
    known = y.notna().to_numpy()
    if not known.all():
        warn([f"Left out {plural(int((~known).sum()), 'row')} with no target."])
    return y[known].to_numpy(), predictions[known], None if weights is None else np.asarray(weights)[known]


def r_squared(y: Any, predictions: Floats, weights: Any = None, X: Any = None) -> float:
    y, predictions, weights = _labelled(y, predictions, weights, X)
    return float(r2_score(y, predictions, sample_weight=weights))


def accuracy(y: Any, predictions: NDArray[Any], weights: Any = None, X: Any = None) -> float:
    """scikit-learn's own refuses labels such as 0.5 and 2.5."""
    y, predictions, weights = _labelled(y, predictions, weights, X)
    if predictions.dtype == object:
        y = np.array(list(map(cell_text, y)), dtype=object)
    return float(np.average(y == predictions, weights=weights))
