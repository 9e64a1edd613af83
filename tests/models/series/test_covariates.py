"""What forecasts take from known covariates, from past ones and from the other series."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import lifelong_dask
from lifelong_dask import DataWarning, InputError, LifelongRegressor
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.gp.kernel import Kernel, Points

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def grid(series, periods, frequency):
    times = pd.date_range("2015-01-01", periods=periods, freq=frequency)
    return pd.MultiIndex.from_product([range(series), times], names=["id", "t"]).to_frame(False)


def split(frame, horizon):
    later = frame.groupby("id").cumcount(ascending=False) < horizon
    return frame[~later], frame[later]


def fitted(frame, method, **options):
    return LifelongRegressor(method, time="t", **options).fit(frame.drop(columns="y"), frame["y"], "id")


def test_the_kernels_gradient_is_that_of_its_likelihood():
    rng, cycles = np.random.default_rng(0), Cycles(4, 12, 1)
    windows = [(Points(np.sort(rng.permutation(40)[:25]), rng.normal(size=(25, 2))), rng.normal(size=25))] * 2
    at = Kernel.first_guess(2) + rng.normal(0, 0.3, len(Kernel.first_guess(2)))
    numeric = approx_fprime(at, lambda parameters: Kernel(parameters, cycles, 40).likelihood(windows)[0], 1e-6)
    np.testing.assert_allclose(Kernel(at, cycles, 40).likelihood(windows)[1], numeric, atol=1e-3)


@pytest.fixture(scope="module")
def demand():
    """The effect of the temperature is U-shaped, and that of the wind depends on it."""
    rng, frame = np.random.default_rng(0), grid(3, 400, "D")
    frame[["warmth", "wind"]] = rng.normal(size=(len(frame), 2))
    effect = 8 * np.abs(frame["warmth"]) - 6 * frame["wind"] * np.tanh(frame["warmth"])
    return split(frame.assign(y=100 + 10 * (frame["t"].dt.day_of_week < 5) + effect + rng.normal(size=len(frame))), 28)


def test_gp_learns_effects_that_bend_and_depend_on_each_other(demand):
    past, later = demand
    model = fitted(past, "gp", horizon=28)
    error, plain = (np.abs(each.predict(later) - later["y"]).mean() for each in (model, fitted(past, "pretrained")))
    assert error < 1.4 < 2 * error < plain
    assert 0.8 <= later["y"].between(*model.predict_interval(later)).mean() < 1
    model.save("p.json", keep_tasks=True)
    np.testing.assert_allclose(lifelong_dask.load("p.json").predict(later[::5]), model.predict(later)[::5], rtol=1e-9)


def test_the_default_takes_gp_where_that_pays(demand):
    past, later = demand
    assert np.abs(fitted(past, "auto", horizon=28).predict(later) - later["y"]).mean() < 1.8


@pytest.mark.parametrize("y", [[5.0], [0.0] * 9, [3.0] * 9, [0, 0, 0, 0, 1e6, 0, 0], [-2.0, 1.0]])
def test_gp_stays_finite_on_short_and_flat_series(y):
    frame = grid(2, len(y), "D").assign(y=y * 2, x=np.arange(2.0 * len(y)))
    future = grid(2, len(y) + 3, "D").groupby("id").tail(3).assign(x=1e6)
    lower, upper = fitted(frame, "gp", freq="D").predict_interval(future)
    assert (lower <= upper).all() and np.abs([lower, upper]).max() < 1e3 * (np.abs(y).max() + 1)


def test_gp_needs_a_time(demand):
    with pytest.raises(InputError, match="gp forecasts a quantity through time"):
        LifelongRegressor("gp").fit(demand[0][["id", "wind"]], demand[0]["y"], "id")


def test_gp_takes_a_long_price_cut_for_an_effect_and_goes_on_straight_beyond_it():
    rng, frame = np.random.default_rng(0), grid(3, 216, "W")
    week = frame.groupby("id").cumcount()
    frame["price"] = 10 + rng.normal(0, 0.02, len(frame)) - 2 * (week.between(80, 99) | (week >= 208))
    past, later = split(frame.assign(y=400 - 30 * frame["price"] + rng.normal(size=len(frame))), 8)
    model = fitted(past, "gp")
    np.testing.assert_allclose(model.predict(later), 160, rtol=0.05)
    assert model.predict(later.assign(price=6.0)).max() < 240


def led(lag, persistence=0.0, seed=0):
    """Sales follow the enquiries after so many weeks. The noise has a deviation of 1."""
    rng, frame = np.random.default_rng(seed), grid(12, 90, "W")
    enquiries = rng.normal(size=(12, 100))
    for week in range(1, 100):
        enquiries[:, week] += persistence * enquiries[:, week - 1]
    y = 100 + 6 * enquiries[:, 10 - lag : 100 - lag].ravel() + rng.normal(size=len(frame))
    return frame.assign(enquiries=50 + enquiries[:, 10:].ravel(), other=rng.normal(size=len(frame)), y=y)


@pytest.mark.parametrize(("method", "persistence"), [("pretrained", 0.0), ("pretrained", 0.9), ("auto", 0.5)])
def test_a_past_covariate_that_leads_is_used_for_as_long_as_it_is_known(method, persistence):
    past, later = split(led(3, persistence), 8)
    model = fitted(past, method, horizon=8, past=["enquiries", "other"])
    assert [note for note in model.notes_ if "leads" in note] == [
        "The past covariate 'enquiries' leads the target by 3 periods, so forecasts use its history."
    ]
    rows = model.forecast().merge(later).assign(known=np.tile(np.arange(8) < 3, 12))
    errors = (rows["prediction"] - rows["y"]).abs().groupby(rows["known"]).mean()
    assert errors[True] < 2 < 4 < errors[False]
    assert rows["y"].between(rows["lower"], rows["upper"]).groupby(rows["known"]).mean().min() >= 0.8


@pytest.mark.parametrize("persistence", [0.0, 0.7, 1.0])
def test_a_column_that_moves_with_the_target_or_not_at_all_is_no_lead(persistence):
    model = fitted(led(0, persistence), "pretrained", past=["enquiries", "other"])
    assert not any("leads" in note for note in model.notes_)


def test_a_column_that_follows_the_target_is_no_lead():
    rng, frame = np.random.default_rng(0), grid(20, 48, "MS")
    y = 100 + rng.normal(size=(20, 50)).cumsum(axis=1)
    frame = frame.assign(y=y[:, 2:].ravel(), returns=0.1 * y[:, :-2].ravel() + rng.normal(0, 0.02, len(frame)))
    assert not any("leads" in note for note in fitted(frame, "pretrained", past="returns").notes_)


def test_a_lead_serves_series_of_any_size_and_survives_an_outlier():
    frame = led(3)
    frame.loc[40, "enquiries"] = 99_999
    past, later = split(frame.assign(**{name: frame[name] * 1.6 ** frame["id"] for name in ("enquiries", "y")}), 3)
    rows = fitted(past, "pretrained", horizon=3, past=["enquiries", "other"]).forecast().merge(later)
    assert ((rows["prediction"] - rows["y"]).abs() / 1.6 ** rows["id"]).mean() < 1.5


def test_later_rows_bring_their_past_covariates_or_get_a_note_and_wider_intervals():
    (past, recent), later = split((frames := split(led(3), 3))[0], 6), frames[1]
    model = fitted(past, "pretrained", horizon=3, past=["enquiries", "other"])
    whole = model.observe(recent[["id", "t", "enquiries"]], recent["y"]).forecast().merge(later)
    with pytest.warns(DataWarning, match="The rows lack 'enquiries'"):
        lacking = model.observe(recent[["id", "t"]], recent["y"]).forecast().merge(later)
    assert np.abs(whole["prediction"] - whole["y"]).mean() < 2
    assert lacking["y"].between(lacking["lower"], lacking["upper"]).mean() >= 0.8


@pytest.mark.parametrize("stored", [False, True])
def test_the_commands_read_a_past_covariates_history(stored):
    past, later = split(led(3), 3)
    past.to_csv("past.csv", index=False)
    later[["id", "t"]].to_csv("query.csv", index=False)
    roles, source = {"task": "id", "time": "t", "target": "y"}, "store" if stored else "past.csv"
    if stored:
        lifelong_dask.ingest("past.csv", "store", **roles)
    lifelong_dask.forecast(source, out="direct.csv", horizon=3, method="pretrained", **roles)
    lifelong_dask.fit(source, out="p.json", method="pretrained", past=["enquiries", "other"], **roles)
    lifelong_dask.forecast("p.json", history=source, out="history.csv", horizon=3)
    lifelong_dask.predict("p.json", support=source, query="query.csv", out="predicted.csv")
    for name in ("direct.csv", "history.csv", "predicted.csv"):
        rows = pd.read_csv(name, parse_dates=["t"]).merge(later)
        assert len(rows) == 36 and (rows["prediction"] - rows["y"]).abs().mean() < 2
    past.drop(columns="enquiries").to_csv("bare.csv", index=False)
    assert "lack 'enquiries'" in lifelong_dask.forecast("p.json", history="bare.csv", out="f.csv")["notes"][0]


@pytest.mark.slow
def test_the_adapted_prior_sees_how_the_other_series_moved():
    """All share a growth that changes slowly, and that each one's own noise hides."""
    rng, frame = np.random.default_rng(0), grid(60, 300, "D")
    growth = np.repeat(rng.choice([-1.0, 1.0], 15), 20)
    frame["y"] = 500 + (growth + 4 * rng.normal(size=(60, 300))).cumsum(axis=1).ravel()
    past, later = split(frame, 4)
    moves = [
        np.mean(fitted(past, method, horizon=4).predict(later[["id", "t"]]).reshape(60, 4)[:, -1])
        - past.groupby("id")["y"].last().mean()
        for method in ("pretrained", "pretrained:adapt=true")
    ]
    assert abs(moves[1] - 4 * growth[-1]) < 0.8 * abs(moves[0] - 4 * growth[-1])
