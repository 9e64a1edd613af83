import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space, subspace_angles

from lifelong_dask import LifelongRegressor, load
from lifelong_dask.core.numerics.linear import orthonormal
from lifelong_dask.models.paper.ella import BASIS_RIDGE, TASK_RIDGE, sparse_codes
from lifelong_dask.models.paper.pl_l.objective import SubspaceObjective
from lifelong_dask.models.paper.pl_l.solvers import curvilinear, newton
from lifelong_dask.models.registry import settings_of
from tests.helpers import batch_of, source_of, synthetic
from tests.helpers import fit as fit_frame
from tests.strategies import ragged_tasks

MILD_C = st.sampled_from([0.1, 1.0, 10.0])


def plain_objective(tasks, M, C, sigma):
    kappa, value = 1 / (len(tasks) * np.sqrt(len(tasks) / sum(1 / len(y) for _, y in tasks))), 0.0
    for X, y in tasks:
        Z = X @ M
        w = C * np.linalg.solve(np.eye(M.shape[1]) + C * Z.T @ Z / len(y), Z.T @ y / len(y))
        value += np.mean((y - Z @ w) ** 2) / len(tasks) + kappa / (2 * sigma) * w @ w
    return value


@given(ragged_tasks(least_dim=3), MILD_C)
def test_derivatives_match_finite_differences(tasks, C):
    rng, objective = np.random.default_rng(0), SubspaceObjective(source_of(tasks), C, 2.0)
    M = orthonormal(rng.normal(size=(tasks[0][0].shape[1], 2)))
    # Any complement of M will do as a chart, not only the orthogonal one.
    N = null_space(M.T) + 0.3 * M @ rng.normal(size=(2, len(M) - 2))
    Z, step = rng.normal(size=(N.shape[1], 2)), 1e-5
    before, here, after = (plain_objective(tasks, orthonormal(M + t * N @ Z), C, 2.0) for t in (-step, 0, step))
    value, gradient = objective.value_and_gradient(M)
    assert value == pytest.approx(here, rel=1e-9)
    assert np.vdot(gradient, N @ Z) == pytest.approx((after - before) / (2 * step), rel=1e-4, abs=1e-6 * here)
    curvature = Z.T.ravel() @ objective.hessian(M, N) @ Z.T.ravel()
    assert curvature == pytest.approx((after - 2 * here + before) / step**2, rel=1e-2, abs=2e-2 * max(here, 1))


@given(ragged_tasks(least_dim=2), st.sampled_from([1e-3, 1.0, 1e3]), st.integers(1, 8))
def test_the_default_solver_ends_on_an_orthonormal_subspace(tasks, C, k):
    prior = settings_of("pl-l", C=C, k=k).fit(source_of(tasks))
    M = prior.subspace
    np.testing.assert_allclose(M.T @ M, np.eye(M.shape[1]), rtol=0, atol=1e-10)
    assert prior.convergence.objective == pytest.approx(plain_objective(tasks, M, C, 10.0), rel=1e-6)


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(1)
    basis = orthonormal(rng.normal(size=(12, 2)))
    return basis, [
        (X, X @ basis @ rng.normal(size=2) + 0.1 * rng.normal(size=40)) for X in rng.normal(size=(150, 40, 12))
    ]


@pytest.mark.parametrize(
    "settings",
    [
        settings_of("pl-l", C=100.0, k=2),
        settings_of("pl-l", C=100.0, k=2, solver="curvilinear"),
        settings_of("ella", k=2),
    ],
)
def test_a_planted_subspace_is_recovered(planted, settings):
    basis, tasks = planted
    prior = settings.fit(source_of(tasks))
    assert np.degrees(subspace_angles(basis, prior.basis if settings.method == "ella" else prior.subspace)).max() < 3


def test_a_solver_that_is_cut_short_says_so(planted):
    objective, start = SubspaceObjective(source_of(planted[1]), 10.0, 10.0), np.eye(12, 2)
    for _, ending in (newton(objective, start, np.eye(12), limit=1), curvilinear(objective, start, limit=1)):
        assert (ending.converged, ending.iterations) == (False, 1)
        assert "limit" in ending.reason
        assert ending.gradient_norm > 1e-3


@given(ragged_tasks(), st.integers(1, 6), st.sampled_from([1e-6, 1e-2, 1.0]), st.booleans())
def test_the_l1_step_meets_its_optimality_conditions(tasks, k, mu, twin_columns):
    basis = np.random.default_rng(0).normal(size=(tasks[0][0].shape[1], k))
    if twin_columns:
        basis[:, -1] = basis[:, 0]
    for (X, y), code in zip(tasks, sparse_codes(batch_of(tasks).moments, basis, mu), strict=True):
        D = X.T @ X / len(y) + TASK_RIDGE * np.eye(len(basis))
        force, slack = 2 * basis.T @ (X.T @ y / len(y) - D @ basis @ code), 1e-9 * (1 + np.abs(D).max())
        np.testing.assert_allclose(force[code != 0], mu * np.sign(code[code != 0]), rtol=0, atol=slack)
        assert (np.abs(force[code == 0]) <= mu + slack).all()


def test_ella_follows_the_published_updates(planted):
    tasks, k, dim = planted[1][:12], 2, 12
    P, u, L = np.zeros((k * dim, k * dim)), np.zeros(k * dim), None
    for count, (X, y) in enumerate(tasks, 1):
        D = X.T @ X / len(y) + TASK_RIDGE * np.eye(dim)
        s = np.eye(k)[count - 1] if count <= k else sparse_codes(batch_of([(X, y)]).moments, L, 0.01)[0]
        P, u = P + np.kron(np.outer(s, s), D), u + np.kron(s, X.T @ y / len(y))
        L = np.linalg.solve(P / count + BASIS_RIDGE * np.eye(k * dim), u / count).reshape(k, dim).T
    np.testing.assert_allclose(settings_of("ella", k=k, mu=0.01).fit(source_of(tasks)).basis, L, atol=1e-8)


def test_a_saved_ella_prior_takes_in_more_tasks_without_the_earlier_ones():
    frame, options = synthetic(), {"method": "ella", "k": 2, "mu": 0.01, "standardize": False}
    early, late = frame[frame["task"] < "t0000030"], frame[frame["task"] >= "t0000030"]
    fit_frame(LifelongRegressor(**options), early).save("prior.json")
    continued = load("prior.json").partial_fit(late, late["y"], tasks="task")
    np.testing.assert_allclose(continued.basis_, fit_frame(LifelongRegressor(**options), frame).basis_, atol=1e-9)
    assert continued.n_tasks_ == 40
