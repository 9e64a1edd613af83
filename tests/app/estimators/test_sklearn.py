"""scikit-learn's own checks. They know nothing of tasks, so each row's task is made up from its content."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.app.estimators.inputs import as_frame
from tests.helpers import fit, synthetic

pytestmark = pytest.mark.filterwarnings("ignore")


class _WithTasks:
    def fit(self, X, y, sample_weight=None):
        frame, _ = as_frame(X)
        tasks = (
            pd.util.hash_pandas_object(frame.iloc[:, :1].astype(str), index=False).to_numpy() % 3
            if frame.shape[1]
            else np.zeros(len(frame))
        )
        return super().fit(X, y, tasks=tasks, sample_weight=sample_weight)


class Regressor(_WithTasks, LifelongRegressor):
    pass


class Classifier(_WithTasks, LifelongClassifier):
    pass


_ELLA_ONLY = "partial_fit exists for every method, and refuses all but ella, as it was released"
EXPECTED_FAILURES = {
    "check_fit_score_takes_y": _ELLA_ONLY,
    "check_estimators_partial_fit_n_features": _ELLA_ONLY,
    "check_n_features_in_after_fitting": _ELLA_ONLY + "; and the message names no class",
    "check_sample_weight_equivalence_on_dense_data": "it sets cv to a list of splits, and ours is a word",
    "check_estimators_empty_data_messages": "with no features, the tasks' intercepts are still a model",
    "check_supervised_y_2d": "a single column is taken as y without a warning",
    "check_decision_proba_consistency": "a probability is averaged over the score's variance, which differs by row",
}


@parametrize_with_checks(
    [Regressor("pl-f"), Classifier("pl-f")], expected_failed_checks=lambda _: EXPECTED_FAILURES, xfail_strict=True
)
def test_the_estimators_follow_scikit_learn(estimator, check):
    check(estimator)


def test_conventions_that_the_checks_leave_out():
    from sklearn.exceptions import ConvergenceWarning

    import lifelong_dask

    frame = synthetic()
    assert issubclass(lifelong_dask.ConvergenceWarning, ConvergenceWarning)
    assert fit(LifelongRegressor("pl-g", random_state=None), frame).feature_names_in_.tolist() == ["x1", "x2", "x3"]
    assert not hasattr(
        LifelongRegressor("pl-g").fit(frame[["x1"]].to_numpy(), frame["y"], frame["task"]), "feature_names_in_"
    )
