"""Estimators that learn a prior from many tasks."""

import copy
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted, check_random_state

from lifelong_dask.app.estimators import inputs
from lifelong_dask.app.estimators.attributes import fitted_attributes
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
from lifelong_dask.app.estimators.training import Training
from lifelong_dask.app.inputs.future import planned
from lifelong_dask.app.report.models import explained, explanation_view
from lifelong_dask.app.report.progress import showing_long_fits
from lifelong_dask.app.report.text import Summarised, html
from lifelong_dask.core.computing import computing
from lifelong_dask.core.convergence import ConvergenceWarning
from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.draws import Draws
from lifelong_dask.core.options import ClusterOptions, ColumnOptions, LearningOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.records.base import TaskKind
from lifelong_dask.data.panel.reading import Read, read_panel
from lifelong_dask.data.table import Column, Table
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.evaluate.bounds.certification import Terms, certify
from lifelong_dask.evaluate.monitor.evaluation import evaluation, score_tasks
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.readers.formats import as_pandas
from lifelong_dask.io.store import priors
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.models.registry import Method
from lifelong_dask.predict.arrivals import with_corrections, with_shared_shock
from lifelong_dask.predict.explain import mixed_tables
from lifelong_dask.predict.explain.effects import INNER, effect_table, task_table
from lifelong_dask.predict.explain.parts import explain_rows
from lifelong_dask.predict.explain.residuals import residuals
from lifelong_dask.predict.forecast.dates import Roster, Start
from lifelong_dask.predict.forecast.forecaster import Forecaster
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.totals import Sums
from lifelong_dask.train.learning import Request, absorb, learn

_Task = TypeVar("_Task", TaskRegressor, TaskClassifier)


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise InputError(f"random_state must be None, a RandomState or a whole number from 0 up, not {random_state!r}.")
    return int(random_state)


class _Lifelong(BaseEstimator, Generic[_Task]):
    _kind: ClassVar[TaskKind]
    _task_type: type[_Task]
    _model: Model
    # The model before the last call of `observe` and that call's rows, so that the next call can correct them.
    _last_call: tuple[Model, Table] | None = None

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
        time: str | None = None,
        horizon: int | None = None,
        exposure: str | None = None,
        groups: Sequence[str] | str | None = None,
        family: str | None = None,
        classes: Sequence[Any] | None = None,
        season: int | None = None,
        holidays: Any = None,
        censored: str | None = None,
        key: Sequence[str] | str | None = None,
        monotone: Mapping[str, int] | None = None,
        slopes: Mapping[str, str] | None = None,
        past: Sequence[str] | str | None = None,
        freq: str | None = None,
        aggregate: str | None = None,
        absent: str | None = None,
        target_range: tuple[float | None, float | None] | None = None,
        trials: str | None = None,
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
        self.time = time
        self.horizon = horizon
        self.exposure = exposure
        self.groups = groups
        self.family = family
        self.classes = classes
        self.season = season
        self.holidays = holidays
        self.censored = censored
        self.key = key
        self.monotone = monotone
        self.slopes = slopes
        self.past = past
        self.freq = freq
        self.aggregate = aggregate
        self.absent = absent
        self.target_range = target_range
        self.trials = trials

    def _prepare(self, X: Any, y: Any, tasks: Any, weights: Any) -> tuple[Request, Training]:
        given: dict[str, Any] = {name: getattr(self, name) for name in LearningOptions.model_fields if name != "seed"}
        options = LearningOptions.model_construct(**given, seed=_seed(self.random_state))
        request = Request.of(options, C=self.C, sigma=self.sigma, k=self.k, mu=self.mu, solver=self.solver)
        roles = ColumnOptions.checked(
            kind=self._kind,
            groups=[self.groups] if isinstance(self.groups, str) else self.groups,
            key=[self.key] if isinstance(self.key, str) else self.key,
            past=[self.past] if isinstance(self.past, str) else self.past,
            range=self.target_range,
            **{name: getattr(self, name) for name in ("freq", "aggregate", "absent", "trials")},
            **inputs.shape_options(self.monotone, self.slopes),
            classes=None if self.classes is None else inputs.listed_classes(self.classes, y),
            **{name: getattr(self, name) for name in ("time", "horizon", "season", "censored", "exposure", "family")},
        )
        return request, Training.of(
            X, y, tasks, weights, roles, self.holidays, standardize=self.standardize, intercept=self.fit_intercept
        )

    def fit(self, X: Any, y: Any, tasks: Any = None, *, client: Any = None, sample_weight: Any = None) -> Self:
        """Learn the prior. `tasks` gives each row's task, or names the column or columns of X that do.

        With a Dask `client`, the work runs on its workers. A row counts as `sample_weight` rows.
        """
        with computing():
            request, training = self._prepare(X, y, tasks, sample_weight)
            with showing_long_fits(), Cluster(ClusterOptions(), client) as cluster:
                data = training.data if client is None else training.dataset.data(cluster, request)
                read: Read = read_panel(data, training.dataset.recipe)
                model: Model = learn(read.data, read.recipe, request)
                model = replace(model, notes=(*read.notes, *model.notes))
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
        sample_weight: Any = None,
    ) -> dict[str, Any]:
        """Fit on some of the tasks, and return the guarantees that the others give, as `lifelong certify` does.

        The estimator is left with the prior that the certificate belongs to.
        """
        terms = Terms(cap, delta, held_out)
        with computing():
            request, training = self._prepare(X, y, tasks, sample_weight)
            with showing_long_fits():
                model = certify(training.data, training.dataset.recipe, request, terms)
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
        self._model, self._last_call = model, None
        for name, value in fitted_attributes(model).items():
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _labelled_table(
        self, X: Any, y: Any, tasks: Any, weights: Any = None, keyed: Model | None = None, numbered: bool = False
    ) -> Table:
        check_is_fitted(self)
        X = as_pandas(X)
        ids = inputs.given_ids(self._model, X, tasks)
        if ids is None:
            raise InputError(
                f"Give the task of each row: tasks=ids, or the column {self._model.form.task_column!r} in X."
            )
        return inputs.labelled_table(self._model, X, y, ids, weights, keyed.form.key if keyed else {}, numbered)

    def observe(
        self,
        X: Any,
        y: Any,
        tasks: Any = None,
        *,
        sample_weight: Any = None,
        key: Sequence[str] | str | None = None,
        late: str = "error",
        share: bool = False,
    ) -> Self:
        """A new estimator that also knows these rows, of any number of new or known tasks. The prior is untouched.

        A row is named by its task and its period, or by a `key`, here or in the estimator. One that was given before
        does not count again, and a new value for a row of the last call replaces that. With a time, a known task's
        other rows must not be older than those that it has shown, or with `late="skip"` such rows are left out.
        With `share`, tasks that have not shown the newest of these periods learn from the shock that its rows share.
        """
        check_is_fitted(self)
        if late not in ("error", "skip"):
            raise unknown("way to treat late rows", str(late), ["error", "skip"])
        model: Model = self._model
        if key is not None:
            model = inputs.with_key(model, [key] if isinstance(key, str) else key)
        table, observed = self._labelled_table(X, y, tasks, sample_weight, model), copy.copy(self)
        if self._last_call and (corrected := with_corrections(model, self._last_call[1], table)):
            model, table = replace(self._last_call[0], form=model.form), corrected
        table = inputs.new_rows(model, table, late == "skip")
        with computing():
            observed._model = (with_shared_shock(model, table) if share else model).observe(table)
        observed._last_call = (model, table) if len(table) else self._last_call
        return observed

    def adapt(self, X: Any = None, y: Any = None, *, sample_weight: Any = None) -> _Task:
        """The model of a new task, from its rows alone. With no rows it is the prior's best guess."""
        check_is_fitted(self)
        model, X = self._model, as_pandas(X)
        names = list(ids.labels) if (ids := inputs.given_ids(model, X)) else []
        if len(names) > 1:
            inputs.warn(
                [f"adapt takes all rows as one task, but these are of {listing(names, 3)}. Use observe for several."]
            )
        table = inputs.labelled_table(model, X, y, None, sample_weight)
        states = model.without_tasks().observe(table).known.states if len(table) else model.prior.start(1)
        return self._task_type(model, states, names)

    def task(self, task: Any) -> _Task:
        """The model of a task that `fit` or `observe` saw."""
        known = self._known()
        indices = known.indices(np.array([inputs.task_key(task)], dtype=object))
        if indices[0] < 0:
            raise InputError(f"fit saw no task {task!r}. For a new task, call adapt with its rows.")
        return self._task_type(self._model, known.states.take(indices), list(known.ids[indices]))

    def task_coefficients(self) -> pd.DataFrame:
        """A row for each task that `fit` saw, with its coefficients and intercept."""
        self._known()
        return self._model.task_coefficients()

    def _known(self) -> KnownTasks:
        check_is_fitted(self)
        if not len(self._model.known):
            raise InputError(
                "A saved prior holds nothing about single tasks. "
                "Call adapt or observe with their rows, or save it with keep_tasks=True."
            )
        return self._model.known

    def _query(self, X: Any, tasks: Any) -> tuple[Column, dict[str, Column]]:
        check_is_fitted(self)
        model, X = self._model, as_pandas(X)
        columns, rows = inputs.model_columns(model, X)
        ids = inputs.given_ids(model, X, tasks) if rows else None
        if ids is not None and len(strangers := ids.labels[model.known.indices(ids.labels) < 0]):
            inputs.warn(
                [
                    "The prior alone predicts for the tasks that this model did not see: "
                    f"{listing(strangers, 5)}. Give "
                    "their rows to observe or adapt. A saved prior knows its tasks only with keep_tasks=True, and "
                    "cross-validation over tasks needs scoring=few_shot_scorer()."
                ]
            )
        return ids or inputs.one_task(rows), columns

    def _predict(self, X: Any, tasks: Any) -> Predictive:
        query = self._query(X, tasks)
        return self._model.predict(*query)

    def _warn_if_anonymous(self, X: Any, tasks: Any) -> None:
        if tasks is None and inputs.given_ids(self._model, as_pandas(X)) is None:
            inputs.warn(
                ["Without tasks, score measures the prior alone. To score it as it is used, see few_shot_scorer."]
            )

    def forecast(
        self,
        horizon: int | None = None,
        future: Any = None,
        quantiles: Sequence[float] = (),
        level: float = 0.9,
        start: Start | None = None,
        compare: Any = None,
    ) -> pd.DataFrame:
        """The next periods of every living series: its id, the time, `prediction`, `lower`, `upper` and the quantiles.

        `future` is a data frame with the time, perhaps the task, and the known covariates. All series go on from the
        table's last period, or with `start="own"` each from its own. `compare` is a second future, and adds
        `difference`, `difference_lower` and `difference_upper`: what the first gains over it.
        """
        check_is_fitted(self)
        model, levels, notes = self._model, tuple(dict.fromkeys(inputs.levels_of(quantiles))), list[str]()
        first, second = (
            None if each is None else [inputs.chunk_of(model, each, "future")] for each in (future, compare)
        )
        plan = planned(model.encoding, model.form, Roster.of_model(model), horizon, start, (first, second), notes)
        forecaster = Forecaster(model, plan)
        inputs.warn(notes, stacklevel=3)
        with computing():
            queries = itertools.chain(forecaster.queries(), forecaster.new_queries())
            frame = pd.concat(forecaster.rows(queries, level, levels), ignore_index=True)
        if self._model.class_names:
            labels = dict(zip(self._model.class_names, inputs.class_labels(self._model), strict=True))
            frame["prediction"] = frame["prediction"].map(labels)
        return inputs.with_whole_ids(self._model, frame)

    def _draws(self, X: Any, draws: int, random_state: Any, tasks: Any) -> Floats:
        if not isinstance(draws, int | np.integer) or draws < 1:
            raise InputError(f"draws must be a whole number from 1 up, not {draws!r}.")
        prediction = self._predict(X, tasks)
        with computing():
            return with_uncertainty(self._model, prediction.sample(Draws(int(draws), _seed(random_state))))

    def predict_total(
        self,
        X: Any,
        by: Sequence[str] | str = (),
        level: float = 0.9,
        tasks: Any = None,
        quantiles: Sequence[float] = (),
    ) -> pd.DataFrame:
        """For each value of the columns `by`: the `prediction` of its rows' sum, with `lower` and `upper`.

        The prediction intervals allow for errors that rows and tasks share. A classifier counts the rows of each class.
        """
        query, levels = self._query(X, tasks), inputs.levels_of(quantiles)
        keys, totals = inputs.total_keys(X, [by] if isinstance(by, str) else list(by or ()))
        with computing():
            frame = Sums.of(self._model, *query, keys).frame(self._model, totals, level, levels)
        if names := self._model.class_names:
            frame[self._model.encoding.recipe.target] = np.tile(
                inputs.class_labels(self._model), len(frame) // len(names)
            )
        return frame

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """For each `term`: its `estimate` on the scale of `link_`, the `error`, `lower`, `upper`, and that in `words`.

        With a log or logit link there is also a `ratio` or an `odds_ratio`, with its confidence interval.
        """
        check_is_fitted(self)
        if self._model.estimates is None and self._model.encoding.terms:
            inputs.warn(
                ["This prior has no errors that allow for what tasks and periods share. Fit with pl-f or auto."]
            )
        return effect_table(self._model, level).drop(columns=INNER)

    def fixed_effects(self, level: float = 0.95) -> pd.DataFrame:
        """As lme4 gives them: the intercept, and each category against its `reference`, with `df` and `p_value`."""
        check_is_fitted(self)
        return mixed_tables.fixed_effects(self._model, level)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """For each `group` and `term`: the `sd` of its random effect in the user's units, with `lower` and `upper`."""
        check_is_fitted(self)
        return mixed_tables.variance_components(self._model, level)

    def correlations(self, level: float = 0.95) -> pd.DataFrame:
        """For each pair of a task's random effects: their `correlation`, with `lower` and `upper`."""
        check_is_fitted(self)
        return mixed_tables.correlations(self._model, level)

    def compare(self, other: "_Lifelong[Any]") -> pd.DataFrame:
        """A row for each of two fits to the same rows: AIC, BIC, and the likelihood ratio test of the smaller."""
        check_is_fitted(self)
        check_is_fitted(other)
        return mixed_tables.compared(self._model, other._model)

    def residuals(self, X: Any, y: Any, tasks: Any = None) -> pd.DataFrame:
        """For each row: the `fitted` value, the `residual`, and a `quantile_residual` that should look normal.

        Each task is fitted to its rows here. With a time, each row is predicted from those before it.
        """
        table = self._labelled_table(X, y, tasks, numbered=True)
        with computing():
            frame = residuals(self._model, table).set_axis(table.columns[inputs.ROW].values.astype(np.int64))
        frame = frame.reindex(range(len(X)))
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def task_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each known task's level against a typical task's: `estimate`, `error`, `lower`, `upper`, and its `rank`."""
        self._known()
        frame = task_table(self._model, level)
        ids = pd.DataFrame(split_ids(frame.pop("task").to_numpy(object), self._model.form.task_names))
        return pd.concat([inputs.with_whole_ids(self._model, ids), frame], axis="columns")

    def explain(self, X: Any, tasks: Any = None) -> pd.DataFrame:
        """A column for each part of the linear predictor η. A row's parts add up to η, and `link_` names the link.

        With several classes, each has its own η, and the columns are pairs of a class and a part.
        """
        query = self._query(X, tasks)
        parts = explain_rows(self._model, *query)
        return parts.set_axis(X.index) if isinstance(X, pd.DataFrame) else parts

    def evaluate(
        self, X: Any, y: Any, tasks: Any = None, *, sample_weight: Any = None, level: float = 0.9
    ) -> dict[str, Any]:
        """The loss and the coverage on later rows, beside the validation loss, as `lifelong evaluate` gives."""
        table = self._labelled_table(X, y, tasks, sample_weight)
        with computing():
            return dict(evaluation(self._model, [score_tasks(table, self._model, level)], level))

    def summary(self) -> str:
        """What was learned, in words and tables. Print it."""
        check_is_fitted(self)
        return Summarised.of(explanation_view(explained(self._model)))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        text = super().__repr__(N_CHAR_MAX)
        if not self.__sklearn_is_fitted__():
            return text
        model = self._model
        fitted = f"{model.method}, {model.family.name}, {plural(model.tasks, 'task')}, {plural(model.rows, 'row')}"
        return f"{text}  # fitted: {fitted}"

    def _html_repr(self) -> str:
        return (
            html(explanation_view(explained(self._model)))
            if self.__sklearn_is_fitted__()
            else estimator_html_repr(self)
        )

    def save(self, path: str | os.PathLike[str], keep_tasks: bool = False) -> None:
        """Write the prior as one JSON file. It holds no rows, and nothing about single tasks unless `keep_tasks`."""
        check_is_fitted(self)
        priors.check_destination(os.fspath(path))
        with computing():
            priors.save(self._model, os.fspath(path), keep_tasks)


class LifelongRegressor(RegressorMixin, _Lifelong[TaskRegressor]):
    """Learns a prior from many regression tasks, so that a new task needs few rows.

    Parameters
    ----------
    method
        "auto", "pl-f", "pretrained", "regimes", "episodes", "naive", "pl-g", "pl-l", "ella", "arr", "pooled" or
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


class LifelongClassifier(ClassifierMixin, _Lifelong[TaskClassifier]):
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
