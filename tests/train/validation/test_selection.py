import numpy as np
import pytest

from benchmarks import plain
from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.table import Column, Table
from lifelong_dask.io.catalogue.synthetic import Environment
from lifelong_dask.models.registry import settings_of
from lifelong_dask.train.validation.cross_validation import CrossValidation
from lifelong_dask.train.validation.folds import Scheme, Validation
from tests.helpers import COLUMNS, fit, quick_for, synthetic

RECIPE = Recipe(target="y", features=("x1", "x2", "x3"))
SCHEMES = [(kind, over) for kind in ("holdout", "kfold", "loo") for over in ("tasks", "rows")]


def test_auto_transfers_between_related_tasks_and_says_how_it_compares():
    model = fit(LifelongRegressor(), synthetic(spread=0.5))
    assert model.method_.startswith("pl-f")
    assert "no transfer" in model.choice_
    assert "one pooled model" in model.choice_


def new_task_loss(method, frame, tasks, support=6):
    training = frame["task"].isin(frame["task"].unique()[:tasks])
    model = fit(LifelongRegressor(method, support=support), frame[training])
    later = frame[~training]
    shown = later.groupby("task").cumcount() < support
    predictions = model.observe(later[shown], later["y"][shown]).predict(later[~shown])
    return np.mean((predictions - later["y"][~shown]) ** 2), model


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
@pytest.mark.parametrize("tasks", quick_for([2, 4, 30], 2, 4))
def test_on_unrelated_tasks_auto_is_no_worse_than_ridge_and_claims_no_common_weights(tasks):
    frames = [synthetic(tasks=tasks + 60, shared=0.0, spread=1.0, dim=6, rows=20, seed=seed) for seed in range(8)]
    losses, models = zip(*(new_task_loss("auto", frame, tasks) for frame in frames), strict=True)
    assert np.mean(losses) < 1.03 * np.mean([new_task_loss("ridge", frame, tasks)[0] for frame in frames])
    assert sum("no common weights" in own.choice_ or "nothing is transferred" in own.choice_ for own in models) >= 6


def test_without_transfer_there_are_still_intervals():
    frame = synthetic(tasks=1, dim=6, rows=60)
    model = fit(LifelongRegressor(), frame)
    widths = [np.ptp(model.adapt(frame.head(n), frame["y"].head(n)).predict_interval(frame.head(1))) for n in (0, 16)]
    assert "nothing is transferred" in model.choice_
    assert "may be a little too low" in model.choice_
    assert widths[0] > 1.3 * widths[1] > 0


@pytest.mark.parametrize("tasks", quick_for([3, 5, 8], 3))
def test_a_few_tasks_with_shared_weights_are_enough_to_transfer(tasks):
    methods = [fit(LifelongRegressor(), synthetic(tasks=tasks, rows=20, seed=seed)).method_ for seed in range(6)]
    assert sum(method.startswith("ridge") for method in methods) <= 1


@pytest.mark.slow
def test_long_training_tasks_still_give_a_prior_for_short_ones():
    frame = synthetic(tasks=12, rows=600, dim=8, spread=1.0)
    assert fit(LifelongRegressor(), frame).method_.startswith("pl-f")


@pytest.mark.slow
def test_auto_keeps_pl_f_with_many_features():
    assert fit(LifelongRegressor(), synthetic(tasks=60, rows=15, dim=160)).method_.startswith("pl-f")


def test_auto_keeps_a_prior_for_tasks_that_share_only_a_subspace():
    frame, rng = synthetic(tasks=60, dim=8), np.random.default_rng(0)
    frame["y"] = np.repeat(rng.normal(size=60), 12) * (frame["x1"] + frame["x2"]) + 0.3 * rng.normal(size=len(frame))
    model = fit(LifelongRegressor(), frame)
    assert model.method_.startswith("pl-f")
    assert "no common weights" in model.choice_


@pytest.mark.parametrize("trend", [lambda f: 2 * np.sin(2 * f["x1"]), lambda f: f["x1"] * f["x2"]])
@pytest.mark.slow
def test_auto_finds_a_shared_trend(trend):
    frame = synthetic(tasks=60)
    assert fit(LifelongRegressor(), frame).curved_features_ == []
    frame["y"] += trend(frame)
    assert "x1" in fit(LifelongRegressor(), frame).curved_features_


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
@pytest.mark.parametrize(("tasks", "rows"), [(1, 1), (1, 8), (2, 1), (3, 2)])
def test_auto_copes_with_next_to_no_data(tasks, rows):
    frame = synthetic(tasks=tasks, rows=rows)
    assert np.isfinite(fit(LifelongRegressor(), frame).adapt().predict_interval(frame)).all()
    if tasks * rows > 1:
        frame["y"] = np.arange(len(frame)) % 2
        assert np.isfinite(fit(LifelongClassifier(), frame).predict_proba(frame)).all()


@pytest.mark.parametrize(("kind", "over"), SCHEMES)
def test_every_scheme_trusts_the_prior_more_when_tasks_are_alike(kind, over):
    alike, apart = (
        fit(LifelongRegressor("arr", cv=kind, cv_over=over), synthetic(spread=s, shared=1.0 - s / 3))
        for s in (0.0, 3.0)
    )
    assert alike.settings_["C"] < apart.settings_["C"]
    assert f"over {over}" in alike.choice_


@pytest.mark.parametrize("kind", ["holdout", "kfold", "loo"])
def test_a_scored_task_shapes_neither_the_encoding_nor_the_prior(kind):
    table, settings = Environment(tasks=10, rows=8, dim=3).table().group(), settings_of("pl-g")
    first = np.arange(table.rows) < 8
    changed = Table(
        table.tasks,
        table.sizes,
        {n: Column("number", c.values + 50 * first) for n, c in table.columns.items()},
        table.sources,
    )
    one, other = (Validation(sample, RECIPE, Scheme(kind)) for sample in (table, changed))
    assert one.folds[0].scored[0] == 0
    assert one.folds[0].encoding == other.folds[0].encoding
    priors = [cv.priors[cv.tune((settings,))[0][0]] for cv in map(CrossValidation, (one, other))]
    np.testing.assert_array_equal(priors[0].mean, priors[1].mean)


def test_leaving_one_task_out_equals_brute_force():
    table, recipe = (
        Environment(tasks=6, rows=8, dim=3).table().group(),
        RECIPE.model_copy(update={"standardize": False}),
    )
    validation = Validation(table, recipe, Scheme("loo"))
    tasks = plain.tasks_of(validation.folds[0].encoding.batch(table))
    cv = CrossValidation(validation)
    for task, (fold, score) in enumerate(
        zip(validation.folds, cv.losses(*cv.tune((settings_of("pl-g"),))), strict=True)
    ):
        prior = plain.pl_g_regression(tasks[:task] + tasks[task + 1 :], 1.0, 10.0)
        errors = [plain.score((q.X, q.y), plain.adapt((s.X, s.y), prior, 1.0), "mse", 1.0) for s, q in fold.trials]
        assert score == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("kind", ["regression", "classification"])
@pytest.mark.parametrize("search", ["forward", "backward", "mutual-information"])
def test_every_search_finds_the_planted_features(cli, search, kind):
    frame, rng = synthetic(tasks=100, rows=30, dim=6), np.random.default_rng(0)
    frame["colour"], frame["shape"] = rng.choice(list("abcd"), (2, len(frame)))
    slopes = np.repeat(rng.normal(1, 0.3, 100), 30)
    frame["y"] = (
        slopes * frame["x2"]
        - frame["x5"]
        + frame["colour"].map({"a": -1, "b": 1.5, "c": 0, "d": -0.5})
        + 0.5 * rng.normal(size=len(frame))
    )
    frame.assign(y=frame["y"] > 0 if kind == "classification" else frame["y"]).to_csv("table.csv", index=False)
    chosen = cli.json("select-features", "table.csv", *COLUMNS, "--search", search)["features"]
    assert chosen == ["x2", "x5", "colour"]
    assert (
        cli.json("fit", "table.csv", *COLUMNS, "--features", ",".join(chosen), "--method", "arr", "--out", "p")[
            "features"
        ]
        == chosen
    )


def test_a_number_of_features_can_be_asked_for(cli):
    synthetic().to_csv("table.csv", index=False)
    assert cli.text("select-features", "table.csv", *COLUMNS, "--count", 2).splitlines()[0].count("x") == 2
    assert "between 1 and 3" in cli.refusal("select-features", "table.csv", *COLUMNS, "--count", 9)
