"""When an update keeps the published model and only brings its tasks up to date."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lifelong_dask
from tests.helpers import quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")

ROWS = pd.DataFrame({"task": np.repeat(np.arange(12), 40), "t": np.tile(np.arange(40), 12)})
ROWS["y"] = 50 + ROWS["task"] + np.random.default_rng(0).normal(size=len(ROWS))


def update(rows=None, name="new", **options):
    if rows is not None:
        rows.to_csv(f"inbox/{name}.csv", index=False)
    result = lifelong_dask.update("inbox", "store", "prior.json", prefect=False, settle=0, **options)
    assert result["published"], result["reason"]
    return result["refitted"]


@pytest.fixture
def published():
    Path("inbox").mkdir()
    options = {"task": "task", "target": "y", "time": "t", "horizon": 8, "folds": 2, "keep_tasks": True}
    assert update(ROWS[ROWS["t"] < 30], "history", **options)
    return lifelong_dask.load("prior.json")


def test_later_periods_extend_the_states_until_they_pass_the_horizon(published):
    for name, periods in {"first": [30], "second": range(31, 38)}.items():
        rows = ROWS[ROWS["t"].isin(periods)]
        assert not update(rows, name)
        published = published.observe(rows, rows["y"])
        # A member with heavy tails ends each call in an approximation.
        pd.testing.assert_frame_equal(lifelong_dask.load("prior.json").forecast(2), published.forecast(2), rtol=1e-4)
    assert update(ROWS[ROWS["t"] == 38], "third")


@pytest.mark.parametrize("cause", quick_for(["alarm", "asked", "option", "earlier rows", "forgotten"], "forgotten"))
def test_the_model_is_fitted_anew_if_anything_speaks_against_it(published, cause):
    rows, options = ROWS[ROWS["t"].between(30, 37)], {"asked": {"search": True}, "option": {"seed": 1}}.get(cause, {})
    if cause == "alarm":
        # Too little for the gate, in any one period.
        rows = rows.assign(y=rows["y"] + 1.3)
    elif cause == "earlier rows":
        rows = pd.concat([rows, ROWS[(ROWS["task"] == 5) & (ROWS["t"] < 30)].assign(task=99)])
    elif cause == "forgotten":
        lifelong_dask.forget("store", tasks=["3"])
        rows = rows[rows["task"] != 3]
    assert update(rows, **options)
