import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold

import lifelong_dask
from lifelong_dask import DataWarning, InputError, LifelongClassifier, LifelongRegressor, load
from tests.helpers import FIXED, fit, messy, synthetic

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
METHODS = [
    "ridge",
    "pooled",
    "arr",
    "pl-g",
    "pl-l:k=2:sigma=1",
    "ella:k=2",
    "pl-f",
    "pl-f:smooth=true",
    "auto",
]


def output(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimator", [LifelongRegressor, LifelongClassifier])
def test_the_contract(estimator, method):
    frame = messy(20, kind=estimator._kind)
    untouched, model = frame.copy(), estimator(method)
    assert fit(model, frame) is model
    pd.testing.assert_frame_equal(frame, untouched)
    assert clone(model).get_params() == model.get_params() == estimator(method).get_params()
    assert list(model.feature_names_in_) == ["x1", "x2", "x3", "colour", "day"]
    support = frame.head(7)
    expected = output(model.adapt(support, support["y"]), frame)
    model.save("prior.json")
    for twin in (load("prior.json"), pickle.loads(pickle.dumps(model)), fit(clone(model), frame[::-1])):
        np.testing.assert_array_equal(output(twin.adapt(support[support.columns[::-1]], support["y"]), frame), expected)
    assert np.isfinite(output(model.adapt(frame[:0], frame["y"][:0]), frame)).all()
    own = frame[frame["task"] == "t0000003"]
    np.testing.assert_allclose(output(model, frame)[own.index], output(model.adapt(own, own["y"]), own), atol=1e-6)
    if is_classifier(model):
        assert (model.classes_[model.predict_proba(frame).argmax(axis=1)] == model.predict(frame)).all()


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"fit_intercept": False}])
@pytest.mark.parametrize("method", ["pl-g", "pl-l:k=2", "pl-f"])
def test_coefficients_are_in_the_users_units(method, options):
    frame = synthetic()
    X, y = frame[["x1", "x2", "x3"]].to_numpy() * [1, 10, 0.1] + [0, 3, -1], 20 * frame["y"].to_numpy() + 5
    model = LifelongRegressor(method, **options).fit(X, y, tasks=frame["task"].tolist())
    task = model.adapt(X[:12], y[:12])
    np.testing.assert_allclose(X @ task.coef_ + task.intercept_, task.predict(X), atol=1e-8)
    np.testing.assert_allclose(model.task_coefficients().iloc[0], [*task.coef_, task.intercept_], atol=1e-6)
    assert (task.intercept_ == 0) == ("fit_intercept" in options)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1.0, 1.0), (0.5, 2.5), (False, True), ("NA", "yes"), ("007", "7"), ("False", "True")]
)
def test_any_two_labels_come_back_as_they_went_in(labels):
    frame = synthetic(kind="classification", noise=0.1, spread=0.1)
    frame["y"] = [labels[int(value)] for value in frame["y"]]
    fit(LifelongClassifier("arr:C=1"), frame).save("prior.json")
    task = load("prior.json").adapt(frame.head(3), frame["y"].head(3))
    assert [(label, type(label)) for label in task.classes_.tolist()] == [(label, type(label)) for label in labels]
    assert task.score(frame, frame["y"]) > 0.85


def test_a_saved_prior_does_not_grow_with_the_data():
    sizes = []
    for tasks in (100, 1000):
        fit(LifelongRegressor("pl-f"), synthetic(tasks=tasks)).save("prior.json")
        sizes.append(Path("prior.json").stat().st_size)
    assert sizes[1] < 1.02 * sizes[0] < 14_000
    assert "t000" not in Path("prior.json").read_text()
    with pytest.raises(InputError, match="nothing about single tasks"):
        load("prior.json").task("t0000001")


def test_the_target_and_the_task_never_become_features():
    frame = synthetic()
    with pytest.warns(DataWarning, match="'y' of X is the target or the task"):
        assert LifelongRegressor(FIXED).fit(frame, frame["y"], tasks="task").n_features_in_ == 3


def test_predicting_for_an_unknown_task_says_so():
    frame = synthetic()
    model = fit(LifelongRegressor(FIXED), frame)
    with pytest.warns(DataWarning, match="did not see: 'new'"):
        np.testing.assert_allclose(model.predict(frame.assign(task="new")), model.adapt().predict(frame))


def test_it_works_in_a_grid_search():
    frame = synthetic(spread=0.1)
    search = GridSearchCV(LifelongRegressor("arr"), {"C": [1e-3, 100.0]}, cv=GroupKFold(2))
    search.fit(frame[["x1", "x2", "x3"]], frame["y"], groups=frame["task"], tasks=frame["task"].to_numpy())
    assert search.best_params_ == {"C": 100.0}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda X, y, ids: LifelongRegressor().fit(X, y), "needs the task of each row"),
        (lambda X, y, ids: LifelongRegressor().fit(X, y[1:], ids), "y has 479"),
        (lambda X, y, ids: LifelongRegressor().fit(X[:, 0], y, ids), "two dimensions"),
        (lambda X, y, ids: LifelongRegressor().fit(X, y * np.nan, ids), "no values"),
        (lambda X, y, ids: LifelongRegressor().fit(X * np.inf, y, ids), "too large"),
        (lambda X, y, ids: LifelongRegressor().fit(X, y, [None, *ids[1:]]), "row 1: the task is empty"),
        (lambda X, y, ids: LifelongRegressor(C=1).fit(X, y, ids), "auto chooses all settings"),
        (lambda X, y, ids: LifelongRegressor("arr", k=2).fit(X, y, ids), "Unknown arr setting 'k'"),
        (lambda X, y, ids: LifelongRegressor(cv="some").fit(X, y, ids), "Unknown kind of validation"),
        (lambda X, y, ids: LifelongClassifier().fit(X, y, ids), "needs class labels"),
        (
            lambda X, y, ids: LifelongClassifier("arr:C=1").fit(X, y > 0, ids).adapt(X[:1], ["maybe"]),
            "'maybe' is not one of",
        ),
        (lambda X, y, ids: LifelongRegressor(FIXED).fit(X, y, ids).predict(X[:, :2]), "expecting 3 features"),
        (
            lambda X, y, ids: LifelongRegressor(FIXED).fit(X, y, ids).adapt().predict_interval(X),
            "gives no intervals",
        ),
    ],
)
def test_bad_input_is_named(call, cause):
    frame = synthetic()
    with pytest.raises(InputError, match=cause):
        call(frame[["x1", "x2", "x3"]].to_numpy(), frame["y"].to_numpy(), frame["task"].tolist())


def test_an_unfitted_estimator_says_so():
    with pytest.raises(NotFittedError):
        LifelongRegressor().adapt()


def test_fitting_imports_no_orchestrator_and_no_cluster():
    script = (
        "import sys, numpy as np, lifelong_dask\n"
        "lifelong_dask.LifelongRegressor('arr').fit(np.eye(6), np.arange(6.0), tasks=[1, 1, 2, 2, 3, "
        "3]).save('prior')\n"
        "print([name for name in ('prefect', 'distributed', 'zarr') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_commands_take_data_frames():
    frame = synthetic().assign(zone=lambda rows: pd.Categorical(np.resize([10, 20, 30], len(rows))))
    lifelong_dask.fit(frame, "prior.json", task="task", target="y", method=FIXED)
    assert "zone=20" in load("prior.json").coef_names_
    np.testing.assert_allclose(
        load("prior.json").prior_mean_, fit(LifelongRegressor(FIXED), frame).prior_mean_, atol=1e-10
    )


def test_the_types_that_pandas_users_have():
    frame = synthetic()
    frame = frame.assign(
        band=pd.qcut(frame["x1"], 3),
        month=pd.period_range("2020-01", periods=480, freq="M"),
        wait=pd.to_timedelta(frame["x2"], unit="m"),
        task=pd.to_timedelta(np.repeat(np.arange(40), 12), unit="D"),
        y=frame["y"].mask(frame.index == 0),
    ).rename(columns={"x1": 2023, "x3": 2024})
    model = fit(LifelongRegressor(FIXED), frame)
    assert len(model.coef_) == 8
    np.testing.assert_array_equal(model.predict(frame[frame.columns[::-1]]), model.predict(frame))
    assert model.task(pd.Timedelta(0)).score(frame[:12], frame["y"][:12]) > 0.5


def test_masked_values_are_missing():
    frame = synthetic()
    X = frame[["x1", "x2", "x3"]].to_numpy()
    masked, blank = np.ma.masked_equal(np.where(X > 1.5, -999, X), -999), np.where(X > 1.5, np.nan, X)
    np.testing.assert_array_equal(
        *(LifelongRegressor(FIXED).fit(rows, frame["y"], frame["task"]).coef_ for rows in (masked, blank))
    )
