import numpy as np
import pandas as pd
import pytest
import scipy

from lifelong_dask import DataWarning, LifelongClassifier, LifelongRegressor, load
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.models.ensemble.mixing import NORMAL_SCORES, Forecasts
from lifelong_dask.models.ensemble.settings import Candidate
from lifelong_dask.models.mixed.fit import PLF
from lifelong_dask.models.series.episodes.fit import Episodes
from lifelong_dask.train.auto.member_weights import HeldOut
from lifelong_dask.train.auto.selection import _choose, _without_twins


@pytest.mark.parametrize(
    ("plain", "curved", "chosen"),
    [
        (0.001, 0.0, "pl-f"),
        (0.004, 0.0, "pl-f:smooth=true"),
        # Each step up gains too little, but the two together do not.
        (0.0035, 0.0018, "ensemble(pl-f, episodes)"),
    ],
)
def test_a_simpler_model_is_kept_only_if_it_loses_next_to_nothing(plain, curved, chosen):
    """The two forms of pl-f have so much more loss than the trees, which are right."""
    y = scipy.special.ndtri((np.arange(4000) + 0.5) / 4000)
    means = np.tile(np.sqrt(2 * np.array([plain, curved, 0.0])), (len(y), 1))
    told = Forecasts(means, means[:, None] + NORMAL_SCORES[:, None])
    held = HeldOut.of(told, y, np.ones(len(y)), np.arange(len(y)), 0, np.zeros(len(y), dtype=int))
    recipe = Recipe(features=(), target="y")
    members = [Candidate(recipe, settings) for settings in (PLF(), PLF(smooth=True), Episodes())]
    assert str(_choose(members, held, few_rows=0).settings) == chosen


def test_a_member_that_equals_an_earlier_one_counts_once():
    means = np.random.default_rng(0).normal(size=(20, 2))[:, [0, 1, 0]]
    told = Forecasts(means, means[:, None] + NORMAL_SCORES[:, None])
    held = HeldOut.of(told, np.zeros(20), np.ones(20), np.arange(20), 0, np.zeros(20, dtype=int))
    kept, rest = _without_twins(["plain", "naive", "no trees grew"], held)
    assert kept == ["plain", "naive"]
    np.testing.assert_array_equal(rest.forecasts.means, means[:, :2])


def test_one_wild_row_among_twenty_is_named_and_not_followed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat([0, 1], 10), "x": rng.normal(size=20)})
    y = np.append(2000.0, rng.normal(1, 0.3, 19))
    with pytest.warns(DataWarning, match="2,?000"):
        model = LifelongRegressor().fit(frame, y, "task")
    np.testing.assert_allclose(model.predict(frame), 1, atol=0.6)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_task_of_one_class_keeps_it_by_the_naive_rule(classes, tmp_path):
    frame = pd.DataFrame({"task": np.repeat(np.arange(12), 10), "x": np.random.default_rng(0).normal(size=120)})
    y, X = frame["task"] % classes, frame[["x"]].assign(t=frame.index % 10)
    with pytest.warns(DataWarning, match="one class"):
        model = LifelongClassifier(time="t").fit(X, y, frame["task"])
    chances = model.predict_proba(X, frame["task"])
    assert "naive" in model.method_
    assert chances[np.arange(len(y)), y].min() > 0.98
    model.save(tmp_path / "model.json", keep_tasks=True)
    np.testing.assert_allclose(load(tmp_path / "model.json").predict_proba(X, frame["task"]), chances)
