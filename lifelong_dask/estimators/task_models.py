"""The model of one task, which `adapt` returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from lifelong_dask.core.arrays import Floats
from lifelong_dask.datasets.sheet import cell_text
from lifelong_dask.errors import InputError
from lifelong_dask.estimators.inputs import as_series, class_labels, design_rows, one_task, warn
from lifelong_dask.methods.base import Adapted, Prediction
from lifelong_dask.phrases import plural
from lifelong_dask.selection.model import Model


class _TaskModel:
    def __init__(self, model: Model, adapted: Adapted, support_rows: int) -> None:
        self._model, self._adapted, self.n_support_ = model, adapted, support_rows
        self.coef_, intercept = model.encoding.coefficients(adapted.weights[0])
        self.intercept_ = float(intercept)
        self.coef_names_ = np.array(model.encoding.term_names, dtype=object)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._model.method}, adapted on {self.n_support_} rows>"

    def _predict(self, X: Any) -> Prediction:
        return self._predict_encoded(design_rows(self._model, X))

    def _predict_encoded(self, rows: Floats) -> Prediction:
        return self._model.complete(self._adapted, np.array([self.n_support_]), one_task(rows))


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
        return self._model.encoding.decode(self._predict(X).score)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of an interval that holds a row's target with probability `level`."""
        interval = self._model.interval(self._predict(X), level)
        if interval is None:
            raise InputError(f"{self._model.method} gives no intervals. Fit with method='pl-f' or method='auto'.")
        return interval

    def score(self, X: Any, y: Any) -> float:
        """R², as scikit-learn's regressors give it."""
        return r_squared(y, self.predict(X))


class TaskClassifier(_TaskModel):
    """One task's classifier, as `LifelongClassifier.adapt` and `.task` return it.

    It has `classes_` and the attributes of `TaskRegressor`. Its coefficients give `decision_function`.
    """

    @property
    def classes_(self) -> NDArray[Any]:
        return class_labels(self._model)

    def decision_function(self, X: Any) -> Floats:
        """Positive for `classes_[1]`."""
        return self._predict(X).score

    def predict(self, X: Any) -> NDArray[Any]:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. Few support rows give cautious probabilities."""
        return both_classes(self._predict(X))

    def score(self, X: Any, y: Any) -> float:
        """The accuracy."""
        return accuracy(y, self.predict(X))


def both_classes(prediction: Prediction) -> Floats:
    assert prediction.probability is not None
    return np.column_stack([1 - prediction.probability, prediction.probability])


def _labelled(y: Any, predictions: NDArray[Any], weights: Any) -> tuple[Any, Any, Any]:
    y = as_series(y, "y", len(predictions))
    known = y.notna().to_numpy()
    warn([f"Left out {plural(int((~known).sum()), 'row')} with no target."] * (not known.all()))
    return y[known].to_numpy(), predictions[known], None if weights is None else np.asarray(weights)[known]


def r_squared(y: Any, predictions: Floats, weights: Any = None) -> float:
    y, predictions, weights = _labelled(y, predictions, weights)
    return float(r2_score(y, predictions, sample_weight=weights))


def accuracy(y: Any, predictions: NDArray[Any], weights: Any = None) -> float:
    """scikit-learn's own refuses labels such as 0.5 and 2.5."""
    y, predictions, weights = _labelled(y, predictions, weights)
    if predictions.dtype == object:
        y = np.array(list(map(cell_text, y)), dtype=object)
    return float(np.average(y == predictions, weights=weights))
