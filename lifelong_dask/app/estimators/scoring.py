"""Scoring an estimator inside scikit-learn's searches as it will be used: after a few rows of each new task."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from lifelong_dask.app.estimators.inputs import as_series, given_ids, model_columns
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import indices_within
from lifelong_dask.io.readers.formats import as_pandas
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.train.validation.splits import Support


@dataclass(frozen=True)
class _FewShotScorer:
    support: Support
    metric: Callable[[Any, Any], float] | None
    random_state: int

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        if isinstance(estimator, Pipeline):
            return self(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X, y)
        X = as_pandas(X)
        model = estimator._model
        ids = given_ids(model, X)
        if ids is None:
            raise InputError(
                "few_shot_scorer reads the tasks from X. Keep their column there, and fit with tasks='column'."
            )
        y = as_series(y, "y", len(X), X).to_numpy()
        time = model.encoding.recipe.roles.time
        draws = np.random.default_rng(self.random_state).random(len(X))
        order = np.lexsort((draws, model_columns(model, X)[0][time].values if time else draws, ids.values))
        sizes = np.bincount(ids.values)
        ahead = indices_within(sizes) - np.repeat(self.support.sizes(sizes), sizes)
        shown = order[ahead < 0]
        asked = order[(ahead >= 0) & (ahead < (model.encoding.recipe.roles.horizon or math.inf))]
        adapted = copy.copy(estimator)
        # A task with no row to spare is meant to get the prior alone, so it is no stranger to warn of.
        blank = KnownTasks(pd.Index(ids.labels, dtype=object), model.prior.start(len(ids.labels)))
        adapted._model = replace(model, known=blank)
        adapted = adapted.observe(X.iloc[shown], y[shown])
        if self.metric is None:
            return float(adapted.score(X.iloc[asked], y[asked]))
        return float(self.metric(y[asked], adapted.predict(X.iloc[asked])))


def few_shot_scorer(
    support: float = 0.5, *, metric: Callable[[Any, Any], float] | None = None, random_state: int = 0
) -> Callable[[Any, Any, Any], float]:
    """A `scoring` for GridSearchCV and cross_val_score, with folds over tasks such as GroupKFold's.

    Each task in X adapts on `support` (a share below 1, or a number of rows; with a time, its first rows) and is
    scored on the others, by the estimator's `score` or by `metric(y_true, y_predicted)`. Higher must be better.
    """
    return _FewShotScorer(Support(support), metric, random_state)
