"""Rows that are sent again, or too late."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict

from lifelong_dask import DataWarning, InputError, LifelongClassifier, LifelongRegressor, load
from tests.helpers import COLUMNS, fit_panel, outputs, panel, synthetic


@pytest.fixture
def frame():
    return panel(tasks=8).drop_duplicates(["task", "t"])


@pytest.mark.parametrize("in_fit", [True, False])
def test_a_retried_batch_counts_once_also_after_saving(frame, in_fit):
    past, new, query = frame[frame["t"] < 6], frame[frame["t"].between(6, 8)], frame[frame["t"] > 8]
    model = fit_panel(LifelongRegressor("pl-f", time="t", key="t" if in_fit else None), past)
    once = model.observe(new, new["y"], key="t")
    once.save("prior.json", keep_tasks=True)
    with pytest.warns(DataWarning, match=f"Left out {len(new)} rows whose key"):
        twice = load("prior.json").observe(new, new["y"])
    np.testing.assert_array_equal(outputs(twice, query), outputs(once, query))
    doubled = pd.concat([new.assign(y=0.0), new], ignore_index=True)
    np.testing.assert_array_equal(outputs(model.observe(doubled, doubled["y"], key="t"), query), outputs(once, query))


def test_a_key_that_is_no_feature_holds_for_the_rows_of_training(cli):
    frame = synthetic().assign(order_id=lambda rows: rows.index)
    frame.to_csv("table.csv", index=False)
    cli.json("fit", "table.csv", *COLUMNS, "--key", "order_id", "--method", "pl-f", "--keep-tasks", "--out", "p.json")
    model = load("p.json")
    with pytest.warns(DataWarning, match="Left out 480 rows"):
        np.testing.assert_array_equal(model.observe(frame, frame["y"]).predict(frame), model.predict(frame))
    assert (
        model.observe(frame.assign(order_id=frame.index + 1000), frame["y"]).predict(frame) != model.predict(frame)
    ).all()


def test_a_late_row_is_refused_or_skipped(frame):
    past, new = frame[frame["t"] < 6], frame[frame["t"].between(6, 8)]
    model, mixed = fit_panel(LifelongRegressor("pl-f", time="t"), past), pd.concat([past[:1], new])
    with pytest.raises(InputError, match="late='skip'"):
        model.observe(mixed, mixed["y"])
    with pytest.warns(DataWarning, match="Left out 1 row older"):
        skipped = model.observe(mixed, mixed["y"], late="skip")
    np.testing.assert_array_equal(skipped.predict(frame), model.observe(new, new["y"]).predict(frame))


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
def test_cross_val_predict_takes_text_classes():
    frame, order = panel("ordinal", tasks=10), ["poor", "fair", "good", "best"]
    X, y = frame[["task", "x"]], np.array(order)[frame["y"]]
    model = LifelongClassifier("pl-f", family="ordinal", classes=order, folds=2)
    folds = [(np.arange(1, 140, 2), np.arange(0, 140, 2)), (np.arange(0, 140, 2), np.arange(1, 140, 2))]
    found = cross_val_predict(model, X, y, cv=folds, method="predict_proba", params={"tasks": "task"})
    np.testing.assert_allclose(found[::2], model.fit(X[1::2], y[1::2], "task").predict_proba(X[::2]), atol=1e-6)


def test_a_constant_column_moves_no_backtest_where_times_are_tied():
    frame, model = panel(tasks=12).eval("t = t // 2"), LifelongRegressor("pl-f", time="t", horizon=2)
    one, other = (fit_panel(clone(model), rows) for rows in (frame, frame.assign(one=1.0)))
    assert one._model.choice.backtest == pytest.approx(other._model.choice.backtest, rel=1e-6)


def test_more_folds_than_rows_are_as_many_as_the_rows():
    frame = synthetic(tasks=4, rows=5)
    few, many = (
        LifelongRegressor("ridge", cv_over="rows", folds=folds).fit(frame[["task", "x1"]], frame["y"], "task")
        for folds in (5, 10**9)
    )
    assert few.settings_ == many.settings_
