import numpy as np
import pandas as pd
import pytest

from lifelong_dask import LifelongRegressor


@pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
def test_a_small_rate_stays_small_among_large_ones():
    rates = np.repeat([1.0] * 6 + [3000.0] * 14, 26)
    frame = pd.DataFrame({"task": np.repeat(np.arange(20), 26), "t": np.tile(np.arange(26), 20)})
    y = np.random.default_rng(0).poisson(rates)
    model = LifelongRegressor("episodes:scale=rate", time="t").fit(frame, y, "task")
    assert model.predict(pd.DataFrame({"task": np.arange(6), "t": 26})).mean() == pytest.approx(1, rel=0.35)
