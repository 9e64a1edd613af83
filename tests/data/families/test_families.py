import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lifelong_dask import DataWarning, InputError, LifelongClassifier, LifelongRegressor, load
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.count import Count
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.families.heavy import StudentT
from lifelong_dask.data.families.multiclass import Multiclass
from lifelong_dask.data.families.ordinal import Ordinal
from lifelong_dask.data.families.positive import Positive
from lifelong_dask.models.mixed.prior import GaussianPrior
from lifelong_dask.models.mixed.terms.random_effects import RandomEffects
from tests.helpers import COLUMNS, FAMILIES, ROOT, estimator_for, fit_panel, outputs, panel, quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


FIXTURES = ROOT / "tests" / "fixtures"
TABLE = pd.read_csv(FIXTURES / "laplace.csv")
IN_R = json.loads((FIXTURES / "laplace.json").read_text())
FLAT = "pl-f:hyperprior=flat"


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (Gaussian(0.7), [-1.0, 0.3, 2.0]),
        (Positive(0.7), [0.1, 1.0, 9.0]),
        (StudentT(4.0, 5.0), [-1.0, 0.3, 2.0]),
        (Count(0.4), [0.0, 1.0, 17.0]),
        (Binary(), [-1.0, 1.0, 1.0]),
        (Ordinal((-1.0, 1.0)), [0.0, 1.0, 2.0]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_derivatives_match_finite_differences(family, y):
    y, eta = np.array(y), np.array([-0.4, 0.9, 1.3])
    down, here, up = (family.derivatives(y, eta + step) for step in (-1e-5, 0, 1e-5))
    np.testing.assert_allclose(here.slope, (up.log_density - down.log_density) / 2e-5, atol=1e-6)
    np.testing.assert_allclose(here.curvature, (down.slope - up.slope) / 2e-5, atol=1e-6)
    change = np.log(family.information(up.curvature) / family.information(down.curvature)) / 2e-5
    np.testing.assert_allclose(family.curvature_slope(y, eta, here.curvature), change, atol=1e-6)


def test_multiclass_derivatives_match_finite_differences():
    family, y, eta = Multiclass(3), np.array([0.0, 2.0]), np.random.default_rng(0).normal(size=(2, 3))
    for output, step in enumerate(1e-5 * np.eye(3)):
        down, here, up = (family.derivatives(y, eta + side * step) for side in (-1, 0, 1))
        np.testing.assert_allclose(here.slope[:, output], (up.log_density - down.log_density) / 2e-5, atol=1e-6)
        np.testing.assert_allclose(here.curvature[:, output], (down.slope - up.slope)[:, output] / 2e-5, atol=1e-6)


def test_counts_agree_with_glmmtmb():
    model = LifelongRegressor(FLAT, family="count", exposure="hours").fit(
        TABLE[["task", "x", "hours"]], TABLE["count"], "task"
    )
    theirs = IN_R["count"]
    np.testing.assert_allclose(model._model.weight_means, theirs["mean"], atol=1e-3)
    np.testing.assert_allclose(model._model.weight_deviations, theirs["sd"], atol=1e-3)
    assert model._model.family.dispersion == pytest.approx(theirs["dispersion"], abs=1e-3)
    assert model.log_likelihood_ == pytest.approx(theirs["log_likelihood"], abs=1e-3)


def test_ordered_classes_agree_with_clmm():
    model = LifelongClassifier(f"{FLAT}:covariance=intercept", family="ordinal").fit(
        TABLE[["task", "x"]], TABLE["grade"], "task"
    )
    theirs = IN_R["ordinal"]
    np.testing.assert_allclose(np.array(model._model.family.cuts) - model.intercept_, theirs["cuts"], atol=1e-3)
    assert (model.coef_[0], model._model.weight_deviations[-1]) == pytest.approx(
        (theirs["slope"], theirs["sd"]), abs=1e-3
    )
    assert model.log_likelihood_ == pytest.approx(theirs["log_likelihood"], abs=1e-3)


def test_crossed_intercepts_agree_with_lme4():
    """The levels' posterior is taken as independent, so this agrees less closely."""
    X = TABLE[["task", "x", "item"]]
    model = LifelongRegressor(f"{FLAT}:covariance=intercept", groups=["item"]).fit(X, TABLE["score"], "task")
    theirs = IN_R["crossed"]
    item = model._model.learned.deviations[0]
    ours = [model._model.weight_deviations[-1], item * model._model.encoding.unit, model.noise_variance_**0.5]
    np.testing.assert_allclose(ours, theirs["sd"], rtol=0.03)
    np.testing.assert_allclose(model._model.weight_means, theirs["mean"], atol=5e-3)
    np.testing.assert_allclose(model.predict(X[:24]), theirs["fitted"], atol=5e-3)


def test_propagation_finds_the_posterior_that_laplace_misses():
    support = Batch.of(np.ones((5, 1)), -np.ones(5), [5])
    prior = GaussianPrior((RandomEffects(np.zeros(1), np.array([[4.0]])),), 1e6, 0.0, family=Binary())
    grid = np.linspace(-25, 25, 5001)
    exact = np.average(grid, weights=np.exp(-(grid**2) / 32) * expit(-grid) ** 5)
    assert replace(prior, propagated=True).adapt(support).weights[0, 0] == pytest.approx(exact, abs=0.15)
    assert abs(prior.adapt(support).weights[0, 0] - exact) > 1


@pytest.mark.parametrize("family", FAMILIES)
def test_whole_weights_equal_repeated_rows(family):
    frame = panel(family, tasks=12)
    weights = np.random.default_rng(0).integers(0, 4, len(frame))
    weighted = fit_panel(estimator_for(family), frame, sample_weight=weights)
    repeated = fit_panel(estimator_for(family), frame.loc[frame.index.repeat(weights)].reset_index(drop=True))
    predict = "predict_proba" if hasattr(weighted, "classes_") else "predict"
    np.testing.assert_allclose(
        getattr(weighted, predict)(frame), getattr(repeated, predict)(frame), rtol=1e-5, atol=1e-5
    )


def test_doubling_the_exposure_doubles_the_prediction():
    X = TABLE[["task", "x", "hours"]]
    model = LifelongRegressor(exposure="hours").fit(X, TABLE["count"], "task")
    np.testing.assert_allclose(model.predict(X.assign(hours=2 * X["hours"])), 2 * model.predict(X))
    lower, upper = model.predict_interval(X)
    assert (model.family_, lower.min()) == ("count", 0)
    assert np.mean((lower <= TABLE["count"]) & (TABLE["count"] <= upper)) > 0.88


@pytest.mark.parametrize("family", quick_for(FAMILIES, "gaussian", "count", "binary"))
def test_every_family_with_every_part_saves_loads_and_adds_up(family):
    frame = panel(family, tasks=40, curve=2.5)
    model = fit_panel(estimator_for(family, "pl-f:trees=true:smooth=false", time="t", groups=["item", "region"]), frame)
    new = panel(family, tasks=3, seed=1, curve=2.5)
    model = model.observe(new[:20], new["y"][:20])
    query = pd.concat([frame[:5], new[20:]]).assign(t=40)
    model.save("prior.json", keep_tasks=True)
    np.testing.assert_array_equal(outputs(load("prior.json"), query), outputs(model, query))
    assert "x" in model.curved_features_

    parts = model.explain(query)
    sums = parts.T.groupby(level=0, sort=False).sum().T if family == "multiclass" else parts.sum(axis=1)
    eta = model._model.encoding.decode(model._predict(query, None).eta)
    np.testing.assert_allclose(sums, eta, atol=1e-8)
    assert {"x", "task", "item", "region"} <= set(parts.columns.get_level_values(-1))
    assert "grouping region" in model.summary()


@pytest.mark.parametrize("family", quick_for(FAMILIES, "ordinal"))
def test_every_family_runs_through_the_commands_and_the_cluster(cli, scheduler, out_of_core, family):
    frame = panel(family).drop(columns="region").assign(w=lambda rows: 1 + (rows.index % 20 == 0))
    frame.to_csv("table.csv", index=False)
    roles = ("--family", family, "--time", "t", "--groups", "item", "--weight", "w")
    cli.json("ingest", "table.csv", *COLUMNS, *roles, "--out", "store", "--block-rows", 150)
    method = ("--method", "pl-f:covariance=intercept", "--folds", 2)
    cli.json("fit", "store", *method, "--out", "memory.json")
    certified = cli.json("certify", "store", *method, "--support", 4)["held_out"]
    assert certified["measured"] < certified["bound"] < certified["cap"]
    assert certified["measured"] < certified["constant_predictor"]
    cli.json(
        "predict", "memory.json", "--support", "table.csv", "--query", "table.csv", "--out", "out.csv", "--explain"
    )
    written = pd.read_csv("out.csv")
    if family in ("multiclass", "ordinal"):
        np.testing.assert_allclose(written.filter(like="probability_").sum(axis=1), 1)
    assert cli.json("evaluate", "memory.json", "table.csv", "--out", "page.html")["tasks"] == 30
    assert cli.json("explain", "memory.json", "--out", "page.html")["family"] == family
    options = ("--methods", "pl-f:covariance=intercept", "--observed", 12, "--repeats", 1, "--no-prefect")
    assert np.isfinite(
        cli.json("run", "store", *options, "--out", "run", "--scheduler", scheduler)["summary"][0]["mean"]
    )
    out_of_core()
    cli.json("fit", "store", *method, "--out", "cluster.json", "--scheduler", scheduler)
    np.testing.assert_allclose(
        outputs(load("cluster.json"), frame), outputs(load("memory.json"), frame), rtol=1e-4, atol=1e-4
    )


@pytest.mark.slow
def test_auto_gives_the_same_trees_on_workers(client):
    frame = panel(tasks=50, drift=0.0, curve=3.0)
    here, there = (fit_panel(LifelongRegressor(), frame, client=own) for own in (None, client))
    assert "trees=true" in str(here.choice_)
    assert here.choice_ == there.choice_
    np.testing.assert_allclose(outputs(here, frame), outputs(there, frame), atol=1e-6)


def test_classes_that_workers_fit_apart_give_the_same_model(cli, scheduler):
    (frame := panel("multiclass", tasks=12, drift=0.0)[["task", "x", "y"]]).to_csv("table.csv", index=False)
    fit = ("fit", "table.csv", "--task", "task", "--target", "y", "--kind", "classification")
    here, there = cli.json(*fit, "--out", "here.json"), cli.json(*fit, "--out", "there.json", "--scheduler", scheduler)
    assert here["method"] == there["method"]
    np.testing.assert_allclose(outputs(load("there.json"), frame), outputs(load("here.json"), frame), atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "positive", "count"])
def test_auto_finds_the_family_and_says_so(family):
    frame = panel(family, tasks=60, drift=0.0)
    model = fit_panel(LifelongRegressor(), frame)
    assert model.family_ == family
    assert family == "gaussian" or (family in model.choice_ and model.predict_interval(frame)[0].min() >= 0)


def test_a_chosen_family_takes_a_later_zero_with_a_note():
    frame = panel("positive", tasks=60, drift=0.0)
    model = fit_panel(LifelongRegressor(), frame)
    with pytest.warns(DataWarning, match="below what the chosen family allows"):
        task = model.adapt(frame[:3], [0.0, 1.0, 2.0])
    assert np.isfinite(task.predict(frame[:3])).all()


def test_a_new_task_starts_from_its_region_and_an_unseen_level_widens():
    model = fit_panel(LifelongRegressor("pl-f", groups=["region", "item"]), panel(tasks=100, drift=0.0))
    query = pd.DataFrame({"task": "new", "t": 5, "x": 0.0, "region": [0, 4, 77, 0], "item": ["i3", "i3", "i3", "new"]})
    means, lower, upper = outputs(model, query).T
    assert means[0] + 0.4 < means[2] < means[1] - 0.4
    assert (upper - lower)[2:].min() > 1.05 * (upper - lower)[0]


def test_an_ordered_categorical_gives_the_order_and_classes_stay_sorted():
    frame = panel("ordinal")
    words = ["low", "middle", "high", "top"]
    numbered = fit_panel(estimator_for("ordinal"), frame)
    named = fit_panel(
        estimator_for("ordinal"), frame.assign(y=pd.Categorical.from_codes(frame["y"], words, ordered=True))
    )
    assert named.classes_.tolist() == sorted(words)
    np.testing.assert_allclose(
        named.predict_proba(frame), numbered.predict_proba(frame)[:, np.argsort(words)], atol=1e-6
    )
    assert (named.predict(frame) == np.array(words)[numbered.predict(frame)]).all()


@pytest.mark.parametrize(
    ("column", "value", "flags", "cause"),
    [
        ("count", -1, ("--family", "count"), "whole number"),
        ("count", 1.5, ("--family", "count"), "whole number"),
        ("count", 0, ("--family", "positive"), "above zero"),
        ("hours", 0, ("--exposure", "hours"), "above zero"),
        ("hours", -2, ("--weight", "hours"), "negative"),
    ],
)
def test_a_value_that_its_role_forbids_names_the_column_and_the_line(cli, column, value, flags, cause):
    frame = TABLE.astype(float).assign(count=TABLE["count"] + 1.0)
    frame.loc[5, column] = value
    frame.to_csv("table.csv", index=False)
    message = cli.refusal("fit", "table.csv", "--task", "task", "--target", "count", *flags, "--out", "prior.json")
    assert all(part in message for part in (repr(column), "line 7", cause))


def test_other_refusals_name_their_cause():
    frame = panel("multiclass")
    with pytest.raises(InputError, match="row 2: the label 'pink'"):
        fit_panel(estimator_for("multiclass"), frame).adapt(frame[:2], ["red", "pink"])
    with pytest.raises(InputError, match="100"):
        fit_panel(LifelongClassifier(), frame.assign(y=frame.index % 101))
    with pytest.raises(InputError, match="Use pl-f or auto"):
        fit_panel(LifelongClassifier("pl-g"), frame)
    with pytest.raises(InputError, match="--groups"):
        LifelongRegressor().fit(
            pd.DataFrame({"code": [f"c{n // 2}" for n in range(1200)]}), np.arange(1200.0), np.arange(1200) // 10
        )
