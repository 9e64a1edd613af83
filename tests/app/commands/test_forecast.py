from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import DataWarning, InputError, LifelongRegressor, load
from lifelong_dask.app.report.charts import Section
from tests.helpers import COLUMNS, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")

ROLES = ("--task", "store,product", "--time", "week", "--target", "units")
QUICK = ("--method", "pl-f:drift=false", "--folds", 2)


def sales(weeks=30):
    rng = np.random.default_rng(0)
    levels = [range(1, 4), ["tea", "a/b"], pd.date_range("2024-01-01", periods=weeks, freq="7D")]
    frame = pd.MultiIndex.from_product(levels, names=["store", "product", "week"]).to_frame(index=False)
    frame["size"], frame["price"] = frame["store"] * 10.0, rng.uniform(4, 6, len(frame)).round(2)
    return frame.assign(units=(100 + 30 * frame["store"] - 8 * frame["price"] + rng.normal(size=len(frame))).round(1))


def test_a_forecast_equals_a_prediction_for_the_next_periods(cli):
    frame = sales()
    past, later = frame[frame["week"] < "2024-07-08"], frame[frame["week"] >= "2024-07-08"]
    past.to_csv("past.csv", index=False)
    later.drop(columns=["units", "size"]).to_csv("future.csv", index=False)
    cli.json("fit", "past.csv", *ROLES, *QUICK, "--keep-tasks", "--out", "prior.json")
    ask = ("--horizon", 3, "--future", "future.csv", "--quantiles", "0.1")
    assert cli.json("forecast", "prior.json", *ask, "--out", "saved.csv")["rows"] == 18
    cli.json("forecast", "past.csv", *ROLES, *QUICK, *ask, "--out", "direct.parquet")
    written = pd.read_csv("saved.csv", parse_dates=["week"])
    assert list(written) == ["store", "product", "week", "prediction", "lower", "upper", "q0.1", "price"]
    joined = later.merge(written)
    np.testing.assert_allclose(joined["prediction"], exact := load("prior.json").predict(later), atol=0.001)
    np.testing.assert_allclose(
        later.merge(pd.read_parquet("direct.parquet").astype({"store": int}))["prediction"], exact
    )
    assert (joined["prediction"] - joined["units"]).abs().max() < 4

    assert "future values of 'price'" in cli.refusal("forecast", "prior.json", "--out", "x.csv")
    assert "--time is for fitting" in cli.refusal("forecast", "prior.json", "--time", "week", "--out", "x.csv")
    assert not Path("x.csv").exists()


def test_a_period_without_a_price_takes_the_usual_one_and_a_wider_interval():
    frame = sales()
    model = LifelongRegressor("pl-f:drift=false", time="week", folds=2).fit(
        frame.drop(columns="units"), frame["units"], ["store", "product"]
    )
    ahead = model.forecast(2, future=pd.DataFrame({"week": ["2024-07-29"], "price": [5.0]}))
    assert ahead["store"].dtype == np.int64
    (known, unknown), (narrow, wide) = (
        values.to_numpy().reshape(-1, 2).T for values in (ahead["prediction"], ahead["upper"] - ahead["lower"])
    )
    np.testing.assert_allclose(unknown, known, atol=2.5)
    np.testing.assert_allclose(wide, np.hypot(narrow, 2 * 1.645 * 8 / np.sqrt(3)), rtol=0.2)
    assert model.task((2, "a/b")).n_support_ == 30
    with pytest.raises(InputError, match="two rows for all tasks"):
        model.forecast(2, future=frame[["price"]].assign(week="2024-07-29"))


def test_plans_that_match_no_task_and_rows_without_a_plan_are_noted(cli):
    frame = sales()
    past, later = frame[frame["week"] < "2024-07-08"], frame[frame["week"] >= "2024-07-08"]
    past.to_csv("past.csv", index=False)
    cli.json("fit", "past.csv", *ROLES, *QUICK, "--keep-tasks", "--out", "prior.json")
    ask = ("forecast", "prior.json", "--horizon", 3, "--future", "future.csv", "--out", "x.csv")
    later.to_csv("future.csv", index=False)
    assert cli.json(*ask)["notes"] == []

    later.replace({"tea": "Tea"}).to_csv("future.csv", index=False)
    assert "'1/Tea', '2/Tea', '3/Tea', which looks like another id" in cli.refusal(*ask)

    (renamed := later.replace({"tea": "coffee"})).to_csv("future.csv", index=False)
    new, absent = cli.json(*ask)["notes"]
    assert "3 new tasks" in new and "1/coffee" in new
    assert "no row for 9 rows" in absent
    with pytest.warns(DataWarning) as warned:
        ahead = load("prior.json").forecast(3, future=renamed)
    assert [str(each.message) for each in warned] == [new, absent]
    assert len(ahead) == len(pd.read_csv("x.csv")) == 27
    with pytest.warns(DataWarning):
        expected = load("prior.json").predict(renamed.query("product == 'coffee'"))
    np.testing.assert_allclose(ahead.query("product == 'coffee'")["prediction"], expected)

    later.assign(store=later["store"] + 10).to_csv("future.csv", index=False)
    assert "It names '11" in cli.refusal(*ask)


def test_a_few_totals_are_shown_as_they_are_written(cli):
    sales().drop(columns="price").to_csv("past.csv", index=False)
    ask = ("--horizon", 2, "--total-by", "store,week", "--out", "totals.csv")
    shown = cli.json("forecast", "past.csv", *ROLES, *QUICK, *ask)["shown"]
    pd.testing.assert_frame_equal(pd.DataFrame(shown), pd.read_csv("totals.csv"), rtol=1e-3)


def test_rows_after_an_origin_move_nothing_that_was_forecast_from_it(cli):
    frame, options = sales(20), (*ROLES, "--horizon", 3, "--origins", 2, "--folds", 2, "--known", "price")
    later = frame["week"] > frame["week"].unique()[-4]
    frame.to_csv("one.csv", index=False)
    frame.assign(units=frame["units"].mask(later, 0.0)).to_csv("other.csv", index=False)
    result = cli.json("backtest", "one.csv", *options, "--out", "one-out.csv")
    assert "rule (the last value)" in cli.text("backtest", "other.csv", *options, "--out", "other-out.csv")
    one, other = pd.read_csv("one-out.csv"), pd.read_csv("other-out.csv")
    pd.testing.assert_frame_equal(one.drop(columns="actual"), other.drop(columns="actual"))
    assert result["wape"] == pytest.approx((one["actual"] - one["prediction"]).abs().sum() / one["actual"].sum())
    assert result["mase"] < 0.5 * result["naive"]["last"]["mase"]
    assert [line["ahead"] for line in result["by_distance"]] == [1, 2, 3]


def test_a_holiday_that_moves_is_found():
    rng, days = np.random.default_rng(0), pd.date_range("2019-01-01", "2023-05-01")
    fridays = pd.to_datetime(["2019-04-19", "2020-04-10", "2021-04-02", "2022-04-15", "2023-04-07"])
    frame = pd.DataFrame({"shop": np.repeat(list("abc"), len(days)), "day": np.tile(days, 3)})
    y = (
        100
        + 40 * frame["day"].isin(fridays)
        + 20 * frame["day"].isin(fridays - pd.Timedelta(days=1))
        + rng.normal(0, 2, len(frame))
    )
    past = frame["day"] < "2023-04-01"
    for holidays in ("DE-BY", pd.DataFrame({"date": fridays, "name": "Good Friday"})):
        model = LifelongRegressor("pl-f:drift=false:covariance=intercept", time="day", holidays=holidays, folds=2)
        model.fit(frame[past], y[past], "shop").save("prior.json", keep_tasks=True)
        week = load("prior.json").forecast(7)["prediction"][:7].to_numpy()
        np.testing.assert_allclose(week[5:] - week[:5].mean(), [20, 40], rtol=0.1)
    with pytest.raises(InputError, match="a code such as US"):
        LifelongRegressor(time="day", holidays="Atlantis").fit(frame, y, "shop")


@pytest.mark.parametrize("method", ["pl-f", pytest.param("auto", marks=pytest.mark.slow)])
def test_demand_is_recovered_from_sales_that_stock_cut_off(cli, method):
    rng = np.random.default_rng(0)
    frame, means = (
        pd.DataFrame({"task": np.repeat(np.arange(20), 60), "t": np.tile(np.arange(60), 20)}),
        rng.uniform(5, 30, 20),
    )
    demand = rng.poisson(means[frame["task"]] * rng.gamma(8, 1 / 8, len(frame)))
    stock = np.rint(means[frame["task"]] * rng.choice([0.5, 2, 2, 3, 3], len(frame)))
    frame = frame.assign(y=np.minimum(demand, stock), out=demand >= stock)
    assert 0.18 < frame["out"].mean() < 0.23 and frame["y"].mean() < 0.91 * demand.mean()
    frame.to_csv("sales.csv", index=False)
    roles = ("sales.csv", "--task", "task", "--time", "t", "--target", "y", "--censored", "out")
    cli.json("forecast", *roles, "--method", method, "--folds", 2, "--horizon", 2, "--out", "out.csv")
    assert pd.read_csv("out.csv")["prediction"].mean() == pytest.approx(demand.mean(), rel=0.05)
    assert "true target" in cli.refusal("certify", *roles)


def test_evaluate_scores_the_forecasts_that_were_issued(cli):
    frame = panel().drop_duplicates(["task", "t"])[["task", "t", "y"]]
    frame[frame["t"] < 9].to_csv("past.csv", index=False)
    (later := frame[frame["t"] >= 9]).to_csv("later.csv", index=False)
    cli.json("fit", "past.csv", *COLUMNS, "--time", "t", "--method", "pl-f", "--keep-tasks", "--out", "prior.json")
    cli.json("forecast", "prior.json", "--horizon", 3, "--out", "issued.csv")
    rows = pd.read_csv("issued.csv").merge(later)
    issued = cli.json("evaluate", "prior.json", "later.csv", "--forecasts", "issued.csv", "--out", "page.html")[
        "issued"
    ]
    assert (issued["rows"], issued["unmatched"]) == (len(rows), 90 - len(rows))
    assert issued["error_share"] == pytest.approx((rows["y"] - rows["prediction"]).abs().sum() / rows["y"].abs().sum())
    assert issued["coverage"] == pytest.approx(rows["y"].between(rows["lower"], rows["upper"]).mean())


def test_blocks_on_workers_give_the_forecast_of_kept_tasks_in_the_same_order(cli, scheduler, out_of_core):
    frame = sales()
    past, later = frame[frame["week"] < "2024-07-08"], frame[frame["week"] >= "2024-07-08"]
    past.to_csv("past.csv", index=False)
    # One task has no plan, and one plan has no task.
    later.drop(columns=["units", "size"]).replace({"store": {3: 4}}).to_csv("future.csv", index=False)
    cli.json("ingest", "past.csv", *ROLES, "--out", "store", "--block-rows", 30)
    cli.json("fit", "store", *QUICK, "--keep-tasks", "--out", "kept.json")
    cli.json("fit", "store", *QUICK, "--out", "bare.json")
    assert "--history" in cli.refusal("forecast", "bare.json", "--out", "x.csv")
    assert "goes with a saved prior" in cli.refusal("forecast", "store", "--history", "store", "--out", "x.csv")
    out_of_core()
    for totals in ((), ("--total-by", "product,week")):
        ask = ("--horizon", 3, "--future", "future.csv", *totals)
        expected = cli.json("forecast", "kept.json", *ask, "--out", "kept.csv")
        found = cli.json(
            "forecast", "bare.json", *ask, "--history", "store", "--scheduler", scheduler, "--out", "f.csv"
        )
        assert (found["notes"], found["rows"], len(found["notes"])) == (expected["notes"], 24, 2)
        pd.testing.assert_frame_equal(pd.read_csv("f.csv"), pd.read_csv("kept.csv"))


def test_a_page_from_a_table_is_given_the_rows_so_far(cli, monkeypatch):
    histories = []

    def search_section(model, facts, rows, level):
        histories.append(rows.dropna(subset="y"))
        return Section("")

    monkeypatch.setattr("lifelong_dask.app.report.forecast_page.search_section", search_section)
    frame = sales().drop(columns=["size", "price"])
    frame.to_csv("past.csv", index=False)
    cli.json("forecast", "past.csv", *ROLES, *QUICK, "--horizon", 2, "--out", "page.html")
    assert sorted(histories[0]["y"]) == sorted(frame["units"])


def test_a_workbook_has_the_plan_and_the_totals_and_can_be_scored(cli):
    frame = sales()
    past, later = frame[frame["week"] < "2024-07-08"], frame[frame["week"] >= "2024-07-08"]
    past.to_csv("past.csv", index=False)
    later.to_csv("actual.csv", index=False)
    plan = later.drop(columns="units").assign(campaign=np.where(later["store"] > 1, "=SUM(A1)", "007"))
    plan.to_csv("plan.csv", index=False)
    cli.json("fit", "past.csv", *ROLES, *QUICK, "--keep-tasks", "--out", "prior.json")
    ask = ("forecast", "prior.json", "--horizon", 3, "--future", "plan.csv")
    cli.json(*ask, "--out", "f.xlsx")
    rows, by_week, whole = pd.read_excel("f.xlsx", sheet_name=None, dtype={"campaign": str}).values()
    assert set(rows["campaign"]) == {"=SUM(A1)", "007"} and sorted(rows["price"]) == sorted(plan["price"])
    assert (rows["prediction"] == rows["prediction"].round(3)).all()
    np.testing.assert_allclose(by_week["prediction"], rows.groupby("week")["prediction"].sum(), atol=0.02)
    assert whole["lower"][0] < rows["prediction"].sum() < whole["upper"][0]
    assert cli.json("evaluate", "prior.json", "actual.csv", "--forecasts", "f.xlsx")["issued"]["rows"] == 18
    shown = pd.DataFrame(cli.json(*ask, "--total-by", "campaign", "--out", "t.csv")["shown"]).set_index("campaign")
    np.testing.assert_allclose(shown["prediction"], rows.groupby("campaign")["prediction"].sum(), atol=0.02)
    assert "Unknown column 'nowhere'" in cli.refusal(*ask, "--total-by", "nowhere", "--out", "t.csv")


def test_a_plan_is_compared_with_another(cli):
    frame = sales()
    frame[frame["week"] < "2024-07-08"].to_csv("past.csv", index=False)
    plan = frame[frame["week"] >= "2024-07-08"].drop(columns="units")
    plan.assign(price=plan["price"] - (plan["store"] > 1)).to_csv("cut.csv", index=False)
    plan.to_csv("usual.csv", index=False)
    ask = ("forecast", "past.csv", *ROLES, *QUICK, "--horizon", 3, "--compare", "usual.csv")
    assert "more than with the other plan" in cli.text(*ask, "--future", "cut.csv", "--out", "f.csv")
    rows = pd.read_csv("f.csv").set_index("store")[["difference_lower", "difference", "difference_upper"]]
    assert not rows.loc[1].any(axis=None)
    np.testing.assert_allclose(rows["difference"].loc[2:], 8, atol=0.7)
    (whole,) = cli.json(*ask, "--future", "cut.csv", "--total-by", "", "--out", "t.csv")["shown"]
    assert 88 < whole["difference_lower"] < 12 * 8 < whole["difference_upper"] < 104
    assert "needs a --future" in cli.refusal(*ask, "--out", "f.csv")


def test_a_backtest_scores_the_users_own_forecasts_and_no_model_reads_them(cli):
    frame, options = sales(70).drop(columns="price"), (*ROLES, *QUICK, "--horizon", 2, "--origins", 1)
    frame.to_csv("plain.csv", index=False)
    frame.assign(ours=(frame["units"] * 1.1).mask(frame["store"] == 1)).to_csv("own.csv", index=False)
    plain, own = (
        cli.json("backtest", "plain.csv", *options),
        cli.json("backtest", "own.csv", *options, "--baseline", "ours", "--out", "b.csv"),
    )
    assert own["wape"] == plain["wape"] and own["past"] == []
    assert (own["baseline"]["wape"], own["baseline"]["rows"]) == (pytest.approx(0.1), 8)
    (rule,) = (rule for rule, words in own["rules"].items() if words == "value a year earlier")
    earlier = frame.groupby(["store", "product"])["units"].shift(52)[frame["week"] > frame["week"].unique()[-3]]
    assert sorted(pd.read_csv("b.csv")[f"naive_{rule}"]) == sorted(earlier)
