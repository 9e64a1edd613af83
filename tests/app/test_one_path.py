"""The estimators and the commands are two faces of one implementation."""

import json
from pathlib import Path

import pytest

import lifelong_dask
from lifelong_dask import LifelongRegressor
from tests.golden.cases import KINDS, METHODS, plain, table
from tests.test_released import assert_holds

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
OPTIONS = [{}, {"support": 4, "cv": "holdout"}, {"support": 0.5, "cv_over": "rows", "folds": 3}]


def stored(path):
    model = json.loads(Path(path).read_text())["model"]
    return {key: model[key] for key in ("encoding", "settings", "prior", "choice", "calibration", "weight_means")}


@pytest.mark.parametrize(("method", "options"), [*zip(METHODS, OPTIONS * 3, strict=True), ("pl-g", OPTIONS[1])])
@pytest.mark.parametrize("kind", KINDS)
def test_estimator_and_command_give_the_same_model_and_certificate(kind, method, options):
    frame = table(kind)
    estimator = getattr(lifelong_dask, KINDS[kind])(method, random_state=3, **options)
    flags = {"task": "task", "target": "y", "method": method, "seed": 3} | options
    estimator.fit(frame.drop(columns="y"), frame["y"], "task").save("estimator.json")
    lifelong_dask.fit(frame, "command.json", **flags)
    assert_holds(stored("estimator.json"), stored("command.json"), 1e-6)
    certificate = estimator.certify(frame.drop(columns="y"), frame["y"], "task")
    assert_holds(plain(lifelong_dask.certify(frame, **flags)), plain(certificate), 1e-6)


def test_the_estimators_certificate_follows_its_validation_options():
    frame = table("regression")
    fits = [LifelongRegressor("arr", cv_over=over) for over in ("tasks", "rows")]
    for model in fits:
        model.certify(frame.drop(columns="y"), frame["y"], "task")
    assert ["over rows" in model.choice_ for model in fits] == [False, True]
