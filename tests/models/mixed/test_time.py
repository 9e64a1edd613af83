import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

from lifelong_dask import DataWarning, LifelongRegressor, load, open_store
from lifelong_dask.app.estimators.training import Training
from lifelong_dask.core.options import ColumnOptions
from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.panel.reading import read_panel
from lifelong_dask.evaluate.monitor.gate import suspicion
from lifelong_dask.models.mixed.covariance import Covariance
from lifelong_dask.models.mixed.evidence import Nearby, batch_evidence, filtered_evidence
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.mixed.parameters import Parameters
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.terms.local_trend import LocalTrend
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects
from lifelong_dask.models.mixed.trend_process import DampedTrend
from lifelong_dask.train.validation.folds import Scheme, Validation
from tests.helpers import COLUMNS, FIXED, dense_covariance, fit_panel, messy, outputs, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.fixture(scope="module")
def drifting():
    return fit_panel(LifelongRegressor("pl-f", time="t", support=4), panel(tasks=60))


@pytest.mark.parametrize("drifts", [True, False])
def test_only_tasks_with_the_same_times_and_precisions_share_their_filter(drifts):
    rng = np.random.default_rng(0)
    drift = DampedTrend(*rng.uniform(0.1, 1.0, 4), step=1.7)
    # Twins side by side and apart, and tasks that differ from the one before in precisions, gaps, start or size.
    times = [[0, 1, 2], [0, 1, 2], [0, 1, 2], [0, 1, 2], [0, 2, 3], [1, 3, 4], [], [4], [1, 1, 2, 4], [0, 1, 2]]
    time, sizes = np.concatenate(times).astype(float), np.array([len(task) for task in times])
    precisions = np.full(len(time), 2.0)
    precisions[7] = 5.0
    X, Z = rng.normal(size=(2, len(time), 2))
    H = np.maximum(1 - np.abs(time[:, None] - [0, 2, 4]) / 2, 0)
    batch = Batch.of_rows(Observations(X, np.zeros(len(time)), time=time), sizes)
    at = Parameters(Gaussian(1.0), np.zeros(2), np.eye(2), (LocalTrend(drift),) if drifts else ())

    covariance = Covariance(Z, precisions, batch.starts, at.blocks.state_space(batch))

    task = np.repeat(np.arange(len(sizes)), sizes)
    dense = (Z @ Z.T + drifts * dense_covariance(drift, time, time)) * (task[:, None] == task) + np.diag(1 / precisions)
    both = np.hstack([X, H])
    assert covariance.information_with(X, csr_array(H), time) == pytest.approx(both.T @ np.linalg.solve(dense, both))


@pytest.mark.parametrize("seed", range(4))
def test_the_filter_equals_a_dense_gaussian_process(seed):
    rng = np.random.default_rng(seed)
    drift = DampedTrend(*rng.uniform(0.1, 1.0, 4), step=1.7)
    time = np.cumsum(rng.choice([0.0, 0.3, 1.0, 4.0], 16))
    X, y, mean, root = rng.normal(size=(16, 2)), rng.normal(size=16), rng.normal(size=2), rng.normal(size=(2, 2))
    K = X @ root @ root.T @ X.T + dense_covariance(drift, time, time)
    V = K[:11, :11] + 0.2 * np.eye(11)
    rows = Observations(X, y, time=time)
    support, query = (
        Batch.of_rows(rows.take(slice(11)), np.array([11])),
        Batch.of_rows(rows.take(slice(11, 16)), np.array([5])),
    )

    at = Parameters(Gaussian(0.2), mean, root, (LocalTrend(drift),))
    evidence = batch_evidence(support, at, Nearby((), (), 1.0), False)
    assert evidence.log_likelihood == pytest.approx(multivariate_normal(X[:11] @ mean, V).logpdf(y[:11]), abs=1e-8)
    filtered = filtered_evidence(support, at)
    for name in ("log_likelihood", "by_mean", "by_root", "dispersion"):
        np.testing.assert_allclose(getattr(filtered, name), getattr(evidence, name), atol=1e-8)

    prior = GaussianPrior((RandomEffects(mean, root), LocalTrend(drift)), 1e6, 0.0, family=Gaussian(0.2))
    means, variances = prior.moments(prior.adapt(support), query)
    gain = np.linalg.solve(V, K[:11, 11:]).T
    np.testing.assert_allclose(means, X[11:] @ mean + gain @ (y - X @ mean)[:11], atol=1e-8)
    np.testing.assert_allclose(variances, np.diag(K[11:, 11:] - gain @ K[:11, 11:]), atol=1e-8)


def test_observing_row_by_row_equals_all_at_once(drifting):
    new = panel(tasks=3, seed=1)
    new["t"] += 12
    shown = new.groupby("task").cumcount()
    stepwise = drifting
    for step in range(10):
        stepwise = stepwise.observe(new[shown == step], new["y"][shown == step])
    whole = drifting.observe(new[shown < 10].sample(frac=1, random_state=0).sort_index(), new["y"][shown < 10])
    np.testing.assert_allclose(outputs(stepwise, new[shown >= 10]), outputs(whole, new[shown >= 10]), atol=1e-8)
    assert len(drifting.task_coefficients()) == 60


def test_drift_is_found_where_there_is_some_and_only_there(drifting):
    still = fit_panel(LifelongRegressor("pl-f", time="t"), panel(tasks=60, drift=0.0))
    assert {"drift", "common drift"} <= set(drifting.explain(panel(tasks=1)))
    assert not {"drift", "common drift"} & set(still.explain(panel(tasks=1)))


def test_intervals_widen_with_the_distance_and_cover(drifting):
    new = panel(tasks=300, seed=2)
    shown = new.groupby("task").cumcount()
    query = new[shown >= 4]
    lower, upper = drifting.observe(new[shown < 4], new["y"][shown < 4]).predict_interval(query)
    widths = pd.Series(upper - lower).groupby(shown[shown >= 4].to_numpy()).mean()
    assert widths.is_monotonic_increasing
    assert 0.86 < np.mean((lower <= query["y"]) & (query["y"] <= upper)) < 0.94
    met = np.mean((drifting.observe(new[shown < 4], new["y"][shown < 4]).predict(query) - query["y"]) ** 2)
    assert 1 / 1.5 < drifting._model.choice.compared[0].loss / met < 1.5


def test_no_row_after_an_origin_shapes_what_is_predicted_from_before_it():
    def backtest(frame):
        training = Training.of(frame[["task", "t", "x"]], frame["y"], "task", None, ColumnOptions(time="t"))
        validation = Validation(
            training.data.collect(), read_panel(training.data, training.dataset.recipe).recipe, Scheme()
        )
        fold = validation.fold(validation.count)
        prior = PLF(trees=True).fit(fold.training)
        ((support, query),) = fold.trials
        # The changed rows have other features, so both models are asked about the same made-up ones.
        fixed = Batch.of_rows(query.rows._replace(X=query.X * 0, time=query.y * 0 + 99), query.sizes)
        return validation.origins[0][0], fold.encoding, prior.predict(prior.adapt(support), fixed).mean, query.y

    frame = panel(curve=2.0)
    origin, encoding, predicted, truth = backtest(frame)
    later = frame["t"] > origin
    _, other_encoding, other, changed = backtest(frame.assign(y=frame["y"] + 50 * later, x=frame["x"] - 9 * later))
    assert encoding == other_encoding
    np.testing.assert_array_equal(predicted, other)
    assert changed.min() > truth.max()


def test_a_query_row_does_not_depend_on_later_ones_or_on_other_tasks(drifting):
    new = panel(tasks=4, seed=3)
    shown = new.groupby("task").cumcount()
    query = new[(shown == 5) & (new["task"] == new["task"][0])]
    together = drifting.observe(new[shown < 5], new["y"][shown < 5]).predict(new[shown >= 5])[0]
    assert drifting.observe(new[:5], new["y"][:5]).predict(query)[0] == pytest.approx(together, abs=1e-12)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y-%m-%d", "quarter"])
def test_months_quarters_and_days_are_times(cli, spelling):
    frame = panel().drop(columns=["item", "region"])
    starts = pd.PeriodIndex.from_ordinals(frame["t"] + 200, freq="Q")
    frame["t"] = starts.astype(str) if spelling == "quarter" else starts.start_time.strftime(spelling)
    frame.sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    cli.json("ingest", "table.csv", *COLUMNS, "--time", "t", "--out", "store")
    assert set(open_store("store")["t"].values) == set(starts.start_time.to_numpy("datetime64[ns]"))


@pytest.mark.slow
def test_a_weekday_is_found_and_a_date_weighs_by_the_day():
    frame = panel(rows=40, drift=0.0)
    frame["y"] += 0.1 * frame["t"] + 2 * (frame["t"] % 7 == 3)
    frame["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["t"], "D")
    model = fit_panel(LifelongRegressor(time="t"), frame)
    weights = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert weights["t"] == pytest.approx(0.1, abs=0.02)
    assert weights["t: weekday=Thursday"] > 1.3


def test_kept_tasks_need_no_support_and_older_rows_are_refused(cli):
    frame = panel().drop(columns=["item", "region"])
    past = frame["t"] < 10
    frame[past].to_csv("past.csv", index=False)
    frame[~past].drop(columns="y").to_csv("query.csv", index=False)
    options = ("past.csv", *COLUMNS, "--time", "t", "--method", "pl-f")
    cli.json("fit", *options, "--out", "plain.json")
    cli.json("fit", *options, "--keep-tasks", "--out", "kept.json")
    assert "s0-0001" not in Path("plain.json").read_text()
    assert json.loads(Path("kept.json").read_text())["task_states"]
    cli.json("predict", "plain.json", "--support", "past.csv", "--query", "query.csv", "--out", "one.csv")
    cli.json("predict", "kept.json", "--query", "query.csv", "--out", "other.parquet")
    np.testing.assert_allclose(pd.read_csv("one.csv")["upper"], pd.read_parquet("other.parquet")["upper"])
    np.testing.assert_allclose(pd.read_csv("one.csv")["prediction"], load("kept.json").predict(frame[~past]))
    refusal = cli.refusal("predict", "kept.json", "--support", "past.csv", "--query", "query.csv", "--out", "x.csv")
    assert "Give only later rows" in refusal


@pytest.mark.parametrize(
    ("cell", "cause"), [("", "the time is empty"), ("soon", "is not a date"), ("2024-01-05T10:00", "no time zone")]
)
def test_a_bad_time_names_its_row(cli, cell, cause):
    frame = panel().assign(t="2024-01-05T10:00+01:00")
    frame.loc[5, "t"] = cell
    frame.to_csv("table.csv", index=False)
    message = cli.refusal("fit", "table.csv", *COLUMNS, "--time", "t", "--out", "prior.json")
    assert "line 7" in message
    assert cause in message


def test_dates_without_a_time_get_a_note(cli):
    messy().to_csv("table.csv", index=False)
    assert "--time" in " ".join(cli.json("fit", "table.csv", *COLUMNS, "--method", FIXED, "--out", "p")["notes"])


def test_a_certificate_says_what_it_covers_and_holds_on_first_rows(cli):
    frame = panel(tasks=200)
    frame.drop(columns=["item", "region"]).to_csv("table.csv", index=False)
    options = ("table.csv", *COLUMNS, "--method", "pl-g", "--support", 4)
    timed = cli.json("certify", *options, "--time", "t", "--out", "prior.json")
    assert "same period" in timed["assumptions"]
    assert "theorem_1" not in timed
    assert "only a measurement" in cli.text("info", "prior.json")
    assert timed["held_out"]["measured"] > 1.2 * cli.json("certify", *options)["held_out"]["measured"]
    assert cli.json("select-features", "table.csv", *COLUMNS, "--time", "t")["features"] == ["x"]


def test_on_drifting_tasks_only_the_certificate_from_first_rows_holds():
    from benchmarks import guarantees

    first, random = guarantees.drifting(tasks=3_000)
    assert first <= 0.05 < 0.5 < random


def test_a_time_in_another_calendar_is_noticed(drifting):
    rows = panel(tasks=2, seed=1).assign(t=lambda own: own["t"] + 1900)
    with pytest.warns(DataWarning, match="'t' lies far outside"):
        drifting.predict(rows)
    assert "the time 't'" in suspicion(drifting._model, drifting._labelled_table(rows, rows["y"], None)).cause


def test_a_shock_that_all_tasks_share_is_known_in_training_and_widens_a_forecast():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=30)
    frame = pd.DataFrame({"task": np.repeat(np.arange(40), 30), "t": np.tile(np.arange(30), 40)})
    frame["y"] = rng.normal(size=40)[frame["task"]] + shocks[frame["t"]] + rng.normal(0, 0.2, len(frame))
    model = LifelongRegressor("pl-f:shocks=true:drift=false", time="t").fit(frame[["task", "t"]], frame["y"], "task")
    assert np.corrcoef(model.explain(frame[:30])["common shock"], shocks)[0, 1] > 0.97
    within, ahead = (np.ptp(model.predict_interval(frame[:1].assign(t=t))) for t in (29, 30))
    interval_calibration = model._model.interval_calibration
    ahead /= interval_calibration.factors[1] * 2 ** interval_calibration.powers[1]
    assert (within, ahead) == pytest.approx((0.66, 3.3 * np.hypot(shocks.std(), 0.2)), rel=0.1)
