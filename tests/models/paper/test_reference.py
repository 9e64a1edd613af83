"""Single fits on the paper's data against values that were computed independently."""

import numpy as np
import pytest
from scipy.io import loadmat

from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.models.paper.pl_l.objective import SubspaceObjective
from tests.helpers import quick_for, source_of

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.fixture(params=["schools", "landmine"])
def case(request, mirror, reference):
    if request.param == "schools":
        cells = loadmat(mirror / "schools" / "school.mat")
        tasks = [(X, y.ravel() / 70) for X, y in zip(cells["X"].flat, cells["Y"].flat, strict=True)]
    else:
        cells = loadmat(mirror / "landmine" / "landminedata.mat")
        pairs = zip(cells["feature"].flat, cells["label"].flat, strict=True)
        tasks = [(np.column_stack([X, np.ones(len(X))]), 2.0 * y.ravel() - 1) for X, y in pairs]
    return request.param, tasks, reference[request.param]


def fitted(name, tasks, **settings):
    estimator = LifelongRegressor if name == "schools" else LifelongClassifier
    ids = np.repeat(np.arange(len(tasks)), [len(y) for _, y in tasks])
    model = estimator(C=10, standardize=False, fit_intercept=False, **settings)
    return model.fit(np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks]), tasks=ids)


def test_arr(case):
    name, tasks, values = case
    np.testing.assert_allclose(
        fitted(name, tasks, method="arr").prior_mean_, values["arr_prior_mean"], rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("solver", ["newton", "cg"])
def test_pl_g(case, solver):
    name, tasks, values = case
    mean = fitted(name, tasks, method="pl-g", sigma=10, solver=solver).prior_mean_
    np.testing.assert_allclose(mean, values["pl_g_prior_mean"], rtol=0, atol=1e-8 if name == "schools" else 1e-5)


@pytest.mark.parametrize("solver", quick_for(["newton", "curvilinear"], "newton"))
def test_pl_l(case, solver):
    name, tasks, values = case
    model, objective = (
        fitted(name, tasks, method="pl-l", k=3, sigma=10, solver=solver),
        SubspaceObjective(source_of(tasks), 10, 10),
    )
    M = model.subspace_
    assert objective.value_and_gradient(np.eye(*M.shape))[0] == pytest.approx(
        values["pl_l"]["objective_at_identity"], rel=1e-10
    )
    assert objective.value_and_gradient(M)[0] == pytest.approx(values["pl_l"]["lowest_objective_seen"], rel=1e-6)
    assert model.convergence_["converged"]
    np.testing.assert_allclose(M.T @ M, np.eye(3), rtol=0, atol=1e-10)


def test_theorem_1(case, cli):
    name, _, values = case
    theorem = cli.json("certify", name, "--method", "pl-g:C=10:sigma=10")["theorem_1"]
    assert {term: theorem[term] for term in values["theorem_1"]} == pytest.approx(values["theorem_1"], abs=1e-6)
    assert theorem["harmonic_mean_rows"] == pytest.approx(values["harmonic_mean_rows"])
    assert theorem["vacuous"]
