"""Estimators that learn a prior from many tasks."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from lifelong_dask.app.estimators import inputs
from lifelong_dask.app.estimators.base import LifelongEstimator
from lifelong_dask.app.estimators.task_models import (
    TaskClassifier,
    TaskRegressor,
    accuracy,
    decisions,
    interval,
    probabilities,
    probability_interval,
    quantiles_of,
    r_squared,
    with_uncertainty,
)
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.io.store import priors


class LifelongRegressor(RegressorMixin, LifelongEstimator[TaskRegressor]):
    """Learns a prior from many regression tasks, so that a new task needs few rows.

    Parameters
    ----------
    method
        "auto", "pl-f", "pretrained", "gp", "regimes", "episodes", "naive", "pl-g", "pl-l", "ella", "arr", "pooled" or
        "ridge", optionally with settings, as in "pl-f:smooth=true".
    C, sigma, k, mu, solver
        The method's settings. Those left as None are chosen by validation.
    standardize, fit_intercept
        With both off, the method's formulas apply to the columns and the target as they are.
    support
        What a new task will adapt on, which validation imitates: a share below 1, or a number of rows.
    cv, cv_over, folds
        "kfold", "holdout" or "loo", over "tasks" or "rows". For the default of 5 folds, "auto" takes 3.
    random_state
        Decides the validation's splits. None draws from NumPy's global generator.
    time, horizon
        The column of X that orders a task's rows, and how many rows ahead you predict.
    past
        Covariates that are known only afterwards. No forecast reads them ahead, so a query need not have them.
    freq, aggregate, absent
        The frequency as a pandas alias, which is otherwise found. "sum" or "mean" joins the rows of one period.
        "zero" or "unknown" says what a period without a row means.
    target_range
        What the target cannot pass, as in (0, 100) or (0, None).
    season, holidays
        The seasonal period, which is otherwise found. A code such as "US" or "DE-BY", or a table of dates and names.
    censored
        The column that is true where the target is only a lower limit, as sales are on a day out of stock.
    key
        The columns that identify a row within its task. A row then counts once, in `fit` and in `observe`.
    exposure, groups
        The column that a count is proportional to, and the columns of further groupings.
    trials
        The column with the number of trials, among which the target counts the successes.
    monotone, slopes
        As in {"price": -1}, no task's prediction then rises with the price. As in {"price": "brand"}, the price's
        effect varies by brand.
    family, classes
        "gaussian", "positive", "heavy" or "count"; for a classifier "binary", "multiclass" or "ordinal", with the
        labels in their order. Left as None, "auto" chooses the family.

    Attributes
    ----------
    coef_, intercept_, coef_std_, coef_names_
        The shared weights in the units of X and y, and their standard deviation between tasks.
    family_, link_
        The target's distribution, and the scale of the weights: with the link "log" they add to ln y.
    method_, settings_, choice_
        What was fitted, and in a sentence why.
    prior_mean_, prior_covariance_, subspace_, basis_
        The prior, as far as the method has them, on the encoded columns with the constant last.
    noise_variance_, log_likelihood_, curved_features_
        For pl-f. For a blend, numbers are the means of its members'.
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
        """Each row's mean, from what is known of its task, or without `tasks` and their column from the prior."""
        return self._predict(X, tasks).mean

    def predict_interval(self, X: Any, tasks: Any = None, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of an interval that holds a row's target with probability `level`."""
        prediction = self._predict(X, tasks)
        return interval(self._model, prediction, level)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float], tasks: Any = None) -> Floats:
        """A column for each level. A higher level never has a lower value."""
        prediction = self._predict(X, tasks)
        return quantiles_of(self._model, prediction, quantiles)

    def sample(self, X: Any, draws: int = 1000, random_state: Any = 0, tasks: Any = None) -> Floats:
        """Possible targets, of shape (rows, draws). A column is one joint outcome of all rows and tasks."""
        return self._draws(X, draws, random_state, tasks)

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """R² of `predict`."""
        predictions = self.predict(X, tasks)
        self._warn_if_anonymous(X, tasks)
        return r_squared(y, predictions, sample_weight, X)


class LifelongClassifier(ClassifierMixin, LifelongEstimator[TaskClassifier]):
    """Learns a prior from many classification tasks, so that a new task needs few rows.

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
        """Positive for `classes_[1]`, or with more classes a column for each."""
        prediction = self._predict(X, tasks)
        return decisions(self._model, prediction)

    def predict(self, X: Any, tasks: Any = None) -> NDArray[Any]:
        indices = self._predict(X, tasks).likeliest()
        return inputs.class_labels(self._model)[indices]

    def predict_proba(self, X: Any, tasks: Any = None) -> Floats:
        """A column for each of `classes_`."""
        prediction = self._predict(X, tasks)
        return probabilities(self._model, prediction)

    def predict_proba_interval(self, X: Any, tasks: Any = None, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of an interval for each probability, from how little is known of the row's task."""
        query = self._query(X, tasks)
        deviations = with_uncertainty(self._model, self._model.eta_deviations(*query))
        return probability_interval(self._model, self._model.predict(*query), deviations, level)

    def sample(self, X: Any, draws: int = 1000, random_state: Any = 0, tasks: Any = None) -> NDArray[Any]:
        """Possible labels, of shape (rows, draws). A column is one joint outcome of all rows and tasks."""
        indices = self._draws(X, draws, random_state, tasks)
        return inputs.class_labels(self._model)[indices.astype(np.int64)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, tasks: Any = None) -> float:
        """The accuracy of `predict`."""
        predictions = self.predict(X, tasks)
        self._warn_if_anonymous(X, tasks)
        return accuracy(y, predictions, sample_weight, X)


def load(path: str | os.PathLike[str]) -> LifelongRegressor | LifelongClassifier:
    """The fitted estimator of a prior that `save` or the command line wrote."""
    model = priors.load(os.fspath(path))
    recipe, kind = (
        model.encoding.recipe,
        LifelongClassifier if model.family.kind == "classification" else LifelongRegressor,
    )
    roles = recipe.roles.model_dump(
        exclude={"weight", "holidays", "range", "increasing", "decreasing"}, exclude_defaults=True
    )
    roles["holidays"] = recipe.roles.holidays and (recipe.roles.holidays.code or recipe.roles.holidays)
    roles |= {"monotone": recipe.roles.monotone or None, "slopes": dict(recipe.roles.slopes) or None}
    roles |= {"key": tuple(model.form.key) or None, "target_range": recipe.roles.range}
    return kind(model.method, standardize=recipe.standardize, fit_intercept=recipe.intercept, **roles)._adopt(model)
