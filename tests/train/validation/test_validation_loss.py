"""What a model promises is in the score that it is later held to."""

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.evaluate.monitor.evaluation import score_tasks
from tests.helpers import FAMILIES, estimator_for, panel, quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def counts(mean, seed, tasks=150, disorder=0.0):
    rng = np.random.default_rng(seed)
    ids, x = np.repeat(np.arange(tasks), 12), rng.normal(size=12 * tasks)
    eta = rng.normal(0, 0.4, tasks)[ids] + 0.8 * x + disorder * rng.normal(size=len(x))
    return pd.DataFrame({"task": ids + 1000 * seed, "x": x}), rng.poisson(mean * np.exp(eta) / np.exp(eta).mean())


@pytest.mark.parametrize(("mean", "disorder", "rings"), [(0.3, 0.0, False), (14, 0.0, False), (14, 0.45, True)])
def test_the_alarm_on_counts_that_auto_found_rings_only_if_they_changed(mean, disorder, rings):
    model = LifelongRegressor(support=6).fit(*counts(mean, 0), "task")
    found = model.evaluate(*counts(mean, 1, 300, disorder))
    assert (model.family_, found["metric"], found["alarm"]) == ("count", "deviance", rings)
    assert rings or found["loss"] == pytest.approx(found["expected_loss"], rel=0.15)


def test_a_certificate_on_counts_that_auto_found_is_in_deviance():
    certificate = LifelongRegressor(support=6).certify(*counts(3, 0), "task")
    assert certificate["held_out"]["metric"] == certificate["gain"]["metric"] == "deviance"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", quick_for(["pl-f", "auto"], "pl-f"))
def test_fresh_tasks_meet_the_promise_within_its_error(family, method):
    old, new = (panel(family, tasks, seed=seed, drift=0.0)[["task", "x", "y"]] for tasks, seed in ((150, 0), (400, 1)))
    # A few extreme rows would decide a mean of squared amounts.
    old, new = (frame[frame["x"].abs() < 1.5] for frame in (old, new))
    estimator = estimator_for(family, method, support=5)
    if method == "auto" and family != "ordinal":
        estimator.set_params(family=None)
    model = estimator.fit(old.drop(columns="y"), old["y"], "task")
    found, validation_loss = model.evaluate(new, new["y"]), model._model.validation_loss
    fresh = score_tasks(model._labelled_table(new, new["y"], None), model._model, 0.9).tasks["loss"]
    error = np.hypot(validation_loss.scatter * validation_loss.loss / np.sqrt(validation_loss.tasks), fresh.sem())
    assert found["metric"] == validation_loss.metric
    assert (
        abs(found["loss"] - validation_loss.loss)
        < 3 * error
        < validation_loss.loss * (1.5 if family == "positive" else 1)
    )
    assert not found["alarm"]
