"""Ordinary mistakes and odd tables give the right answer, or a word on why they cannot."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from lifelong_dask import DataWarning, InputError, LifelongClassifier, LifelongRegressor, few_shot_scorer, load
from tests.edges import EDGES, two_positives
from tests.helpers import lifelong, outputs

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")

G = ("--task", "g", "--target", "y")
seeds = pytest.mark.parametrize("seed", range(3))


@pytest.fixture
def case(mirror):
    if not (folder := mirror.parent / "cases").is_dir():
        pytest.skip("needs cases/ beside the mirror")
    return lambda name: folder / name


def fitted(frame, kind=LifelongRegressor):
    return kind().fit(frame.drop(columns="y"), frame["y"], "g")


def new_rows(frame, **columns):
    query = pd.DataFrame(columns)
    return query.assign(**{name: frame[name].mean() for name in frame if name not in ("g", "y", *query)})


def shops(seed, **effects):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(30), 10)
    frame = pd.DataFrame({"g": ids, "x": rng.uniform(0, 20, 300).round(2), "c": rng.choice(list("abcdef"), 300)})
    return frame.assign(
        y=effects.get("level", 3) * rng.normal(size=30)[ids]
        + effects.get("slope", 0.5) * frame["x"]
        + rng.normal(size=300)
    )


@pytest.mark.parametrize("edge", EDGES, ids=lambda edge: edge.__name__)
def test_fits_stay_sane_at_the_edges(edge):
    assert edge(0)


def test_a_rare_class_is_no_reason_to_give_up_transfer():
    # With this seed ridge is better on every task but the two that have a positive.
    assert two_positives(11)


def test_separated(case):
    frame = pd.read_csv(case("separated.csv"))
    low, high = fitted(frame, LifelongClassifier).predict_proba(new_rows(frame, x=[-1, 1]))[:, 1]
    assert low < 0.1
    assert high > 0.9


def test_one_wild_target(case, cli):
    frame = pd.read_csv(case("one-wild-target.csv"))
    notes = cli.json("fit", case("one-wild-target.csv"), *G, "--out", "prior.json")["notes"]
    assert f"line {frame['y'].idxmin() + 2} " in " ".join(notes)
    np.testing.assert_allclose(load("prior.json").predict(new_rows(frame, x=[-1, 1])), [6, 14], atol=0.5)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_task_ids_are_never_ignored(case, seed):
    frame = pd.read_csv(case("levels.csv")) if seed is None else shops(seed)
    model = fitted(frame)
    right = model.predict(frame)
    for same in (
        frame.rename(columns={"g": "G"}),
        pl.from_pandas(frame),
        pl.from_pandas(frame).lazy(),
        pa.table(frame),
    ):
        np.testing.assert_array_equal(model.predict(same), right)
    model.save("kept.json", keep_tasks=True)
    np.testing.assert_array_equal(load("kept.json").predict(frame), right)
    model.save("prior.json")
    with pytest.warns(DataWarning, match="The prior alone predicts"):
        load("prior.json").predict(frame)
    first, second = (frame[frame["g"] == task] for task in frame["g"].unique()[:2])
    with pytest.warns(DataWarning, match="adapt takes all rows as one task"):
        model.adapt(frame, frame["y"])
    with pytest.warns(DataWarning, match="This is the model of task"):
        model.adapt(first, first["y"]).predict(second)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_beyond_the_data_a_curve_is_unsure_and_says_so(case, seed):
    frame = (
        pd.read_csv(case("curved.csv")) if seed is None else shops(seed).drop(columns="c").eval("y = y + x ** 2 / 4")
    )
    with pytest.warns(DataWarning, match="'x' lies far outside"):
        lower, upper = fitted(frame).predict_interval(new_rows(frame, x=[10, 30, 40]))
    assert (np.diff(upper - lower) > 0).all()
    assert lower[2] < 400 < upper[2]


def test_a_few_times_the_largest_amount_is_near_on_its_logarithmic_scale():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(np.arange(30), 10), "x": rng.lognormal(size=300)})
    bent = np.log(frame["x"]) + np.sin(2 * np.log(frame["x"])) / 2
    frame["y"] = np.exp(bent + rng.normal(0, 0.2, 30)[frame["g"]] + rng.normal(0, 0.1, 300))
    with pytest.warns(DataWarning, match="'x' lies far outside"):
        lower, upper = fitted(frame).predict_interval(new_rows(frame, x=frame["x"].max() * np.array([1, 3])))
    assert upper[1] / lower[1] < 2 * upper[0] / lower[0]


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_categories_match_in_any_case_and_unseen_ones_widen(case, seed):
    frame = pd.read_csv(case("categories.csv")) if seed is None else shops(seed, level=0.2, slope=0)
    (name,) = (own for own in frame if set(frame[own]) == set("abcdef"))
    frame["y"] += 0 if seed is None else frame[name].map(dict(zip("abcdef", np.linspace(-6, 6, 6), strict=True)))
    model = fitted(frame)
    means, lower, upper = outputs(model, new_rows(frame, **{name: ["a", "A", "q"]})).T
    assert means[0] == means[1] < -5
    assert lower[2] < -5 < 5 < upper[2]


def test_whole_numbers_are_one_id_and_lookalikes_get_a_note(case, cli):
    assert cli.json("ingest", case("ids-whole.csv"), case("ids-decimal.csv"), *G, "--out", "both")["tasks"] == 30
    shops(0).assign(g=["1", "01", "Shop", "shop", "1.0"] * 60).to_csv("table.csv", index=False)
    result = cli.json("ingest", "table.csv", *G, "--out", "store")
    assert result["tasks"] == 4
    assert "'01', '1', 'Shop', 'shop'" in result["notes"][0]


@seeds
def test_a_value_in_two_spellings_is_one_value(cli, seed):
    frame = shops(seed).assign(c=lambda rows: rows.index % 3 + 1, y=lambda rows: np.where(rows["y"] > 5, "yes", "no"))
    frame[:150].to_csv("a.csv", index=False)
    frame[150:].astype({"g": float, "c": float}).to_csv("b.csv", index=False)
    frame.to_csv("clean.csv", index=False)
    hashes = [
        cli.json("ingest", *files, *G, "--categorical", "c", "--out", files[0] + ".zarr")["data_hash"]
        for files in (["a.csv", "b.csv"], ["clean.csv"])
    ]
    assert hashes[0] == hashes[1]
    model = fitted(frame, LifelongClassifier)
    one, other = (model.adapt(frame[:8], labels) for labels in (frame["y"][:8], frame["y"][:8].str.title()))
    np.testing.assert_array_equal(one.coef_, other.coef_)
    with pytest.raises(InputError, match="look alike"):
        fitted(frame.assign(y=frame["y"].mask(frame.index < 9, frame["y"].str.upper())), LifelongClassifier)


@pytest.mark.parametrize("name", ["months.csv", "r-write-table.txt", "empty-last-rows.csv"])
def test_files_as_people_save_them(case, cli, name):
    result = cli.json("ingest", case(name), *G, "--out", "store")
    assert result["rows"] == 72
    assert result["columns"] == {"x": "number", "z": "number", "y": "number"} | (
        {"month": "date"} if "months" in name else {}
    )


@seeds
def test_indexes_that_disagree_are_never_paired_in_silence(seed):
    frame = shops(seed)
    one, other = (frame.sample(frac=1, random_state=seed + step) for step in (0, 9))
    with pytest.raises(InputError, match="different indexes"):
        LifelongRegressor("pl-f").fit(one[["g", "x"]], other["y"], "g")
    with pytest.warns(DataWarning, match="different indexes"):
        LifelongRegressor("pl-f").fit(frame[["g", "x"]], other["y"], "g")


def test_a_search_scores_the_adapted_model():
    frame = shops(0, level=10)
    X, y = frame.drop(columns="y"), frame["y"]
    pipeline = make_pipeline(FunctionTransformer(), LifelongRegressor())
    grid = {"lifelongregressor__method": ["pooled", "pl-f"]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), scoring=few_shot_scorer(support=3), error_score="raise")
    search.fit(X, y, groups=frame["g"], lifelongregressor__tasks="g")
    assert search.best_params_ == {"lifelongregressor__method": "pl-f"}
    assert search.best_score_ > 0.95
    with pytest.warns(DataWarning, match="few_shot_scorer"):
        search.best_estimator_.score(X.drop(columns="g"), y)


def test_under_a_curve_the_printed_weight_is_the_whole_effect(cli):
    frame = shops(0, level=0.3, slope=0).drop(columns="c")
    frame["y"] += 8 * np.sin((frame["x"] - 10) / 2.6)
    frame.to_csv("table.csv", index=False)
    slope = cli.json("fit", "table.csv", *G, "--method", "pl-f:smooth=true", "--out", "p")["weights"][0]["shared"]
    spread = frame["x"].std()
    assert slope == pytest.approx(8 * np.sin(spread / 2.6) / spread, abs=0.15)


@seeds
def test_a_leak_and_a_code_for_missing_get_notes(seed):
    frame = shops(seed)
    assert LifelongRegressor("pl-f").fit(frame[["g", "x", "c"]], frame["y"], "g").notes_ == []
    X = frame[["g", "x"]].assign(
        total=frame["y"] * 1.2, x=frame["x"].mask(frame.index % 40 == 0, (-200, -999, 9999)[seed])
    )
    notes = " ".join(LifelongRegressor("pl-f").fit(X, frame["y"], "g").notes_)
    assert "'total' all but gives the target away" in notes
    assert f"--missing={(-200, -999, 9999)[seed]}" in notes


def test_the_summary_says_what_was_learned_and_keeps_names_as_text(cli):
    frame = shops(0).rename(columns={"x": "<b>$x$"})
    frame["y"] += 30 * (frame["g"] == 7)
    model = fitted(frame)
    assert "fitted: pl-f" in repr(model)
    assert "&lt;b&gt;$x$" in model._repr_html_()
    model.save("prior.json", keep_tasks=True)
    result = cli.json("explain", "prior.json", "--out", "page.html")
    assert "<b>$x$" not in Path("page.html").read_text()
    assert result["unusual_tasks"][0]["task"] == "7"
    assert sum(result["variance_shares"].values()) == pytest.approx(1)
    assert abs(result["effects"][0]["shared"] - 0.5) < 3 * result["effects"][0]["error"] < 0.1
    assert result["rows_to_outweigh_prior"] < 0.1


def test_an_ascii_locale_and_an_empty_text_column_end_nothing():
    frame = shops(0)
    fitted(frame).save("prior.json")
    frame.assign(c=None).to_csv("query.csv", index=False)
    plain = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert lifelong("info", "prior.json", env=plain).returncode == 0
    assert np.isfinite(load("prior.json").predict(pd.read_csv("query.csv"))).all()
