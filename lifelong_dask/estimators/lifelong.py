"""Estimators that learn a prior from many tasks."""

import os
import warnings
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from lifelong_dask._convergence import ConvergenceWarning
from lifelong_dask.computing import computing
from lifelong_dask.data.table import Column, Table
from lifelong_dask.errors import InputError
from lifelong_dask.estimators import inputs
from lifelong_dask.estimators.attributes import fitted_attributes
from lifelong_dask.estimators.task_models import TaskClassifier, TaskRegressor, accuracy, interval, r_squared
from lifelong_dask.estimators.training import Training
from lifelong_dask.families.base import Prediction
from lifelong_dask.guarantees.certification import Terms, certify
from lifelong_dask.methods.registry import Method
from lifelong_dask.model.known import KnownTasks
from lifelong_dask.model.learning import Request, absorb, learn
from lifelong_dask.model.model import Model
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.options import LearningOptions
from lifelong_dask.phrases import listing, plural
from lifelong_dask.records.base import TaskKind
from lifelong_dask.store import priors

_Task = TypeVar("_Task", TaskRegressor, TaskClassifier)


class _Lifelong(BaseEstimator, Generic[_Task]):
    _kind: ClassVar[TaskKind]
    _task_type: type[_Task]
    _model: Model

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
        support: float | None = None,
        cv: str = "kfold",
        cv_over: str = "tasks",
        folds: int = 5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.C = C
        self.sigma = sigma
        self.k = k
        self.mu = mu
        self.solver = solver
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.support = support
        self.cv = cv
        self.cv_over = cv_over
        self.folds = folds
        self.random_state = random_state

    def _prepare(self, X: Any, y: Any, tasks: Any) -> tuple[Request, Training]:
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(2**31)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"random_state must be None, a RandomState or a whole number from 0 up, not {seed!r}.")
        given: dict[str, Any] = {name: getattr(self, name) for name in LearningOptions.model_fields if name != "seed"}
        options = LearningOptions.model_construct(**given, seed=int(seed))
        request = Request.of(options, C=self.C, sigma=self.sigma, k=self.k, mu=self.mu, solver=self.solver)
        return request, Training.of(X, y, tasks, self._kind, self.standardize, self.fit_intercept)

    def fit(self, X: Any, y: Any, tasks: Any = None, *, client: Any = None) -> Self:
        """Learn the prior. `tasks` gives each row's task, or names the column of X that does.

        With a Dask `client`, the sums over tasks run on its workers.
        """
        with computing():
            request, training = self._prepare(X, y, tasks)
            with training.on(client, request) as data:
                model = learn(data, training.recipe, request)
            return self._adopt_fitted(training.finish(model))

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
        terms = Terms(cap, delta, held_out)
        with computing():
            request, training = self._prepare(X, y, tasks)
            model = certify(training.data, training.recipe, request, terms)
            self._adopt_fitted(training.finish(model))
        return dict(model.certificate or {})

    def partial_fit(self, X: Any, y: Any, tasks: Any = None) -> Self:
        """For ELLA: take in further tasks, in the order of their ids, without the earlier ones.

        The encoding and the settings stay as the first fit left them.
        """
        if Method.parse(self.method).name != "ella":
            raise InputError("Only method='ella' can take in tasks without the earlier ones. Call fit with all tasks.")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, tasks)
        table = self._labelled_table(X, y, tasks)
        with computing():
            return self._adopt(absorb(self._model, table)) if len(table) else self

    def _adopt_fitted(self, model: Model) -> Self:
        inputs.warn(model.notes)
        if (ending := model.prior.convergence) and not ending.converged:
            warnings.warn(f"{model.method} did not converge: {ending}", ConvergenceWarning, stacklevel=3)
        return self._adopt(model)

    def _adopt(self, model: Model) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._model = model
        for name, value in fitted_attributes(model).items():
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = False
        return tags

    def _labelled_table(self, X: Any, y: Any, tasks: Any, one_task: bool = False) -> Table:
        model = self._model
        target = model.encoding.target
        columns, rows = inputs.model_columns(model, X)
        labels = inputs.target_column(inputs.as_series([] if y is None else y, "y", rows), target.kind)
        model.check_labels(labels, lambda row: f"y, row {row + 1}")
        if missing := int(labels.missing.sum()):
            inputs.warn([f"Left out {plural(missing, 'row')} with no target."])
        ids = inputs.one_task(rows) if one_task else Column.of_text(inputs.ids_of(tasks, X, rows))
        return Table.group(ids, columns | {target.name: labels}).labelled(target.name)

    def adapt(self, X: Any = None, y: Any = None) -> _Task:
        """The model of a new task, from its rows alone. With no rows it is the prior's best guess."""
        check_is_fitted(self)
        table = self._labelled_table(X, y, None, one_task=True)
        prior = self._model.prior
        return self._task_type(
            self._model, prior.adapt(self._model.encoding.batch(table)) if len(table) else prior.start(1)
        )

    def task(self, task: Any) -> _Task:
        """The model of a task that `fit` saw."""
        known = self._known()
        places = known.places(np.array([inputs.task_key(task)], dtype=object))
        if places[0] < 0:
            raise InputError(f"fit saw no task {task!r}. For a new task, call adapt with its rows.")
        return self._task_type(self._model, known.states.take(places))

    def task_coefficients(self) -> pd.DataFrame:
        """A row for each task that `fit` saw, with its coefficients and intercept."""
        self._known()
        return self._model.task_coefficients()

    def _known(self) -> KnownTasks:
        check_is_fitted(self)
        if not len(self._model.known):
            raise InputError("A saved prior holds nothing about single tasks. Call adapt with the task's rows.")
        return self._model.known

    def _predict(self, X: Any, tasks: Any) -> Prediction:
        check_is_fitted(self)
        model = self._model
        columns, rows = inputs.model_columns(model, X)
        column = model.form.task_column
        if (
            tasks is None
            and len(model.known)
            and column in getattr(X, "columns", ())
            and column not in model.form.inputs
        ):
            tasks = column
        if tasks is None or not rows:
            return model.predict(inputs.one_task(rows), columns)
        ids = Column.of_text(inputs.ids_of(tasks, X, rows))
        if len(strangers := ids.labels[self._known().places(ids.labels) < 0]):
            inputs.warn(
                [
                    f"The prior alone predicts for the tasks that fit did not see: {listing(strangers, 5)}. "
                    "Use adapt for them."
                ]
            )
        return model.predict(ids, columns)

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
        Decides the validation's splits. None draws from NumPy's global generator.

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
        means = self._predict(X, tasks).mean
        return self._model.encoding.decode(means)

    def predict_interval(self, X: Any, tasks: Any = None, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of an interval that holds a row's target with probability `level`."""
        prediction = self._predict(X, tasks)
        return interval(self._model, prediction, level)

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
        return np.asarray(self._predict(X, tasks).probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """The accuracy of `predict`."""
        return accuracy(y, self.predict(X, tasks), sample_weight)


def load(path: str | os.PathLike[str]) -> LifelongRegressor | LifelongClassifier:
    """The fitted estimator of a prior that `save` or the command line wrote."""
    model = priors.load(os.fspath(path))
    recipe, kind = (
        model.encoding.recipe,
        LifelongClassifier if model.family.kind == "classification" else LifelongRegressor,
    )
    return kind(model.method, standardize=recipe.standardize, fit_intercept=recipe.intercept)._adopt(model)
