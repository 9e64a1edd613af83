import numpy as np
import pandas as pd
import pytest

from lifelong_dask import InputError, LifelongRegressor, load
from lifelong_dask.models.registry import Method
from tests.helpers import COLUMNS, FAMILIES, estimator_for, fit_panel, outputs, panel, quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")

MEMBERS = ("pl-f:smooth=true:covariance=intercept", "pl-f:covariance=diagonal")
BLEND = "+".join(MEMBERS)


@pytest.mark.parametrize("family", quick_for(FAMILIES, "gaussian", "ordinal"))
def test_a_blend_is_the_mean_of_its_members_and_saves_loads_and_adds_up(family):
    frame, new = panel(family, tasks=20, curve=1.5), panel(family, tasks=3, seed=1, curve=1.5)
    blend, *members = (
        fit_panel(estimator_for(family, method, time="t", groups=["item"], folds=2), frame).observe(
            new[:20], new["y"][:20]
        )
        for method in (BLEND, *MEMBERS)
    )
    query = pd.concat([frame[:5], new[20:]]).assign(t=40)
    eta, first, second = (own._model.encoding.decode(own._predict(query, None).eta) for own in (blend, *members))
    assert np.abs(first - second).max() > 0.05
    np.testing.assert_allclose(eta, (first + second) / 2, atol=1e-8)

    parts = blend.explain(query)
    sums = parts.T.groupby(level=0, sort=False).sum().T if family == "multiclass" else parts.sum(axis=1)
    np.testing.assert_allclose(sums, eta, atol=1e-8)
    assert "grouping item" in blend.summary()

    blend.save("prior.json", keep_tasks=True)
    np.testing.assert_array_equal(outputs(load("prior.json"), query), outputs(blend, query))
    assert load("prior.json").method_ == BLEND


def test_a_blend_runs_through_the_commands_and_the_cluster(cli, scheduler, out_of_core):
    (frame := panel(drift=0.0, curve=1.5)[["task", "x", "y"]]).to_csv("table.csv", index=False)
    cli.json("ingest", "table.csv", *COLUMNS, "--out", "store", "--block-rows", 150)
    assert cli.json("fit", "store", "--method", BLEND, "--keep-tasks", "--out", "memory.json")["method"] == BLEND
    assert cli.json("explain", "memory.json", "--out", "page.html")["family"] == "gaussian"
    certified = cli.json("certify", "store", "--method", BLEND, "--support", 4)["held_out"]
    assert certified["measured"] < certified["bound"] < min(certified["cap"], certified["constant_predictor"])
    out_of_core()
    cli.json("fit", "store", "--method", BLEND, "--keep-tasks", "--out", "cluster.json", "--scheduler", scheduler)
    np.testing.assert_allclose(outputs(load("cluster.json"), frame), outputs(load("memory.json"), frame), atol=1e-4)


def test_only_pl_f_is_blended_and_a_plus_in_a_number_is_no_blend():
    assert Method.parse("pl-g:C=1e+3:sigma=+10") == Method.parse("pl-g:C=1000:sigma=10")
    frame = panel()
    with pytest.raises(InputError, match="Only pl-f models can be blended"):
        fit_panel(LifelongRegressor("pl-f+ridge"), frame)
    with pytest.raises(InputError, match="A blend takes no C"):
        fit_panel(LifelongRegressor(BLEND, C=1.0), frame)
