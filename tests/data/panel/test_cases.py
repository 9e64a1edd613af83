"""What a table of series means, on the small tables that stand for each kind of misreading."""

import numpy as np
import pandas as pd
import pytest

COLUMNS = ("--task", "id", "--time", "t", "--target", "y")


@pytest.fixture
def cases(mirror):
    return mirror.parent / "cases" / "series"


@pytest.fixture
def forecast(cli, cases):
    def run(name, horizon, *options, columns=COLUMNS):
        result = cli.json("forecast", cases / f"{name}.csv", *columns, "--horizon", horizon, *options, "--out", "o.csv")
        return pd.read_csv("o.csv", dtype={"t": str}), " ".join(result["notes"])

    return run


def first(rows):
    return rows[rows["id"] == "s0"]


@pytest.mark.parametrize(
    ("name", "horizon", "options", "tolerance"),
    [
        ("opening-hours", 8, (), 0.15),
        ("summer-only", 5, (), 0.08),
        ("periods-445", 6, (), 0.05),
        ("half-months", 8, (), 0.05),
        ("week-codes", 6, (), 0.08),
        ("quarter-codes", 4, (), 0.05),
        ("fiscal-years", 3, (), 0.02),
        ("calendar-columns", 3, (), 0.05),
        ("moving-holiday", 4, ("--holidays", "DE"), 0.06),
    ],
)
def test_the_periods_and_the_values_are_the_true_ones(forecast, cases, name, horizon, options, tolerance):
    rows, truth = forecast(name, horizon, *options)[0], pd.read_csv(cases / f"{name}-truth.csv", dtype={"t": str})
    both = truth.merge(rows, on=["id", "t"])
    assert len(both) == len(truth) == len(rows[rows["id"].isin(truth["id"])])
    np.testing.assert_allclose(both["prediction"], both["truth"], rtol=tolerance)


def test_one_series_needs_no_task(forecast, cases):
    named = forecast("one-series", 24)[0]
    alone = forecast("one-series", 24, columns=COLUMNS[2:])[0]
    assert list(alone["t"]) == list(named["t"]) and set(alone["task"]) == {"y"}
    assert named["prediction"].agg(["min", "max"]).tolist() == pytest.approx([25, 55], abs=2)
    np.testing.assert_allclose(alone["prediction"], named["prediction"], rtol=0.05)


def test_a_holiday_counts_also_in_a_year_in_which_it_is_observed_on_another_day(forecast):
    rows = first(forecast("observed-holiday", 3, "--holidays", "US")[0])
    np.testing.assert_allclose(rows["prediction"], [100, 160, 100], rtol=0.06)


def test_a_wide_table_has_a_series_in_each_column(forecast):
    rows = forecast("wide", 3, columns=("--time", "t"))[0]
    np.testing.assert_allclose(rows["prediction"], np.repeat([100, 110, 120, 130, 140], 3), rtol=0.03)
    assert list(rows["series"].unique()) == ["s0", "s1", "s2", "s3", "s4"]


def test_a_series_is_not_forecast_for_its_own_closed_days(forecast):
    rows = forecast("own-closed-days", 7)[0]
    days = pd.to_datetime(rows["t"]).dt.day_of_week.groupby(rows["id"]).agg(frozenset)
    assert set(days[["s0", "s1", "s2"]]) == {frozenset(range(5))}
    assert set(days.drop(["s0", "s1", "s2"])) == {frozenset(range(7))}


@pytest.mark.parametrize(
    ("name", "words"),
    [("mixed-steps", "lower frequency"), ("transactions", "--aggregate"), ("absent-zeros", "--absent")],
)
def test_an_ambiguous_table_is_refused(cli, cases, name, words):
    assert words in cli.refusal("forecast", cases / f"{name}.csv", *COLUMNS, "--out", "o.csv")


@pytest.mark.parametrize(
    ("name", "options", "mean"),
    [("transactions", ("--aggregate", "sum"), 100), ("absent-zeros", ("--absent", "zero"), 0.3)],
)
def test_the_flag_settles_it(forecast, name, options, mean):
    rows = forecast(name, 7, *options)[0]
    assert (pd.to_datetime(first(rows)["t"]).diff()[1:] == pd.Timedelta(days=1)).all()
    assert first(rows)["prediction"].mean() == pytest.approx(mean, rel=0.3)


def test_ended_series_are_named_and_are_in_no_total(forecast):
    totals, notes = forecast("discontinued", 3, "--total-by", "")
    assert totals["prediction"].item() == pytest.approx(1200, rel=0.03)
    assert "'s0'" in notes and "'s1'" in notes


def test_a_column_that_the_future_lacks_is_known_only_afterwards(forecast, cli, cases):
    rows, notes = forecast("footfall", 4, "--future", cases / "footfall-future.csv")
    both = rows.merge(pd.read_csv(cases / "footfall-future.csv"))
    means = both.groupby(["promo", "id"])["prediction"].mean()
    assert (means[1] / means[0]).mean() == pytest.approx(1.4, abs=0.06) and "'customers'" in notes
    result = cli.json("backtest", cases / "footfall.csv", *COLUMNS, "--horizon", 4, "--origins", 1, "--known", "promo")
    assert (result["known"], result["past"]) == (["promo"], ["customers"]) and 0.05 < result["wape"] < 0.15


def test_a_series_without_a_plan_allows_for_every_category(forecast, cases):
    rows = first(forecast("absent-plan", 8, "--future", cases / "absent-plan-future.csv")[0])
    assert (rows["lower"] < 100).all() and (rows["upper"] > 160).all()


def test_percentages_stay_below_100(forecast):
    rows = forecast("percent", 12, "--quantiles", "0.999")[0]
    assert rows["prediction"].max() > 90 and rows.iloc[:, 2:].max().max() <= 100
