"""What the regressor and the classifier share: fitting, known tasks, forecasts, effects and saving."""

import copy
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted, check_random_state

from lifelong_dask.app.estimators import inputs
from lifelong_dask.app.estimators.attributes import fitted_attributes
from lifelong_dask.app.estimators.task_models import (
    TaskClassifier,
    TaskRegressor,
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


def seed_of(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise InputError(f"random_state must be None, a RandomState or a whole number from 0 up, not {random_state!r}.")
    return int(random_state)


class LifelongEstimator(BaseEstimator, Generic[_Task]):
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
        options = LearningOptions.model_construct(**given, seed=seed_of(self.random_state))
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
            return with_uncertainty(self._model, prediction.sample(Draws(int(draws), seed_of(random_state))))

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

    def compare(self, other: "LifelongEstimator[Any]") -> pd.DataFrame:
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
