"""Estimators that learn a prior from many tasks."""

import os
import warnings
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from lifelong_dask.commands import computing
from lifelong_dask.core.arrays import Floats
from lifelong_dask.core.schema import TaskKind
from lifelong_dask.core.table import Column, Table
from lifelong_dask.errors import ConvergenceWarning, InputError
from lifelong_dask.estimators import inputs
from lifelong_dask.estimators.attributes import fitted_attributes
from lifelong_dask.estimators.task_models import TaskClassifier, TaskRegressor, accuracy, both_classes, r_squared
from lifelong_dask.estimators.training import Training
from lifelong_dask.evaluation.splits import Support
from lifelong_dask.evaluation.validation import Scheme
from lifelong_dask.methods.base import Adapted, Prediction
from lifelong_dask.methods.ella import BasisPrior
from lifelong_dask.methods.registry import Method
from lifelong_dask.phrases import listing, plural
from lifelong_dask.selection import certification
from lifelong_dask.selection.learning import Learner, weight_summary
from lifelong_dask.selection.model import Model
from lifelong_dask.store import priors

_Task = TypeVar("_Task", TaskRegressor, TaskClassifier)


class _Lifelong(BaseEstimator, Generic[_Task]):
    _kind: ClassVar[TaskKind]
    _task_type: type[_Task]
    _model: Model
    # For each training task: the models of its run of tasks, its place among them, and its rows.
    _trained: dict[str, tuple[Adapted, int, int]]

    def __init__(
        self,
        method: str = "auto",
        *,
        C: float | None = None,
        sigma: float | None = None,
        k: int | None = None,
        mu: float | None = None,
        solver: str | None = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        support: float = 0.5,
        cv: str = "kfold",
        cv_over: str = "tasks",
        folds: int = 5,
        random_state: int = 0,
    ) -> None:
        self.method, self.C, self.sigma, self.k, self.mu, self.solver = method, C, sigma, k, mu, solver
        self.standardize, self.fit_intercept, self.support = standardize, fit_intercept, support
        self.cv, self.cv_over, self.folds, self.random_state = cv, cv_over, folds, random_state

    def _prepare(self, X: Any, y: Any, tasks: Any) -> tuple[Method, Training]:
        method = Method.parse(self.method, C=self.C, sigma=self.sigma, k=self.k, mu=self.mu, solver=self.solver)
        if not isinstance(self.random_state, int | np.integer) or self.random_state < 0:
            raise InputError(f"random_state must be a whole number from 0 up, not {self.random_state!r}.")
        return method, Training.of(X, y, tasks, self._kind, self.standardize, self.fit_intercept)

    def fit(self, X: Any, y: Any, tasks: Any = None, *, client: Any = None) -> Self:
        """Learn the prior. `tasks` gives each row's task, or names the column of X that does.

        With a Dask `client`, the sums over tasks run on its workers.
        """
        scheme = Scheme(self.cv, self.cv_over, self.folds, Support(self.support), self.random_state)  # type: ignore[arg-type]
        with computing():
            method, training = self._prepare(X, y, tasks)
            with training.on(client) as data:
                model = training.finish(Learner(data, training.recipe, scheme).learn(method))
            return self._adopt(model, training.data.collect())

    def certify(
        self,
        X: Any,
        y: Any,
        tasks: Any = None,
        *,
        cap: float | None = None,
        delta: float = 0.05,
        held_out: float = 0.5,
    ) -> dict[str, Any]:
        """Fit on some of the tasks, and return the guarantees that the others give, as `lifelong certify` does.

        The estimator is left with the prior that the certificate belongs to.
        """
        terms = certification.Terms(Support(self.support), cap, delta, held_out, self.random_state)
        with computing():
            method, training = self._prepare(X, y, tasks)
            model, certificate = certification.certify(training.data, training.recipe, method, terms)
            self._adopt(replace(training.finish(model), certificate=certificate), training.data.collect())
        return certificate

    def partial_fit(self, X: Any, y: Any, tasks: Any = None) -> Self:
        """For ELLA: take in further tasks, in the order of their ids, without the earlier ones.

        The encoding and the settings stay as the first fit left them.
        """
        if Method.parse(self.method).name != "ella":
            raise InputError("Only method='ella' can take in tasks without the earlier ones. Call fit with all tasks.")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, tasks)
        model, encoding = self._model, self._model.encoding
        columns, rows = self._labelled_columns(X, y)
        table = Table.group(Column.of_text(inputs.ids_of(tasks, X, rows)), columns).labelled(encoding.recipe.target)
        if not len(table):
            return self
        assert isinstance(model.prior, BasisPrior)
        with computing():
            prior = model.prior.absorb(encoding.block(table).pieces())
            means, deviations = weight_summary(prior, encoding, encoding.tasks(table))
            share = len(table) / prior.tasks
            mean = (1 - share) * model.weight_means + share * means
            variance = (
                (1 - share) * model.weight_deviations**2
                + share * deviations**2
                + share * (1 - share) * (means - model.weight_means) ** 2
            )
            # A certificate belongs to the prior that it was made for.
            changes: dict[str, Any] = {
                "certificate": None,
                "origin": None,
                "notes": (),
                "tasks": prior.tasks,
                "rows": model.rows + table.rows,
            }
            return self._adopt(
                replace(model, prior=prior, weight_means=mean, weight_deviations=np.sqrt(variance), **changes),
                table,
                keep=True,
            )

    def _adopt(self, model: Model, table: Table | None, keep: bool = False) -> Self:
        trained = self._trained if keep else {}
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if table is not None:
            block = model.encoding.block(table)
            for first, last in block.spans():
                adapted = model.prior.adapt(block.between(first, last))
                pairs = zip(table.tasks[first:last].tolist(), table.sizes[first:last].tolist(), strict=True)
                trained |= {task: (adapted, place, size) for place, (task, size) in enumerate(pairs)}
            inputs.warn(model.notes)
            if (ending := model.prior.convergence) and not ending.converged:
                warnings.warn(f"{model.method} did not converge: {ending}", ConvergenceWarning, stacklevel=3)
        self._model, self._trained = model, trained
        for name, value in fitted_attributes(model).items():
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _labelled_columns(self, X: Any, y: Any) -> tuple[dict[str, Column], int]:
        model, target = self._model, self._model.encoding.target
        columns, rows = inputs.model_columns(model, X)
        labels = inputs.target_column(inputs.as_series([] if y is None else y, "y", rows), target.kind)
        model.check_labels(labels, lambda row: f"y, row {row + 1}")
        if missing := int(labels.missing.sum()):
            inputs.warn([f"Left out {plural(missing, 'row')} with no target."])
        return columns | {target.name: labels}, rows

    def adapt(self, X: Any = None, y: Any = None) -> _Task:
        """The model of a new task, from its rows alone. With no rows it is the prior's best guess."""
        check_is_fitted(self)
        (columns, rows), encoding = self._labelled_columns(X, y), self._model.encoding
        known = ~columns[encoding.target.name].missing
        support = inputs.one_task(encoding.matrix(columns, rows)[known], encoding.labels(columns)[known])
        return self._task_type(self._model, self._model.prior.adapt(support), int(known.sum()))

    def task(self, task: Any) -> _Task:
        """The model of a task that `fit` saw."""
        self._check_trained()
        if inputs.task_key(task) not in self._trained:
            raise InputError(f"fit saw no task {task!r}. For a new task, call adapt with its rows.")
        adapted, place, size = self._trained[inputs.task_key(task)]
        return self._task_type(self._model, adapted.of_task(place), size)

    def task_coefficients(self) -> pd.DataFrame:
        """A row for each task that `fit` saw, with its coefficients and intercept."""
        self._check_trained()
        weights = np.array([adapted.weights[place] for adapted, place, _ in self._trained.values()])
        return self._model.coefficient_frame(list(self._trained), weights)

    def _check_trained(self) -> None:
        check_is_fitted(self)
        if not self._trained:
            raise InputError("A saved prior holds nothing about single tasks. Call adapt with the task's rows.")

    def _predict(self, X: Any, tasks: Any) -> Prediction:
        check_is_fitted(self)
        rows, column = inputs.design_rows(self._model, X), self._model.task_column
        if (
            tasks is None
            and self._trained
            and isinstance(X, pd.DataFrame)
            and column in X.columns
            and column not in self._model.inputs
        ):
            tasks = column
        if tasks is None or not len(rows):
            return self.adapt()._predict_encoded(rows)
        self._check_trained()
        ids = Column.of_text(inputs.ids_of(tasks, X, len(rows)))
        if strangers := [task for task in ids.labels if task not in self._trained]:
            inputs.warn(
                [
                    f"The prior alone predicts for the tasks that fit did not see: {listing(strangers, 5)}. "
                    "Use adapt for them."
                ]
            )
        order = np.argsort(ids.values, kind="stable")
        groups = zip(ids.labels, np.split(order, np.cumsum(np.bincount(ids.values))[:-1]), strict=True)
        parts = [
            (self.task(task) if task in self._trained else self.adapt())._predict_encoded(rows[own])
            for task, own in groups
        ]
        back = np.argsort(order)
        score, *others = Prediction.concatenate(parts)
        return Prediction(score[back], *(None if part is None else part[back] for part in others))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the prior as one small JSON file, with nothing about single rows or tasks."""
        check_is_fitted(self)
        priors.check_destination(os.fspath(path))
        with computing():
            priors.save(self._model, os.fspath(path))


class LifelongRegressor(RegressorMixin, _Lifelong[TaskRegressor]):
    """Learns a prior from many regression tasks, so that a new task needs few rows.

    Parameters
    ----------
    method
        "auto", "pl-f", "pl-g", "pl-l", "ella", "arr", "pooled" or "ridge", optionally with settings, as
        in "pl-f:smooth=true".
    C, sigma, k, mu, solver
        The method's settings. Those left as None are chosen by validation.
    standardize, fit_intercept
        With both off, the method's formulas apply to the columns and the target as they are.
    support
        What a new task will adapt on, which validation imitates: a share below 1, or a number of rows.
    cv, cv_over, folds
        "kfold", "holdout" or "loo", over "tasks" or "rows".
    random_state
        Decides the validation's splits.

    Attributes
    ----------
    coef_, intercept_, coef_std_, coef_names_
        The shared weights in the units of X and y, and their standard deviation between tasks.
    method_, settings_, choice_
        What was fitted, and in a sentence why.
    prior_mean_, prior_covariance_, subspace_, basis_
        The prior, as far as the method has them, on the encoded columns with the constant last.
    noise_variance_, log_likelihood_, curved_features_
        For pl-f.
    convergence_, notes_, certificate_, n_tasks_, n_features_in_, feature_names_in_
        How the solver ended, how awkward data was handled, and what the fit saw.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> ids, X = np.repeat(np.arange(40), 20), rng.normal(size=(800, 2))
    >>> y = X @ [2.0, -1.0] + rng.normal(size=40)[ids] + 0.1 * rng.normal(size=800)
    >>> model = LifelongRegressor().fit(X, y, tasks=ids)
    >>> task = model.adapt([[0.0, 0.0]], [1.5])  # one row of a new task
    >>> task.predict([[1.0, 1.0]]).round(1)
    array([2.5])
    """

    _kind = "regression"
    _task_type = TaskRegressor

    def predict(self, X: Any, tasks: Any = None) -> Floats:
        """By the models of the tasks that `fit` saw, or without `tasks` (or their column in X) by the prior alone."""
        scores = self._predict(X, tasks).score
        return self._model.encoding.decode(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """R² of `predict`."""
        return r_squared(y, self.predict(X, tasks), sample_weight)


class LifelongClassifier(ClassifierMixin, _Lifelong[TaskClassifier]):
    """Learns a prior from many two-class tasks, so that a new task needs few rows.

    It has `classes_`, and the parameters and attributes of `LifelongRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> ids, X = np.repeat(np.arange(30), 20), rng.normal(size=(600, 2))
    >>> y = np.where(X @ [2.0, -1.0] + rng.normal(size=600) > 0, "yes", "no")
    >>> task = LifelongClassifier().fit(X, y, tasks=ids).adapt([[1.0, 0.0]], ["yes"])
    >>> task.predict([[2.0, 0.0], [0.0, 2.0]]).tolist()
    ['yes', 'no']
    """

    _kind = "classification"
    _task_type = TaskClassifier

    def decision_function(self, X: Any, tasks: Any = None) -> Floats:
        """Positive for `classes_[1]`. `tasks` is as in `LifelongRegressor.predict`."""
        return self._predict(X, tasks).score

    def predict(self, X: Any, tasks: Any = None) -> NDArray[Any]:
        positive = self.decision_function(X, tasks) > 0
        return inputs.class_labels(self._model)[positive.astype(int)]

    def predict_proba(self, X: Any, tasks: Any = None) -> Floats:
        return both_classes(self._predict(X, tasks))

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """The accuracy of `predict`."""
        return accuracy(y, self.predict(X, tasks), sample_weight)


def load(path: str | os.PathLike[str]) -> LifelongRegressor | LifelongClassifier:
    """The fitted estimator of a prior that `save` or the command line wrote."""
    model = priors.load(os.fspath(path))
    recipe, kind = model.encoding.recipe, LifelongClassifier if model.classification else LifelongRegressor
    return kind(model.method, standardize=recipe.standardize, fit_intercept=recipe.intercept)._adopt(model, None)
