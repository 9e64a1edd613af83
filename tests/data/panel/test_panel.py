"""Calendars, lives and the roles of columns, through the commands and the estimator."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lifelong_dask
from lifelong_dask import LifelongRegressor
from lifelong_dask.core import holiday_calendars

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.core.errors.DataWarning")
COLUMNS = ("--task", "id", "--time", "t", "--target", "y")
QUICK = ("--method", "naive")


def _open(frequency, periods, keep=lambda times: np.ones(len(times), dtype=bool)):
    times = pd.date_range("2015-01-05", periods=periods, freq=frequency)
    return times[keep(times)]


CALENDARS = [
    _open("D", 200),
    _open("B", 200),
    _open("D", 240, lambda times: times.day_of_week < 6),
    _open("W-WED", 140),
    _open("MS", 100),
    _open("ME", 100),
    _open("QS", 90),
    _open("SMS", 120),
    _open("MS", 240, lambda times: times.month.isin([5, 6, 7, 8, 9])),
    _open("h", 24 * 40, lambda times: (times.hour >= 9) & (times.hour < 17) & (times.day_of_week < 5)),
    _open("15min", 400),
]


def panel(times, series=4, seed=0, **columns):
    frame = pd.MultiIndex.from_product([[f"s{n}" for n in range(series)], times], names=["id", "t"]).to_frame(False)
    return frame.assign(y=100 + np.random.default_rng(seed).normal(size=len(frame)), **columns)


@pytest.mark.parametrize("seed", range(2 * len(CALENDARS)))
def test_a_forecast_has_the_open_periods_of_the_living_series(cli, seed):
    rng = np.random.default_rng(seed)
    horizon = int(rng.integers(1, 11))
    times = CALENDARS[seed % len(CALENDARS)][: -int(rng.integers(1, 9))]
    history, future, parts = times[:-horizon], times[-horizon:], []
    ended = set(rng.choice(np.arange(1, 9), rng.integers(3), replace=False))
    for series in range(9):
        start = rng.integers(len(history) // 3) if series else 0
        stop = len(history) // 2 if series in ended else len(history) - (series > 0 and rng.random() < 0.2)
        own = history[start:stop]
        own = own[(rng.random(len(own)) > 0.05) | (series == 0)]
        parts.append(pd.DataFrame({"id": f"s{series}", "t": own, "y": 100 + rng.normal(size=len(own))}))
    pd.concat(parts).sample(frac=1, random_state=seed).to_csv("h.csv", index=False)
    cli.json("fit", "h.csv", *COLUMNS, *QUICK, "--horizon", horizon, "--keep-tasks", "--out", "p.json")
    result = cli.json("forecast", "p.json", "--out", "o.csv")
    rows = pd.read_csv("o.csv", parse_dates=["t"])
    expected = [(f"s{series}", time) for series in range(9) if series not in ended for time in future]
    assert list(zip(rows["id"], rows["t"], strict=True)) == expected and result["rows"] == len(expected)
    cli.json("forecast", "p.json", "--total-by", "t", "--out", "totals.csv")
    totals = pd.read_csv("totals.csv", parse_dates=["t"])
    assert list(totals["t"]) == list(future)
    np.testing.assert_allclose(totals["prediction"], rows.groupby("t")["prediction"].sum(), rtol=1e-4)


def test_nothing_after_an_origin_changes_what_was_forecast_from_it(cli):
    rng, weeks = np.random.default_rng(0), _open("W-MON", 40)
    frame = panel(weeks, 6, promo=rng.integers(2, size=240), visits=rng.normal(size=240), size=1.0)
    frame["y"] += 10 * frame["promo"] + 5 * frame["visits"]
    frame["size"] = frame["id"].str[1].astype(float)
    changed, later = frame.copy(), frame["t"] > weeks[-5]
    changed.loc[later, ["y", "visits", "size"]] *= rng.uniform(2, 3, (later.sum(), 3))
    found = []
    for table in (frame, changed):
        table.to_csv("h.csv", index=False)
        cli.json("backtest", "h.csv", *COLUMNS, "--known", "promo", "--horizon", 4, "--origins", 1, "--out", "o.csv")
        found.append(pd.read_csv("o.csv"))
    pd.testing.assert_frame_equal(*(each.drop(columns="actual") for each in found))
    assert not found[0]["actual"].equals(found[1]["actual"])


def test_a_query_needs_no_past_covariate():
    frame = panel(_open("D", 30), visits=np.arange(120.0) % 11)
    model = LifelongRegressor("naive", time="t", past="visits").fit(frame.drop(columns="y"), frame["y"], "id")
    rows = model.forecast(2)
    np.testing.assert_allclose(model.predict(rows[["id", "t"]]), rows["prediction"])


def order_lines(days):
    rng = np.random.default_rng(1)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.uniform(0, days, 40 * days), unit="D").round("s")
    return pd.DataFrame({"id": rng.choice(["a", "b"], len(times)), "t": times, "y": 2.0})


def test_order_lines_are_summed_to_whole_weeks_also_on_workers(cli, scheduler):
    order_lines(7 * 20 + 3).to_csv("h.csv", index=False)
    asked = ("forecast", "h.csv", *COLUMNS, *QUICK, "--freq", "W", "--aggregate", "sum", "--horizon", 2)
    notes = cli.json(*asked, "--out", "here.csv")["notes"]
    cli.json(*asked, "--out", "there.csv", "--scheduler", scheduler)
    rows = pd.read_csv("here.csv")
    pd.testing.assert_frame_equal(rows, pd.read_csv("there.csv"))
    np.testing.assert_allclose(rows["prediction"], 280, rtol=0.15)
    assert any("only a part" in note for note in notes) and list(rows["t"][:2]) == ["2024-05-26", "2024-06-02"]


def test_later_order_lines_are_summed_as_those_of_training(cli):
    lines = order_lines(60)
    early, late = lines[lines["t"] < "2024-02-20"], lines[lines["t"] >= "2024-02-20"]
    model = LifelongRegressor("naive", time="t", freq="D", aggregate="sum").fit(early[["id", "t"]], early["y"], "id")
    rows = model.observe(late[["id", "t"]], late["y"]).forecast(1)
    assert set(rows["t"]) == {pd.Timestamp("2024-03-01")} and rows["prediction"].between(25, 55).all()
    model.save("p.json")
    lines.to_csv("all.csv", index=False)
    cli.json("forecast", "p.json", "--history", "all.csv", "--horizon", 1, "--out", "o.csv")
    np.testing.assert_allclose(pd.read_csv("o.csv")["prediction"], rows["prediction"], rtol=1e-4)


def test_series_that_end_at_different_times_need_a_start(cli):
    frame = panel(np.arange(100), 12)
    frame[frame["t"] < 12 + 8 * frame["id"].str[1:].astype(int)].to_csv("h.csv", index=False)
    asked = ("forecast", "h.csv", *COLUMNS, *QUICK, "--horizon", 1, "--out", "o.csv")
    assert "--start" in cli.refusal(*asked)
    cli.json(*asked, "--start", "own")
    assert sorted(pd.read_csv("o.csv")["t"]) == list(range(12, 101, 8))


def test_one_stray_date_does_not_move_the_start(cli):
    frame = panel(_open("MS", 30), 6)
    frame.loc[29, "t"] += pd.DateOffset(years=10)
    frame.to_csv("h.csv", index=False)
    notes = cli.json("forecast", "h.csv", *COLUMNS, *QUICK, "--horizon", 1, "--out", "o.csv")["notes"]
    assert list(pd.read_csv("o.csv")["t"]) == ["2017-08-01"] * 6 and any("2027-07-01" in note for note in notes)


@pytest.mark.parametrize(
    ("codes", "following"),
    [
        ([f"2020-W{week:02}" for week in range(30, 53)], ["2020-W53", "2021-W01"]),
        ([f"Q{quarter} {year}" for year in range(2018, 2024) for quarter in range(1, 5)], ["Q1 2024", "Q2 2024"]),
        ([f"FY{year}" for year in range(10, 24)], ["FY24", "FY25"]),
        ([f"{year}/{year + 1}" for year in range(2005, 2020)], ["2020/2021", "2021/2022"]),
    ],
)
def test_codes_go_out_as_they_came_in_either_layout(cli, codes, following):
    frame = panel(codes)
    frame.to_csv("long.csv", index=False)
    wide = frame.pivot(index="id", columns="t", values="y")[codes]
    wide.assign(Total=wide.sum(axis=1)).to_csv("wide.csv")
    cli.json("forecast", "long.csv", *COLUMNS, *QUICK, "--horizon", 2, "--out", "a.csv")
    cli.json("forecast", "wide.csv", *QUICK, "--horizon", 2, "--out", "b.csv")
    rows = pd.read_csv("a.csv")
    assert list(rows["t"]) == following * 4
    pd.testing.assert_frame_equal(rows, pd.read_csv("b.csv").rename(columns={"time": "t"}))


@pytest.mark.parametrize("columns", [("--time", "t"), ("--time", "t", "--target", "s0", "--features", "")])
def test_later_files_have_the_layout_of_training(cli, columns):
    wide = panel(_open("MS", 30)).pivot(index="t", columns="id", values="y")
    wide[:25].to_csv("early.csv")
    wide.to_csv("all.csv")
    wide[25:].to_csv("later.csv")
    cli.json("fit", "early.csv", *columns, *QUICK, "--keep-tasks", "--out", "p.json")
    cli.json("forecast", "p.json", "--history", "all.csv", "--horizon", 1, "--out", "o.parquet")
    rows = pd.read_parquet("o.parquet").astype({"t": str})
    assert set(rows["t"]) == {"2017-08-01"} and len(rows) == (1 if "s0" in columns else 4)
    rows.iloc[:, :2].to_csv("query.csv", index=False)
    cli.json("predict", "p.json", "--support", "later.csv", "--query", "query.csv", "--out", "q.csv")
    np.testing.assert_allclose(pd.read_csv("q.csv")["prediction"], rows["prediction"])


def test_the_estimator_takes_a_single_series():
    frame = panel(_open("D", 40), 1)
    model = LifelongRegressor("naive", time="t").fit(frame[["t"]][:30], frame["y"][:30])
    rows = model.observe(frame[["t"]][30:], frame["y"][30:]).forecast(1)
    assert rows["t"].item() == frame["t"].max() + pd.Timedelta(days=1)


def test_row_numbers_are_no_feature_and_a_slip_of_case_keeps_a_column_static(cli):
    frame = panel(_open("MS", 20), region=np.repeat(["North", "South"], 40))
    frame.loc[19, "region"] = "north"
    frame.to_csv("h.csv")
    cli.json("fit", "h.csv", *COLUMNS, *QUICK, "--keep-tasks", "--out", "p.json")
    cli.json("forecast", "p.json", "--total-by", "region", "--out", "o.csv")
    assert list(pd.read_csv("o.csv")["region"]) == ["North", "South"]


def test_a_given_range_holds_every_prediction_quantile_and_draw():
    frame = panel(_open("D", 40))
    frame["y"] = frame["y"].clip(99.5, 100.5)
    model = LifelongRegressor("pl-f", time="t", target_range=(99.5, 100.5)).fit(frame[["id", "t"]], frame["y"], "id")
    rows = model.forecast(5, quantiles=[0.001, 0.999])
    values = np.append(rows.iloc[:, 2:], model.sample(rows[["id", "t"]], 200))
    assert values.min() >= 99.5 and values.max() <= 100.5 and np.ptp(values) > 0.9


@pytest.mark.parametrize("zone", ["+05:30", "US/Eastern", "Europe/Berlin"])
def test_zoned_times_are_the_wall_clock_also_after_2037(cli, zone):
    days = pd.date_range("2040-06-01", periods=20)
    frame = panel(days.tz_localize(zone).tz_convert("UTC"))
    table = pa.Table.from_pandas(frame)
    pq.write_table(
        table.set_column(1, "t", table["t"].cast(pa.timestamp("us", zone))).replace_schema_metadata(), "h.parquet"
    )
    cli.json("forecast", "h.parquet", *COLUMNS, *QUICK, "--horizon", 1, "--out", "o.csv")
    assert set(pd.read_csv("o.csv")["t"]) == {"2040-06-21"}


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_a_prior_keeps_its_holidays_whatever_the_package_calls_them_later(monkeypatch, frequency):
    months = _open(frequency, 113)
    calendar = holiday_calendars.calendar_of("DE", range(2015, 2026))
    whitsun = {(day.year, day.month) for day, name in calendar.items() if "Whit" in name or "Pentecost" in name}
    frame = panel(months)
    frame["y"] += [60 * ((time.year, time.month) in whitsun) for time in frame["t"]]
    frame = frame[frame["t"] < "2024-04"]
    LifelongRegressor("pl-f", time="t", holidays="DE").fit(frame[["id", "t"]], frame["y"], "id").save("p.json", True)
    monkeypatch.setattr(holiday_calendars, "calendar_of", None)
    holiday_calendars.holiday_dates.cache_clear()
    np.testing.assert_allclose(lifelong_dask.load("p.json").forecast(3)["prediction"][:3], [100, 160, 100], atol=4)


def test_notes_name_what_a_calendar_lacks(cli):
    panel(_open("W-MON", 50)).to_csv("h.csv", index=False)
    asked = ("forecast", "h.csv", *COLUMNS, *QUICK, "--horizon", 8, "--out", "o.csv", "--holidays")
    assert any("Easter Monday" in note and "GB-ENG" in note for note in cli.json(*asked, "GB")["notes"])
    pd.DataFrame({"day": ["2015-05-01", "2015-10-03"]}).to_csv("days.csv", index=False)
    assert any("only up to 2015-12-31" in note for note in cli.json(*asked, "days.csv")["notes"])
