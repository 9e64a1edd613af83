import numpy as np
import pandas as pd
import pytest

from lifelong_dask import DataWarning, InputError, LifelongRegressor
from lifelong_dask.data.panel.frequency import DAY, Frequency, months_of

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def fitted(times, y=None, **options):
    frame = pd.DataFrame({"task": np.repeat(["a", "b"], len(times)), "t": [*times, *times]})
    y = np.arange(len(frame)) % 3 if y is None else np.tile(y, 2)
    return LifelongRegressor("naive:rule=season", time="t", **options).fit(frame, y, "task")


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2020-W51", "2020-W52", "2020W53"], ["2021-01-04", "2021-01-11"]),
        (["10/2019", "11/2019", "12/2019"], ["2020-01-01", "2020-02-01"]),
        (["2019 Jul", "2019 Aug", "2019 September"], ["2019-10-01", "2019-11-01"]),
        (["Oct-71", "Nov-71", "Dec-71"], ["1972-01-01", "1972-02-01"]),
        ([202310, 202311, 202312], ["2024-01-01", "2024-02-01"]),
        (["20230129", "20230130", "20230131"], ["2023-02-01", "2023-02-02"]),
        (["2023-11-30", "2023-12-31", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (pd.bdate_range("2024-01-01", "2024-02-01"), ["2024-02-02", "2024-02-05"]),
        (pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo"), ["2024-01-04", "2024-01-05"]),
        (["2024-03-30 00:00+01:00", "2024-03-31 00:00+01:00", "2024-04-01 00:00+02:00"], ["2024-04-02", "2024-04-03"]),
    ],
)
def test_the_next_periods_follow_the_users_calendar(times, following):
    assert fitted(times).forecast(2)["t"][:2].tolist() == pd.to_datetime(following).tolist()


def test_hours_are_the_wall_clocks_across_its_change():
    hours = pd.date_range("2024-03-20", "2024-04-01 23:00", freq="h", tz="Europe/Vienna")
    model = fitted(hours[:-48], 10.0 * (hours[:-48].hour == 8))
    query = pd.DataFrame({"task": "a", "t": hours[-24:]})
    assert model.predict(query).argmax() == model.predict(query.astype(str)).argmax() == 8


@pytest.mark.parametrize("seasonal_period", [4, 7, 12, 30])
def test_the_season_of_a_numeric_time_is_found(seasonal_period):
    rng, t = np.random.default_rng(0), np.arange(200)
    walk = 0.1 * rng.normal(size=200).cumsum() + 0.3 * rng.normal(size=200)
    assert fitted(
        t, walk + np.sin(2 * np.pi * t / seasonal_period)
    )._model.encoding.recipe.frequency.seasonal_periods == (seasonal_period,)
    assert fitted(t, walk)._model.encoding.recipe.frequency.seasonal_periods == ()
    assert fitted(t, walk, season=seasonal_period)._model.encoding.recipe.frequency.seasonal_periods == (
        seasonal_period,
    )


def test_numbers_that_only_look_like_dates():
    assert fitted([202311, 202312, 202313]).forecast(1)["t"][0] == 202314
    with pytest.warns(DataWarning, match="serial numbers"):
        fitted([45310, 45311, 45312])
    with pytest.raises(InputError, match="'2021-W53' is no period"):
        fitted(["2021-W51", "2021-W52", "2021-W53"])


def test_months_are_numpys_in_any_century():
    days = np.random.default_rng(0).integers(-400_000, 400_000, 5_000)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    assert (months_of(days * DAY) == months.astype(int)).all()
    monthly = Frequency(unit="month", step=1, origin=0)
    assert (monthly.on_grid(days * DAY) == months.astype("datetime64[s]").astype(float)).all()
