import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.models.mixed.problem import Frame, Problem, Structure
from lifelong_dask.models.mixed.terms.curves import Curves
from lifelong_dask.models.registry import settings_of
from lifelong_dask.predict.explain.explanation import describe
from tests.helpers import batch_of, quick_for, source_of, synthetic
from tests.helpers import fit as fit_frame
from tests.strategies import ragged_tasks

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def draw(tasks, rows, deviations, seed=0, noise=0.5):
    """The last weight is the intercept."""
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(tasks), rows)
    X = rng.normal(size=(len(ids), len(deviations) - 1))
    weights = 1 + rng.normal(size=(tasks, len(deviations))) * deviations
    y = (
        (X * weights[ids, :-1]).sum(axis=1)
        + weights[ids, -1]
        + np.broadcast_to(noise, tasks)[ids] * rng.normal(size=len(ids))
    )
    return X, y, ids


@pytest.mark.parametrize("classification", [False, True])
@given(data=st.data(), smooth=st.booleans())
def test_the_gradient_matches_finite_differences(classification, data, smooth):
    source = source_of(data.draw(ragged_tasks(classification)), classification)
    curves = Curves.of(source.design)
    problem = Problem(source, Frame.of(source), Structure(terms=(curves,) if smooth and curves.size else ()))
    rng = np.random.default_rng(0)
    start = problem.unknowns.start()
    point, direction = start + 0.3 * rng.normal(size=len(start)), rng.normal(size=len(start))
    slope = (problem.loss(point + 1e-4 * direction)[0] - problem.loss(point - 1e-4 * direction)[0]) / 2e-4
    assert problem.loss(point)[1] @ direction == pytest.approx(slope, rel=1e-3, abs=2e-3)


@pytest.mark.parametrize("classification", [False, True])
@given(data=st.data(), smooth=st.booleans())
def test_it_converges_on_awkward_tasks(classification, data, smooth):
    tasks = data.draw(ragged_tasks(classification))
    prior = settings_of("pl-f", smooth=smooth).fit(source_of(tasks, classification))
    assert prior.convergence.converged
    assert all(
        np.isfinite(part).all()
        for part in prior.predict(prior.adapt(batch_of(tasks)), batch_of(tasks))
        if part is not None
    )


def test_a_flat_hyperprior_gives_the_maximum_likelihood_fit():
    X, y, ids = draw(60, 15, [0.7, 0.4, 1.0])
    design = np.column_stack([X, np.ones(len(X))])
    theirs = sm.MixedLM(y, design, ids, exog_re=design).fit(reml=False, method="bfgs", gtol=1e-9)
    ours = LifelongRegressor("pl-f:hyperprior=flat", standardize=False).fit(X, y, tasks=ids)
    np.testing.assert_allclose(ours.prior_mean_, theirs.fe_params, atol=1e-4)
    np.testing.assert_allclose(ours.prior_covariance_, theirs.cov_re, atol=1e-3)
    assert ours.noise_variance_ == pytest.approx(theirs.scale, rel=1e-3)
    assert ours.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-4)
    np.testing.assert_allclose(
        np.append(ours.task(0).coef_, ours.task(0).intercept_),
        theirs.fe_params + theirs.random_effects[0],
        atol=1e-3,
    )


def test_it_finds_the_directions_that_vary():
    X, y, ids = draw(300, 20, [1.0, 0, 0, 0.5, 0, 0.7])
    model = LifelongRegressor("pl-f").fit(X, y, tasks=ids)
    np.testing.assert_allclose(model.coef_std_, [1.0, 0, 0, 0.5, 0], atol=0.12)
    np.testing.assert_allclose(model.coef_, 1, atol=0.15)


def test_units_do_not_matter():
    X, y, ids = draw(40, 10, [0.5, 0.5, 0.5])
    scaled = X * [1e-3, 1e3] + [5, 1e4]
    plain = LifelongRegressor("pl-f").fit(X, y, tasks=ids).predict(X, ids)
    raw = LifelongRegressor("pl-f", standardize=False).fit(scaled, 100 * y + 7, tasks=ids).predict(scaled, ids)
    np.testing.assert_allclose((raw - 7) / 100, plain, atol=1e-3)


@pytest.mark.parametrize(
    "flaw", ["three tasks", "task-level feature", "wide", "no noise", "constant target", "only an intercept"]
)
def test_hard_regression_cases_give_a_usable_model(flaw):
    X, y, ids = draw(
        3 if flaw == "three tasks" else 12, 4 if flaw == "wide" else 10, [0.2] * (61 if flaw == "wide" else 4)
    )
    if flaw == "task-level feature":
        y += 0.2 * ids - X[:, 0]
        X[:, 0] = ids
    X = X[:, :0] if flaw == "only an intercept" else X
    y = X.sum(axis=1) if flaw == "no noise" else np.full(len(y), 3.0) if flaw == "constant target" else y
    model = LifelongRegressor("pl-f").fit(X, y, tasks=ids)
    assert model.convergence_["converged"]
    error = np.mean((model.predict(X, ids) - y) ** 2)
    if flaw == "only an intercept":
        own_means = np.bincount(ids, y)[ids] / np.bincount(ids)[ids]
        assert np.mean((own_means - y) ** 2) < error < y.var()
        assert model.intercept_ == pytest.approx(y.mean(), abs=0.02)
    else:
        # The noise variance is 0.25. Wide data cannot show its 60 slopes in 48 rows, but most of their effect.
        assert error < {"no noise": 1e-6, "constant target": 1e-6, "wide": 0.2 * y.var()}.get(flaw, 0.4)


def test_separable_and_one_class_tasks_give_finite_probabilities():
    X, _, ids = draw(10, 20, [0, 0, 0])
    y = np.where(ids < 2, ids == 0, X[:, 0] > 0)
    model = LifelongClassifier("pl-f").fit(X, y, tasks=ids)
    chances = model.predict_proba(X, ids)
    assert model.convergence_["converged"]
    assert ((chances > 0) & (chances < 1)).all()
    assert model.score(X, y, tasks=ids) > 0.95


@pytest.mark.parametrize("support", [0, 3, 20])
def test_intervals_cover_and_fit_each_task(support):
    noise = np.random.default_rng(1).lognormal(-0.7, 0.4, 500)
    X, y, ids = draw(500, 40, [0.3, 0.3, 0.5], noise=noise)
    model = LifelongRegressor("pl-f").fit(X[ids < 200], y[ids < 200], tasks=ids[ids < 200])
    covered, widths = [], []
    for rows in np.arange(len(y)).reshape(500, 40)[200:]:
        lower, upper = model.adapt(X[rows[:support]], y[rows[:support]]).predict_interval(X[rows[20:]])
        covered.append(((lower <= y[rows[20:]]) & (y[rows[20:]] <= upper)).mean())
        widths.append((upper - lower).mean())
    assert 0.87 < np.mean(covered) < 0.93
    assert support < 20 or np.corrcoef(widths, noise[200:])[0, 1] > 0.8


@pytest.mark.parametrize("method", quick_for(["pl-f", "pl-g"], "pl-f"))
def test_probabilities_are_calibrated(method):
    frame = synthetic(tasks=500, rows=30, kind="classification", spread=1.0)
    model, said, seen = fit_frame(LifelongClassifier(method), frame.head(6000)), [], []
    for _, rows in frame.tail(9000).groupby("task"):
        said.extend(model.adapt(rows.head(3), rows["y"].head(3)).predict_proba(rows.tail(27))[:, 1])
        seen.extend(rows["y"].tail(27))
    said, seen = np.array(said), np.array(seen)
    for fifth in np.array_split(np.argsort(said), 5):
        assert said[fifth].mean() == pytest.approx(seen[fifth].mean(), abs=0.05)


def test_leaving_one_row_out_equals_brute_force():
    X, y, _ = draw(2, 70, [0.5, 0.5, 0.5])
    tasks = [(X[:70], y[:70]), (X[70:73], y[70:73])]
    prior = settings_of("pl-f").fit(source_of(tasks))
    brute = [
        X[r] @ prior.adapt(batch_of([(np.delete(X, r, 0), np.delete(y, r))])).weights[0]
        for X, y in tasks
        for r in range(len(y))
    ]
    np.testing.assert_allclose(prior.leave_one_out(batch_of(tasks)).score, brute)


def test_one_row_tasks_do_not_make_the_noise_vanish():
    X, y, ids = draw(12, 1, [0, 0, 3.0], noise=0.1)
    assert LifelongRegressor("pl-f:smooth=true").fit(X, y, tasks=ids).noise_variance_ > 0.01


@pytest.mark.slow
def test_a_categorys_standard_error_is_the_scatter_of_its_effect():
    found = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        tasks, level = np.repeat(np.arange(40), 10), rng.permutation(np.repeat([0, 1, 2], [240, 120, 40]))
        y = rng.normal([0, 2, 4], 0.3, (40, 3))[tasks, level] + rng.normal(size=40)[tasks] + rng.normal(size=400)
        X = pd.DataFrame({"colour": np.array(["blue", "green", "red"])[level]})
        summary = describe(LifelongRegressor("pl-f").fit(X, y, tasks)._model)
        found.append([(own["shared"], own["error"]) for own in summary["effects"][:3]])
    shared, errors = np.transpose(found)
    np.testing.assert_allclose(errors.mean(axis=1), shared.std(axis=1, ddof=1), rtol=0.3)
    np.testing.assert_allclose(summary["curves"][0]["error"], errors[:, -1])
