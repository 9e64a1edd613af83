import numpy as np
import pandas as pd
import pytest

from lifelong_dask import DataWarning, InputError, LifelongRegressor
from lifelong_dask.app.estimators.training import Training
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.data import table as table_module
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.portable import PortableStatistics, own_features
from lifelong_dask.data.summary import Summary
from tests.helpers import FIXED, fit, messy, synthetic


def training(frame, kind="regression", standardize=True):
    return Training.of(
        frame.drop(columns=["task", "y"]),
        frame["y"],
        frame["task"],
        None,
        ColumnOptions(kind=kind),
        standardize=standardize,
    )


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_cached_statistics_serve_an_encoding_that_was_learned_elsewhere(kind):
    there, here = messy(seed=1, kind=kind).dropna(subset="colour"), messy(seed=2, kind=kind)
    there["x3"], here["colour"] = there["x3"].mask(there["x3"] > 1), here["colour"].replace("blue", "violet")
    learned, table = training(there, kind), training(here, kind).data.collect()
    encoding = Encoding.learn(learned.dataset.recipe, learned.data.summary)
    portable = PortableStatistics.of(table, own_features(Summary.of(table, "y"), list(table.columns)))
    np.testing.assert_allclose(portable.encoded(encoding).moments(), encoding.batch(table).moments, atol=1e-10)


def test_statistics_of_a_large_table_are_gathered_by_parts(monkeypatch):
    learned = training(messy(seed=1))
    encoding, table = Encoding.learn(learned.dataset.recipe, learned.data.summary), learned.data.collect()
    whole = encoding.batch(table).statistics
    monkeypatch.setattr("lifelong_dask.data.encoding.encoder._MOST_CELLS_AT_ONCE", 0)
    monkeypatch.setattr("lifelong_dask.data.batch._PART_ENTRIES", 3 * (encoding.dim + 1) ** 2)
    batch = encoding.batch(table)
    np.testing.assert_array_equal(batch.statistics.starts, whole.starts)
    np.testing.assert_allclose(batch.statistics.rows, whole.rows, atol=1e-12)
    assert "rows" not in vars(batch)


def test_summaries_add_over_blocks():
    table = training(messy()).data.raw
    whole, summed = (
        Summary.of(table, "y"),
        total(Summary.of(table.between(first, first + 10), "y") for first in range(0, 40, 10)),
    )
    assert (summed.rows, summed.unlabelled_rows) == (whole.rows, whole.unlabelled_rows)
    for name, column in whole.columns.items():
        own = summed.columns[name]
        assert (own.present, own.counts) == (column.present, column.counts)
        assert (own.mean, own.deviation) == pytest.approx((column.mean, column.deviation), rel=1e-7)


@pytest.mark.parametrize("method", [FIXED, "pl-f"])
def test_large_offsets_cost_no_accuracy(method):
    frame = (synthetic().set_index("task") * 1024).round().div(1024).reset_index()
    moved = frame.assign(x1=frame["x1"] + 2.0**30, y=frame["y"] + 2.0**30)
    near, far = fit(LifelongRegressor(method), frame), fit(LifelongRegressor(method), moved)
    np.testing.assert_allclose(far.coef_, near.coef_, atol=1e-6)
    np.testing.assert_allclose(far.predict(moved) - 2.0**30, near.predict(frame), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda f: f.assign(y=f["y"].mask(f.index < 3)), "Left out 3 rows with no 'y'"),
        (lambda f: f.assign(x2=f["x2"].mask(f.index < 5)), "'x2' is missing in 5 rows"),
        (lambda f: f.assign(extra=np.nan), "'extra' is empty"),
        (lambda f: f.assign(extra=7.0), "'extra' is constant"),
        (lambda f: f.assign(extra=f["x1"] - 2 * f["x2"] + 1), "Collinear with earlier columns: 'extra'"),
        (lambda f: f.assign(extra=np.arange(len(f))), "'extra' looks like a row id"),
        (lambda f: f.assign(order_id=7 * np.arange(len(f))), "'order_id' looks like a row id"),
        (lambda f: f.assign(extra=[f"r{row}" for row in f.index]), "'extra' looks like a row id"),
        (lambda f: f.assign(extra=np.resize(["Sun", "sun", "rain"], len(f))), "look alike"),
        (lambda f: f.assign(task=f["task"].mask(f.index == 0, "alone")), "1 task with one row"),
    ],
)
@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
def test_awkward_data_is_reported_and_does_no_harm(change, note):
    frame = change(synthetic())
    with pytest.warns(DataWarning, match=note):
        model = fit(LifelongRegressor(FIXED), frame)
    clean = fit(LifelongRegressor(FIXED), synthetic()).predict(synthetic())
    assert np.std(model.predict(frame) - clean) < 0.15 * clean.std()


def test_a_count_within_each_task_is_no_row_id():
    assert "week" in fit(LifelongRegressor(FIXED), synthetic().assign(week=np.tile(np.arange(12), 40))).coef_names_


def test_an_unseen_category_counts_as_the_average_one():
    frame = synthetic().assign(colour=np.resize(["a", "a", "b", "c"], 480))
    model = fit(LifelongRegressor(FIXED), frame.assign(y=frame["y"] + 3 * (frame["colour"] == "b")))
    query = frame.iloc[[0] * 5].assign(colour=["a", "a", "b", "c", "new"])
    with pytest.warns(DataWarning, match="'new'"):
        predictions = model.adapt().predict(query)
    assert predictions[-1] == pytest.approx(predictions[:-1].mean())
    dummies = pd.get_dummies(query[:4].drop(columns=["task", "y"]), prefix_sep="=", dtype=float)[model.coef_names_]
    np.testing.assert_allclose(dummies @ model.coef_ + model.intercept_, predictions[:4])


def test_limits_are_refused_by_name(monkeypatch):
    frame = synthetic(tasks=100)
    with pytest.raises(InputError, match="'code' has more than 500 categories"):
        fit(LifelongRegressor(), frame.assign(code=[f"c{row // 2}" for row in frame.index]))
    with pytest.raises(InputError, match="limit is 1,000"):
        fit(
            LifelongRegressor(),
            frame.assign(**{name: [f"c{row // 3}" for row in frame.index] for name in "abc"}),
        )
    monkeypatch.setattr(table_module, "MAX_TASK_ROWS", 10)
    with pytest.raises(InputError, match="has 12 rows; the limit is 10"):
        fit(LifelongRegressor(), frame)


@pytest.mark.parametrize("blocks", [2, 3, 7])
def test_an_encoding_is_the_same_to_the_last_bit_however_the_tasks_are_cut_into_blocks(blocks):
    learned = training(synthetic())
    table, recipe = learned.data.collect(), learned.dataset.recipe
    parts = (table.take(np.arange(first, len(table), blocks)) for first in range(blocks))
    summed = total(Summary.of(part, "y") for part in parts)
    assert summed != learned.data.summary
    one, other = (Encoding.learn(recipe, summary) for summary in (summed, learned.data.summary))
    assert (one.features, one.target) == (other.features, other.target)
