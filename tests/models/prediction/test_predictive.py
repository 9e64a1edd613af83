import numpy as np
import pandas as pd
import pytest

from lifelong_dask import InputError, LifelongRegressor
from tests.helpers import COLUMNS, FAMILIES, FIXED, estimator_for, fit_panel, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.mark.parametrize("family", FAMILIES[:4])
def test_quantiles_intervals_and_draws_are_of_one_distribution(family):
    model = fit_panel(estimator_for(family, time="t", groups=["item", "region"], folds=2), panel(family, tasks=12))
    query = pd.concat([panel(family, tasks=2), panel(family, tasks=1, seed=1)]).iloc[::5].assign(t=25)
    quantiles = model.predict_quantiles(query, [0.05, 0.3, 0.5, 0.95])
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose(quantiles[:, [0, 3]].T, model.predict_interval(query))
    draws = model.sample(query, draws=4000)
    assert (np.mean(draws < quantiles[:, 1:2], axis=1) < 0.33).all()
    assert (np.mean(draws <= quantiles[:, 1:2], axis=1) > 0.27).all()
    np.testing.assert_allclose(model.sample(query[:3], draws=4000), draws[:3])
    assert (model.sample(query, draws=4000, random_state=1) != draws).any()


def test_the_command_writes_the_estimators_quantiles(cli):
    (frame := panel()[["task", "x", "y"]]).to_csv("table.csv", index=False)
    (model := LifelongRegressor("pl-f").fit(frame, frame["y"], "task")).save("prior.json", keep_tasks=True)
    cli.json("predict", "prior.json", "--query", "table.csv", "--quantiles", "0.9,0.025", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")[["q0.9", "q0.025"]], model.predict_quantiles(frame, [0.9, 0.025]))
    with pytest.raises(InputError, match="quantiles cannot be 90"):
        model.predict_quantiles(frame, [90])
    cli.json("fit", "table.csv", *COLUMNS, "--method", FIXED, "--out", "bare.json")
    assert "gives none" in cli.refusal("predict", "bare.json", "--query", "table.csv", "--quantiles", 0.5, "--out", "o")
