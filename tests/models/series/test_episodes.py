import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.models.series.episodes.fit import Naive
from tests.helpers import source_of

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def test_a_small_rate_stays_small_among_large_ones():
    rates = np.repeat([1.0] * 6 + [3000.0] * 14, 26)
    frame = pd.DataFrame({"task": np.repeat(np.arange(20), 26), "t": np.tile(np.arange(26), 20)})
    y = np.random.default_rng(0).poisson(rates)
    model = LifelongRegressor("episodes:scale=rate", time="t").fit(frame, y, "task")
    assert model.predict(pd.DataFrame({"task": np.arange(6), "t": 26})).mean() == pytest.approx(1, rel=0.35)


def test_the_last_class_gets_the_chance_with_which_classes_persist():
    tasks, rows, staying = 200, 20, 0.9
    y = np.cumprod(np.random.default_rng(0).choice([1.0, -1.0], (tasks, rows), p=[staying, 1 - staying]), axis=1)
    y[::2] *= -1  # Otherwise most tasks start in the same class.
    owners, times = np.indices(y.shape).reshape(2, -1)
    seen = Observations(np.ones((y.size, 1)), y.ravel(), time=times.astype(float), task=owners.astype(np.uint64))
    batch = Batch.of_rows(seen, np.full(tasks, rows))
    design = replace(source_of([(seen.X, seen.y)], classification=True).design, classes=2, horizon=1)
    design = replace(design, frequency=Frequency(unit="number", step=1, origin=rows - 1), period=(0, rows - 1))
    prior = Naive("last").fit(MemoryTasks(batch, design))

    asked = Observations(np.ones((tasks, 1)), np.zeros(tasks), time=np.full(tasks, float(rows)))
    states = prior.update(prior.featurizer.begin(tasks), batch)
    chances = prior.predict(states, Batch.of_rows(asked, np.ones(tasks, dtype=int))).probabilities
    np.testing.assert_allclose(chances[:, 1], np.where(y[:, -1] > 0, staying, 1 - staying), atol=0.04)


@pytest.mark.parametrize("people", [1.0, 1e7])
def test_a_rate_is_found_in_any_unit_of_exposure_even_for_a_task_without_rows(people):
    rng = np.random.default_rng(0)
    sizes = np.repeat(rng.uniform(1, 4, 30), 8)
    frame = pd.DataFrame({"task": np.repeat(np.arange(30), 8), "t": np.tile(np.arange(8), 30), "n": people * sizes})
    model = LifelongRegressor("episodes:scale=rate", time="t", exposure="n")
    model.fit(frame, rng.poisson(500 * sizes), "task")
    known = frame[frame["t"] == 7].assign(t=8)
    np.testing.assert_allclose(model.predict(known), 500 * known["n"] / people, rtol=0.1)
    np.testing.assert_allclose(model.predict(known.assign(task=-1)), 500 * known["n"] / people, rtol=0.1)


@pytest.mark.parametrize("time", [None, "t"])
def test_the_trees_do_not_split_on_rounding_errors(time):
    """A column that is constant in each task differs from its task's mean by nothing else."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(40), 12), "t": np.tile(np.arange(12), 40)})
    frame["size"] = rng.normal(size=40)[frame["task"]]
    y = frame["size"] ** 2 + np.sin(frame["t"]) + rng.normal(0, 0.3, len(frame))
    boosters = LifelongRegressor("episodes", time=time).fit(frame, y, "task")._model.prior.learned.boosters
    thresholds = np.abs(np.array(" ".join(re.findall("^threshold=(.*)$", "".join(boosters), re.M)).split(), float))
    # LightGBM parts zero from all else at 1e-35.
    assert len(thresholds) > 100
    assert not ((thresholds > 1e-30) & (thresholds < 1e-12)).any()


def test_a_task_that_wakes_from_zero_does_not_make_the_trees_of_a_rate_explode():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(60), 10), "t": np.tile(np.arange(10), 60)})
    y = np.where(frame["t"] < rng.integers(0, 30, 60)[frame["task"]], rng.poisson(1, len(frame)), 5000.0)
    model = LifelongRegressor("episodes:scale=rate", time="t").fit(frame, y, "task")
    assert model.predict(pd.DataFrame({"task": np.arange(60), "t": 10})).max() < 2 * y.max()
