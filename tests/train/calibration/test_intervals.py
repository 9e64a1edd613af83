from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import DataWarning, LifelongRegressor
from lifelong_dask.train.calibration.intervals import with_slope_error
from tests.helpers import fit_panel, panel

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


def test_a_shared_slopes_error_widens_intervals_alike_for_dates_and_numbers():
    frame, widths = panel(tasks=10, drift=0.0), []
    for times in (frame["t"], pd.Timestamp("2024") + pd.to_timedelta(frame["t"], "D")):
        model = fit_panel(LifelongRegressor("pl-f:covariance=intercept:drift=false", time="t"), frame.assign(t=times))
        fitted = model._model
        model._model = replace(
            fitted, interval_calibration=with_slope_error(fitted.interval_calibration, fitted.encoding, fitted.learned)
        )
        far = frame[:1].assign(t=times.max() + 100 * np.ptp(times))
        with pytest.warns(DataWarning, match="far outside"):
            widths.append(np.ptp(model.predict_interval(far)))
    assert widths[0] == pytest.approx(widths[1], rel=1e-3)
    assert widths[0] > 5 * np.ptp(model.predict_interval(frame[:1].assign(t=times.max())))
