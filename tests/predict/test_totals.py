from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor, load
from lifelong_dask.core.records.prior import SharedShare
from tests.helpers import FAMILIES, estimator_for, fit_panel, panel, quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def shocked(seed=0, weeks=48):
    """60 stores in 4 regions. Each week has a shock of sd 1 for all, and each row noise of sd 2."""
    rng = np.random.default_rng(seed)
    y = rng.normal(50, 5, (60, 1)) + rng.normal(size=weeks) + rng.normal(0, 2, (60, weeks))
    frame = pd.DataFrame({"store": np.repeat(np.arange(60), weeks), "week": np.tile(np.arange(weeks), 60)})
    return frame.assign(region=np.array(["north", "east", "a/b", "west"])[frame["store"] % 4], y=y.ravel())


def fitted(frame, method="pl-f"):
    model = LifelongRegressor(method, time="week", horizon=4, groups="region")
    return model.fit(frame.drop(columns="y"), frame["y"], "store")


@pytest.mark.parametrize("method", quick_for(["pl-f", "auto"], "pl-f"))
def test_a_total_is_as_wide_as_its_shared_shock_makes_it(method):
    ratios = []
    for seed in range(3):
        frame = shocked(seed)
        model, query = fitted(frame[frame["week"] < 47], method), frame[frame["week"] == 47]
        whole, regions = model.predict_total(query), model.predict_total(query, by=["region", "week"])
        ratios.append((whole["upper"] - whole["lower"])[0] / (2 * 1.645 * np.sqrt(60**2 + 60 * 4)))
        assert regions["prediction"].sum() == pytest.approx(whole["prediction"][0])
        assert whole["prediction"][0] == pytest.approx(model.predict(query).sum())
        assert list(regions) == ["region", "week", "prediction", "lower", "upper"]
    assert np.mean(ratios) == pytest.approx(1, abs=0.25)


def test_a_share_that_few_errors_showed_widens_a_total_and_leaves_each_row_as_it_is():
    frame = shocked()
    model, query = fitted(frame[frame["week"] < 47]), frame[frame["week"] == 47]
    ends = []
    for df in (None, 3):
        share = SharedShare(scope="all", lasting=True, share=0.05, df=df)
        model._model = replace(model._model, dependence=(share,))
        drawn = model.sample(query, draws=4000)
        assert np.mean(drawn <= model.predict_quantiles(query, [0.95])) == pytest.approx(0.95, abs=0.01)
        ends.append(np.ptp(np.quantile(drawn.sum(axis=0), [0.05, 0.95])))
    # Student's quantile is 1.43 times the normal one, and a quarter of the variance is the rows' own.
    assert ends[1] / ends[0] == pytest.approx(1.33, abs=0.1)


def test_the_commands_and_the_workers_give_the_estimators_totals(cli, scheduler, out_of_core):
    frame = shocked()
    model, query = fitted(frame[frame["week"] < 44]), frame[frame["week"] >= 44].drop(columns="y")
    model.save("prior.json", keep_tasks=True)
    query.sample(frac=1, random_state=0).to_csv("query.csv", index=False)
    by, predict = ("--total-by", "region,week"), ("predict", "prior.json", "--query", "query.csv")
    assert cli.json(*predict, *by, "--out", "memory.csv")["totals"] == 16
    cli.json("forecast", "prior.json", *by, "--out", "forecast.csv")
    out_of_core()
    cli.json(*predict, *by, "--out", "cluster.csv", "--scheduler", scheduler)
    for name in ("memory", "forecast", "cluster"):
        pd.testing.assert_frame_equal(pd.read_csv(f"{name}.csv"), model.predict_total(query, ["region", "week"]))
    assert "Did you mean 'region'" in cli.refusal("forecast", "prior.json", "--total-by", "regoin", "--out", "x.csv")


@pytest.mark.parametrize("family", quick_for(FAMILIES, "count", "binary"))
def test_draws_follow_the_predictions_in_every_family(family):
    frame = panel(family)
    model, query = fit_panel(estimator_for(family, time="t"), frame[frame["t"] < 10]), frame[frame["t"] >= 8]
    drawn, totals = model.sample(query), model.predict_total(query)
    if hasattr(model, "classes_"):
        shares = (drawn[:, :, None] == model.classes_).mean(axis=1)
        np.testing.assert_allclose(shares, model.predict_proba(query), atol=0.08)
        assert totals["prediction"].sum() == pytest.approx(len(query))
        lower, upper = model.predict_proba_interval(query)
        assert ((lower < model.predict_proba(query)) & (model.predict_proba(query) < upper)).all()
    else:
        assert np.mean(drawn <= model.predict_quantiles(query, [0.9])) == pytest.approx(0.91, abs=0.025)
    assert ((totals["lower"] < totals["prediction"]) & (totals["prediction"] < totals["upper"])).all()


def test_tasks_that_have_not_reported_learn_from_a_shared_shock_only_if_asked():
    frame = shocked()
    model, last = fitted(frame[frame["week"] < 47]), frame[frame["week"] == 47]
    early, late = last[:40], last[40:]
    y = model.predict(early) + 3
    np.testing.assert_array_equal(model.observe(early, y).predict(late), model.predict(late))
    model.observe(early, y, share=True).save("prior.json", keep_tasks=True)
    shared = load("prior.json")
    np.testing.assert_allclose(shared.predict(late) - model.predict(late), 2.7, atol=0.5)
    assert (np.ptp(shared.predict_interval(late), axis=0) < np.ptp(model.predict_interval(late), axis=0)).all()
    following = early.assign(week=48)
    np.testing.assert_allclose(shared.predict(following), model.observe(early, y).predict(following))
