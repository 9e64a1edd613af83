"""What a forecast says and writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
COLUMNS = ("--task", "origin", "--time", "t", "--target", "y", "--method", "naive")


@pytest.fixture
def rows():
    ids, days = ["-north", "=south", "007"], pd.date_range("2024-01-01", "2024-04-03")
    frame = pd.MultiIndex.from_product([ids, days], names=["origin", "t"]).to_frame(False)
    frame["y"] = 100 + np.random.default_rng(0).normal(size=len(frame))
    frame[frame["t"] < "2024-03-30"].to_csv("h.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.xlsx", lambda path: pd.read_excel(path, dtype={"origin": str})),
        ("o.json", lambda path: pd.read_json(path, dtype={"origin": str})),
        ("o.tsv", lambda path: pd.read_csv(path, sep="\t")),
        ("o.csv.gz", pd.read_csv),
    ],
)
def test_a_file_has_the_format_that_its_name_says(cli, rows, name, read):
    cli.json("forecast", "h.csv", *COLUMNS, "--horizon", 1, "--out", name)
    found = read(name)
    assert list(found["origin"].str.lstrip("'")) == ["-north", "007", "=south"]
    assert (
        set(pd.to_datetime(found["t"])) == {pd.Timestamp("2024-03-30")} and found["prediction"].between(99, 101).all()
    )


@pytest.mark.parametrize("command", [("forecast", "absent.csv", "--out", "o.ods"), ("synth", "--out", "o.csv")])
def test_a_format_that_is_not_written_is_refused_before_the_work(cli, command):
    assert ".parquet" in cli.refusal(*command) and not Path(command[-1]).exists()


def test_the_answer_comes_first_and_months_can_be_totalled(cli, rows):
    asked = ("forecast", "h.csv", *COLUMNS, "--horizon", 5, "--total-by", "month", "--out", "o.csv")
    text = cli.text(*asked)
    assert text.startswith("From 2024-03-30 to 2024-04-03, the total of y in 3 origins is about 1,50")
    assert "validation" not in text and "validation" in cli.text(*asked, "--verbose")
    assert pd.read_csv("o.csv").set_index("month")["prediction"].to_dict() == pytest.approx(
        {"2024-03": 600, "2024-04": 900}, rel=0.01
    )


def test_escaped_ids_are_matched_and_a_column_may_be_called_origin(cli, rows):
    cli.json("fit", "h.csv", *COLUMNS, "--keep-tasks", "--out", "p.json")
    cli.json("forecast", "p.json", "--horizon", 5, "--out", "o.csv")
    rows[rows["t"] >= "2024-03-30"].to_csv("actual.csv", index=False)
    assert cli.json("evaluate", "p.json", "actual.csv", "--forecasts", "o.csv")["issued"]["rows"] == 15
    cli.json("backtest", "h.csv", *COLUMNS, "--origins", 1, "--out", "b.parquet")
    assert list(pd.read_parquet("b.parquet"))[:3] == ["origin", "t", "backtest_origin"]


def test_totals_by_an_ordinary_static_column_allow_for_what_its_series_share():
    def coverage(rng):
        frame = pd.MultiIndex.from_product([range(80), range(60)], names=["id", "t"]).to_frame(False)
        frame["region"] = "r" + (frame["id"] // 10).astype(str)
        frame["y"] = 100 + rng.normal(size=(8, 60))[frame["id"] // 10, frame["t"]] + rng.normal(size=len(frame))
        past, later = frame[frame["t"] < 40], frame[frame["t"] >= 40]
        model = LifelongRegressor("pl-f:drift=false", time="t", horizon=6).fit(past.drop(columns="y"), past["y"], "id")
        totals = model.predict_total(later, by=["region", "t"])
        return (
            later.groupby(["region", "t"])["y"]
            .sum()
            .reset_index(drop=True)
            .between(totals["lower"], totals["upper"])
            .mean()
        )

    assert 0.84 <= np.mean([coverage(np.random.default_rng(seed)) for seed in range(5)]) <= 0.95
