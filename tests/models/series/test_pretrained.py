"""The prior that ships: its network, its description, its adaptation, and what `auto` makes of them."""

import numpy as np
import pandas as pd
import pytest

import lifelong_dask
from lifelong_dask import InputError, LifelongRegressor
from lifelong_dask.core.numerics.quantiles import LEVELS, pinball
from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.models.ensemble.mixing import NORMAL_SCORES, Forecasts, checked
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.events import spells
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.pretrained import network
from lifelong_dask.models.series.pretrained.description import CANDIDATES, TRAITS, describe
from lifelong_dask.models.series.pretrained.network import Examples, Network, decile_losses, spread_of
from lifelong_dask.train.pretraining.corpus import examples_of, shard

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def panel(frequency, periods, season, series=3):
    rng, times = np.random.default_rng(0), pd.date_range("2015-01-01", periods=periods, freq=frequency)
    frame = pd.MultiIndex.from_product([range(series), times], names=["id", "t"]).to_frame(False)
    truth = (1 + frame["id"]) * (100 + 20 * np.tile(np.sin(2 * np.pi * np.arange(periods) / season), series))
    return frame.assign(y=truth * (1 + 0.02 * rng.normal(size=len(frame))), truth=truth)


def fitted(frame, method="pretrained", columns=("id", "t"), **options):
    return LifelongRegressor(method, time="t", **options).fit(frame[list(columns)], frame["y"], "id")


def split(frame, horizon):
    later = frame.groupby("id").cumcount(ascending=False) < horizon
    return frame[~later], frame[later]


@pytest.mark.parametrize(
    ("frequency", "periods", "season"),
    [("15min", 1500, 96), ("h", 700, 24), ("D", 120, 7), ("W", 220, 52), ("MS", 72, 12), ("QS", 32, 4)],
)
def test_it_follows_the_season_of_any_frequency(frequency, periods, season):
    past, later = split(panel(frequency, periods, season), season)
    rows = fitted(past).forecast(season, level=0.8)
    assert np.abs(rows["prediction"].to_numpy() / later["truth"] - 1).mean() < 0.02
    assert later["y"].between(rows["lower"].to_numpy(), rows["upper"].to_numpy()).mean() > 0.65
    assert ((rows["upper"] - rows["lower"]) / rows["prediction"]).mean() < 0.15


def test_rows_may_come_in_any_steps_and_a_saved_prior_keeps_its_own_weights(monkeypatch):
    past, later = split(panel("D", 300, 7).sample(frac=0.9, random_state=0).sort_index(), 20)
    model = fitted(past, "pretrained:adapt=true", horizon=7)
    at_once = model.observe(later[["id", "t"]], later["y"])
    for _, rows in later.groupby(later["t"].dt.day_of_year // 5):
        model = model.observe(rows[["id", "t"]], rows["y"])
    pd.testing.assert_frame_equal(model.forecast(), at_once.forecast())
    model.save("p.json", keep_tasks=True)
    monkeypatch.setattr(Network, "shipped", None)
    pd.testing.assert_frame_equal(lifelong_dask.load("p.json").forecast(), at_once.forecast())


@pytest.mark.parametrize("cycles", [Cycles(0, 0, 365), Cycles(12, 0, 30), Cycles(24, 168, 1 / 24)])
def test_a_description_depends_on_neither_the_unit_nor_the_other_contexts(cycles):
    rng = np.random.default_rng(0)
    y, x = 50 + rng.normal(size=(5, 400)).cumsum(axis=1), rng.normal(size=(5, 400, 2))
    y[np.arange(400) >= np.array([[1], [3], [30], [190], [400]])] = np.nan
    y[3, 5:9] = np.nan
    x[np.isnan(y)] = np.nan
    ahead, x_ahead = np.array([1, 7, 200]), rng.normal(size=(3, 2))
    together = describe(
        Question(y, x, np.repeat(np.arange(5), 3), np.tile(ahead, 5), np.tile(x_ahead, (5, 1))), cycles, 1.0
    )
    for row in range(5):
        alone = describe(Question(1000 * y[[row]], x[[row]], np.zeros(3, int), ahead, x_ahead), cycles, 1.0)
        np.testing.assert_allclose(alone.features, together.features[3 * row : 3 * row + 3], atol=1e-5)
        np.testing.assert_allclose(alone.base, 1000 * together.base[3 * row : 3 * row + 3])


def test_the_gradients_are_those_of_the_loss():
    rng = np.random.default_rng(0)
    examples = Examples(
        rng.normal(size=(50, CANDIDATES + TRAITS)), rng.normal(size=50), np.full(50, -np.inf), np.ones(50)
    )
    start = Network.new(CANDIDATES + TRAITS, (8, 8), rng).astype(np.float64)
    weights, steps = (
        1 / (spread_of(start.quantiles(examples.features)) + 0.5),
        [rng.normal(size=each.shape) for each in start.layers],
    )

    def loss(size):
        moved = Network(tuple(layer + size * step for layer, step in zip(start.layers, steps, strict=True)))
        return np.mean(
            weights * (pinball(examples.z[:, None] - moved.quantiles(examples.features)) @ network._LEVEL_WEIGHTS)
        )

    slope = sum(map(np.vdot, start.gradients(examples, 0.5), steps))
    assert (loss(1e-7) - loss(-1e-7)) / 2e-7 == pytest.approx(slope, rel=1e-4)


def test_the_shipped_weights_belong_to_the_description():
    examples = examples_of(shard(seed=1, number=0))
    quantiles = Network.shipped().astype(np.float32).quantiles(examples.features.astype(np.float32))
    continuous = np.abs(examples.z - examples.floor) > 1e-2
    assert np.mean((examples.z < quantiles[:, 11])[continuous]) == pytest.approx(0.9, abs=0.03)
    untrained = np.tile(NORMAL_SCORES, (len(quantiles), 1))
    assert (
        np.minimum(decile_losses(quantiles, examples), 10).mean()
        < 0.92 * np.minimum(decile_losses(untrained, examples), 10).mean()
    )


def test_adapting_learns_what_the_shipped_prior_cannot_know():
    frame = panel("h", 1500, 24, series=1)
    frame["x"] = np.random.default_rng(1).normal(size=len(frame))
    frame["y"] += 30 * frame["x"] * np.where(frame["t"].dt.hour < 12, 1, -1)
    past, later = split(frame, 24)
    columns = ["id", "t", "x"]
    plain, adapted = (
        np.abs(fitted(past, method, columns, horizon=24).predict(later[columns]) - later["y"]).mean()
        for method in ("pretrained", "pretrained:adapt=true")
    )
    assert adapted < 0.7 * plain


def test_a_first_event_is_no_slip_and_a_count_never_has_a_mean_of_zero():
    frame = panel("MS", 24, 12, series=8)
    frame["y"] = np.random.default_rng(0).poisson(1.0, len(frame)) * (frame["id"] > 1)
    frame.loc[23, "y"] = 1
    model = fitted(frame)
    first, never = model.forecast(1)["prediction"][:2]
    assert first > never > 0.005 and not any("slip" in note for note in model.notes_)


def test_a_series_whose_covariates_lie_far_from_the_others_keeps_its_context():
    frame = panel("MS", 36, 12, series=8)
    frame["x"] = np.random.default_rng(1).normal(size=len(frame))
    frame["y"] *= np.exp(0.3 * frame["x"])
    frame["x"] -= 12 * (frame["id"] == 7)
    past, later = split(frame, 3)
    np.testing.assert_allclose(fitted(past, columns=("id", "t", "x")).predict(later), later["y"], rtol=0.3)


def test_it_needs_a_time():
    frame = panel("D", 10, 7)
    with pytest.raises(InputError, match="needs --time"):
        LifelongRegressor("pretrained").fit(frame[["id", "truth"]], frame["y"], "id")


@pytest.mark.parametrize(("frequency", "season", "factor"), [("MS", 12, 0.2), ("W", 52, 0.4), ("QS", 4, 2.0)])
def test_a_spell_that_has_ended_is_not_forecast_again(frequency, season, factor):
    past, later = split(panel(frequency, 6 * season, season), season)
    age = past.groupby("id").cumcount(ascending=False) / season
    past = past.assign(y=past["y"] * np.where(age.between(1.25, 1.75), factor, 1))
    assert np.abs(fitted(past).predict(later[["id", "t"]]) / later["truth"] - 1).mean() < 0.025


def test_a_lasting_shift_and_a_trend_are_no_spells():
    ages = np.arange(72.0)
    y = 100 + np.random.default_rng(0).normal(size=(3, 72)) + [50 * (ages < 18), -5 * ages, 50 * (abs(ages - 18) < 3)]
    assert spells(y, np.zeros((3, 72, 0)), Cycles(12, 0, 30)).any(axis=1).tolist() == [False, False, True]


def test_closed_days_count_for_the_same_days_a_year_later_and_for_no_others():
    frame = panel("D", 3 * 365, 7)
    closed = frame["t"].dt.strftime("%m-%d").isin(["11-20", "12-25"])
    past, later = split(frame.assign(y=frame["y"] * ~closed), 28)
    lower, upper = (bound / later["truth"] for bound in fitted(past).predict_interval(later[["id", "t"]]))
    assert lower[~closed].min() > 0.85
    assert lower[closed].max() < 1e-9 and upper[closed].min() > 0.9 and (upper - lower)[~closed].median() < 0.1


def test_the_day_after_a_closed_holiday_is_an_ordinary_one():
    frame = panel("D", 3 * 365, 7)
    past, later = split(frame.assign(y=frame["y"] * (frame["t"].dt.strftime("%m-%d") != "12-25")), 10)
    shares = (
        (fitted(past, holidays="FR").predict(later[["id", "t"]]) / later["truth"]).groupby(later["t"].dt.day).mean()
    )
    assert shares.pop(25) < 0.03 and shares.between(0.96, 1.04).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 9])
def test_shared_terms_do_not_cancel_each_other_where_all_series_close_on_holidays(seed):
    from benchmarks import mixtures

    rows = mixtures.panel(seed)
    model = LifelongRegressor("pl-f:covariance=intercept", time="day", groups="region", holidays="DE", family="count")
    X = rows.drop(columns="y")
    assert (
        np.abs(model.fit(X, rows["y"], "store").explain(X[rows["y"] > 0].groupby("store").tail(3))).max(axis=None) < 12
    )


def test_a_member_that_leaves_the_reference_loses_its_say():
    means = np.array([[100.0, 103.0], [100.0, 5e13]])
    forecasts = Forecasts(means, means[:, None, :] + 5 * NORMAL_SCORES[:, None])
    found = checked(forecasts, Mixing(weights=(0.1, 0.9), reference=0, leeways=(4.0, 4.0)))
    assert found.means.tolist() == [[100, 103], [100, 100]] and found.quantiles[1, len(LEVELS) // 2, 1] == 100


@pytest.fixture
def case(mirror):
    def forecast(name, horizon):
        model = fitted(pd.read_csv(mirror.parent / "cases" / "series" / f"{name}.csv"), "auto", horizon=horizon)
        return model.forecast(), " ".join(model.notes_)

    return forecast


@pytest.mark.parametrize(
    ("name", "horizon", "right", "tolerance", "words"),
    [
        ("growth", 24, {"2025-01-01": 1460, "2025-12-01": 1790}, 0.05, ""),
        ("dip", 12, {"2022-01-01": 150, "2022-07-01": 250}, 0.05, ""),
        ("yearly-peak", 3, {"2023-11-20": 270}, 0.1, ""),
        ("day-of-month", 28, {"2024-03-01": 200, "2024-03-02": 70}, 0.05, ""),
        ("leap-february", 4, {"2024-02-01": 2900}, 0.01, ""),
        ("partial-month", 6, {"2024-02-01": 1400, "2024-07-01": 1400}, 0.06, "not complete"),
        ("last-row-slip", 3, {"2023-10-09": 230}, 0.08, "22000"),
    ],
)
def test_the_default_gives_a_sensible_forecast(case, name, horizon, right, tolerance, words):
    rows, notes = case(name, horizon)
    first = rows[rows["id"] == "s0"].set_index("t")
    assert first.loc[list(right), "prediction"].tolist() == pytest.approx(list(right.values()), rel=tolerance)
    assert words in notes and (first["upper"] < 3 * first["prediction"]).all()
    assert name != "partial-month" or first["lower"].iloc[0] < 900


def test_a_closed_day_does_not_move_the_weeks_after_it(case):
    means = case("closed-yesterday", 28)[0][["prediction", "lower", "upper"]].mean()
    assert means["prediction"] == pytest.approx(1610, rel=0.04)
    assert means["lower"] > 0.8 * 1610 and means["upper"] < 1.2 * 1610


@pytest.mark.slow
def test_the_training_flow_gives_the_same_weights_on_any_workers(scheduler):
    from lifelong_dask.flows.pretrain import pretrain_flow

    pretrain_flow("a.npz", shards=2, passes=1, scheduler=scheduler)
    pretrain_flow("b.npz", shards=2, passes=1)
    for one, other, shipped in zip(
        np.load("a.npz").values(), np.load("b.npz").values(), Network.shipped().layers, strict=True
    ):
        assert one.shape == shipped.shape and (one == other).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_default_is_never_far_behind_the_shipped_prior(seed):
    from benchmarks import mixtures

    assert mixtures.ratio(seed) < 1.5
