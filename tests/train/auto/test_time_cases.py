"""Small tables that each stand for a kind of fault with times, through the commands and with default settings."""

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor
from tests.helpers import quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.fixture
def folder(mirror):
    if not (folder := mirror.parent / "cases" / "time").is_dir():
        pytest.skip("needs cases/ beside the mirror")
    return folder


@pytest.fixture
def predicted(cli, folder):
    def run(name):
        task, time, *_, target = pd.read_csv(folder / f"{name}.csv", nrows=0).columns
        roles = ("--task", task, "--time", time, "--target", target)
        notes = cli.json("fit", folder / f"{name}.csv", *roles, "--keep-tasks", "--out", "prior.json")["notes"]
        cli.json("predict", "prior.json", "--query", folder / f"{name}-query.csv", "--out", "out.csv")
        rows = pd.read_csv("out.csv").rename(columns={task: "task", time: "time"})
        rows.attrs["notes"] = " ".join(notes)
        return rows.assign(
            error=rows["prediction"] - rows["truth"], inside=rows["truth"].between(rows["lower"], rows["upper"])
        )

    return run


LIMITS = {
    "hourly": 3.3,
    "dst": 2.6,
    "month-end": 2.6,
    "month-slash-year": 2.6,
    "yyyymm": 2.6,
    "iso-weeks": 2.6,
    "steady-growth": 1.3,
}


@pytest.mark.parametrize("name", quick_for(LIMITS, "steady-growth"))
def test_the_error_is_about_that_of_the_noise(predicted, name):
    rows = predicted(name)
    assert np.sqrt(np.square(rows["error"]).mean()) < LIMITS[name]
    assert ("read as year, month" in rows.attrs["notes"]) == (name == "yyyymm")


@pytest.mark.slow
def test_a_new_level_is_followed(predicted):
    assert predicted("level-shift").query("task == 's00'")["prediction"].between(145, 155).all()


@pytest.mark.slow
def test_one_zero_does_not_rule_out_small_amounts(predicted):
    small = predicted("one-zero").query("task == 'P00'")
    assert small["prediction"].between(2.9, 3.5).all()
    assert (small["lower"].between(2.3, 3.0) & small["upper"].between(3.4, 4.2)).all()


def test_small_counts_keep_small_intervals_beside_large_ones(predicted):
    small = predicted("count-scales").query("task == 's00'")
    assert (small["prediction"].between(0.6, 1.5) & (small["lower"] == 0) & small["upper"].between(2, 4)).all()


@pytest.mark.slow
def test_one_bulk_order_does_not_flatten_the_forecasts(predicted):
    assert 1 < predicted("bulk-order")["prediction"].median() < 2.2


@pytest.mark.slow
def test_a_season_of_demand_among_zeros(predicted):
    rows = predicted("seasonal-intermittent")
    by_month = rows["prediction"].groupby(pd.to_datetime(rows["time"]).dt.month).mean()
    assert by_month[[5, 6]].between(2, 4).all()
    assert (by_month[[1, 2, 3]] < 0.3).all()


@pytest.mark.slow
def test_an_empty_price_is_the_tasks_usual_one(predicted):
    rows = predicted("future-price")
    assert rows["error"].abs().mean() < 0.05 * rows["truth"].mean()
    assert rows["inside"].mean() > 0.8


def test_intervals_far_ahead_cover(predicted):
    assert predicted("far-ahead")["inside"].mean() > 0.85


@pytest.mark.parametrize("method", quick_for(["auto", "pl-f"], "pl-f"))
def test_straight_lines_are_continued(folder, method):
    rows = pd.read_csv(folder / "straight-lines.csv")
    ahead = LifelongRegressor(method, time="t").fit(rows[["task", "t"]], rows["y"], "task").forecast(3)
    last, slope = (rows.groupby("task")["y"].agg(how) for how in ("last", lambda y: y.diff().mean()))
    np.testing.assert_allclose(
        ahead["prediction"], ahead["task"].map(last) + (ahead["t"] - 23) * ahead["task"].map(slope), rtol=2e-3
    )


@pytest.mark.slow
def test_weights_up_to_a_million_give_a_fit(cli, folder):
    roles = ("--task", "task", "--time", "t", "--target", "y", "--weight", "w")
    cli.json("fit", folder / "large-weights.csv", *roles, "--keep-tasks", "--out", "prior.json")
    (last := pd.read_csv(folder / "large-weights.csv").groupby("task").tail(1)).to_csv("query.csv", index=False)
    cli.json("predict", "prior.json", "--query", "query.csv", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], last["y"], atol=3)


def test_a_negative_count_is_refused_whether_or_not_the_family_is_named(cli, folder):
    fit = (
        "fit",
        folder / "negative-count.csv",
        "--task",
        "branch",
        "--target",
        "units",
        "--exposure",
        "hours",
        "--out",
        "p",
    )
    for named in ((), ("--family", "count")):
        assert "must be a whole number from zero up, not -1" in cli.refusal(*fit, *named)
