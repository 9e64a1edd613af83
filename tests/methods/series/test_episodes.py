from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.clock import Clock
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.methods.episodes.fit import Naive
from tests.helpers import source_of


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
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
    design = replace(design, clock=Clock(unit="number", step=1, origin=rows - 1), period=(0, rows - 1))
    prior = Naive("last").fit(MemoryTasks(batch, design))

    asked = Observations(np.ones((tasks, 1)), np.zeros(tasks), time=np.full(tasks, float(rows)))
    states = prior.update(prior.description.begin(tasks), batch)
    chances = prior.predict(states, Batch.of_rows(asked, np.ones(tasks, dtype=int))).probabilities
    np.testing.assert_allclose(chances[:, 1], np.where(y[:, -1] > 0, staying, 1 - staying), atol=0.04)
