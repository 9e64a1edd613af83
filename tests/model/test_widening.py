import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.mark.parametrize("family", ["gaussian", "positive", "count"])
def test_backtests_widen_the_intervals_of_a_model_that_misses_the_drift(family):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(150), 30), "t": np.tile(np.arange(30), 150)})
    eta = 4 + 0.12 * np.cumsum(rng.normal(size=(150, 30)), axis=1).ravel()
    y = {"gaussian": eta, "positive": np.exp(eta), "count": rng.poisson(np.exp(eta))}[family]
    past = (frame["t"] < 24).to_numpy()
    model = LifelongRegressor("pl-f:drift=false:covariance=intercept", family=family, time="t", horizon=6)
    lower, upper = model.fit(frame[past], y[past], "task").predict_interval(frame[~past])
    # The model's own intervals cover about 60%.
    assert 0.83 < np.mean((lower <= y[~past]) & (y[~past] <= upper)) < 0.95
