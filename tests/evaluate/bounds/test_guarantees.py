import math

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import plain
from benchmarks.guarantees import failure_rates, population
from lifelong_dask import LifelongRegressor, load
from lifelong_dask.core.numerics import concentration
from lifelong_dask.core.numerics.hashing import draw, text_keys
from lifelong_dask.data.families.gaussian import truncated_square
from lifelong_dask.evaluate.bounds.theorem_1 import pl_g_bound, pl_l_estimate
from tests.helpers import COLUMNS, FIXED, scores_of, source_of, synthetic


def small_tasks(classification):
    rng = np.random.default_rng(0)
    tasks = [
        (X, X @ [0.5, -0.3, 0.2] + 0.3 * rng.normal(size=len(X)))
        for X in (0.5 * rng.normal(size=(m, 3)) for m in (2, 5, 9))
    ]
    return [(X, np.sign(y) if classification else y) for X, y in tasks]


def mean_loss(scores, y, classification):
    return np.mean(scores * y < 0 if classification else np.minimum((scores - y) ** 2, 1))


@pytest.mark.parametrize(("mean", "deviation"), [(0, 0.1), (0.9, 0.5), (-2, 1), (0.3, 30), (0.5, 1e-100)])
def test_the_truncated_square_matches_monte_carlo(mean, deviation):
    errors = np.random.default_rng(0).normal(mean, deviation, 400_000)
    assert truncated_square(np.array([mean]), np.array([deviation]))[0] == pytest.approx(
        np.minimum(errors**2, 1).mean(), abs=2e-3
    )


@pytest.mark.parametrize("classification", [False, True])
def test_pl_g_terms_match_monte_carlo(classification):
    tasks, rng, mean, C, sigma = (
        small_tasks(classification),
        np.random.default_rng(1),
        np.array([0.4, -0.2, 0.0]),
        3.0,
        2.0,
    )
    source, priors = source_of(tasks, classification), mean + rng.normal(size=(200_000, 3))
    centres = [priors @ A.T + b for A, b in (plain.operator(task, C) for task in tasks)]
    risk = np.mean(
        [
            mean_loss((w + rng.normal(size=w.shape)) @ X.T, y, classification)
            for w, (X, y) in zip(centres, tasks, strict=True)
        ]
    )
    task_kls = sum(np.square(w - priors).sum(axis=1).mean() / 2 for w in centres)
    environment_kl = np.mean((np.square(priors) / sigma - np.square(priors - mean) + math.log(sigma)).sum(axis=1) / 2)
    terms = pl_g_bound(source, mean, C, sigma, 0.05)
    expected = (risk, source.census.kappa * task_kls, source.census.alpha * environment_kl)
    assert (terms.gibbs_risk, terms.tasks, terms.environment) == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("classification", [False, True])
def test_the_pl_l_estimate_matches_rejection_sampling(classification):
    tasks, rng, M = small_tasks(classification), np.random.default_rng(1), np.eye(3, 1)
    uniform = rng.normal(size=(40_000, 3))
    uniform /= np.linalg.norm(uniform, axis=1, keepdims=True)
    kept, risks, kls = uniform[rng.random(len(uniform)) < np.exp(uniform[:, 0] - 1)], [], 0.0
    for X, y in tasks:
        Z = kept @ X.T
        w = 3 * (Z @ y / len(y)) / (1 + 3 * np.square(Z).mean(axis=1))
        risks.append(mean_loss(Z * (w + math.sqrt(0.5) * rng.normal(size=len(w)))[:, None], y, classification))
        kls += np.mean(w**2)
    source = source_of(tasks, classification)
    terms = pl_l_estimate(source, M, 3.0, 0.5, 0.05, rng, draws=1500)
    environment = source.census.alpha * (kept[:, 0].mean() - math.log(math.sinh(1)))
    assert (terms.gibbs_risk, terms.tasks, terms.environment) == pytest.approx(
        (np.mean(risks), source.census.kappa * kls, environment), abs=0.012
    )


@pytest.mark.parametrize("bound", [concentration.hoeffding, concentration.bernoulli_kl, concentration.betting])
def test_a_bound_holds_exactly_for_coin_flips(bound):
    limits = np.array([bound((np.arange(25) < ones).astype(float), 0.1) for ones in range(26)])
    assert max(binom.pmf(np.arange(26), 25, p)[limits < p].sum() for p in np.linspace(0.01, 0.99, 197)) <= 0.1
    assert limits[5] < 0.5


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_certificates_fail_no_more_than_delta_allows_and_a_tight_one_is_caught(kind):
    own, alone = population(kind, 4_000)
    # The limit for one task is exact, so its measured rate scatters around δ.
    allowed = {
        "bound": 0.1,
        "hoeffding": 0.1,
        "bernoulli_kl": 0.1,
        "gain": 0.1,
        "one_task_limit": 0.1 + 0.004,
    }
    rates = failure_rates(own, alone, 50, 0.1, 1_000)
    assert all(rates[name] <= allowed[name] for name in allowed), rates
    rates = failure_rates(own, alone, 50, 0.1, 200, lambda measured, bound: measured + (bound - measured) / 10)
    assert all(rates[name] > allowed[name] for name in allowed), rates


def test_too_few_tasks_give_no_limit_for_one_task():
    assert concentration.next_value(np.arange(18.0), 0.05) is None
    assert concentration.next_value(np.arange(19.0), 0.05) == 18


@pytest.mark.parametrize("method", ["pl-g", "auto"])
def test_nothing_learned_or_chosen_sees_the_certifying_tasks(cli, method):
    frame = synthetic()
    ids = frame["task"].unique().to_numpy()
    held = frame["task"].isin(ids[np.argsort(draw(text_keys(ids), 0, "certify"))[:20]])
    results = []
    for name, shift in (("plain", 0), ("shifted", 5)):
        frame.assign(y=frame["y"] + shift * held, x1=frame["x1"] + shift * held).to_csv("table.csv", index=False)
        results.append(cli.json("certify", "table.csv", *COLUMNS, "--method", method, "--out", name))
    first, second = results
    assert first["held_out"]["measured"] != second["held_out"]["measured"]
    assert (first["held_out"]["cap"], first["gain"]["clip"]) == (
        second["held_out"]["cap"],
        second["gain"]["clip"],
    )
    np.testing.assert_allclose(scores_of("plain", frame), scores_of("shifted", frame), rtol=0, atol=1e-12)
    assert load("plain").n_tasks_ == 20
    assert cli.json("info", "plain")["certificate"]["held_out"] == first["held_out"]
    assert "With 95% confidence" in cli.text("info", "plain")


def test_theorem_1_pays_for_its_grid_and_follows_the_support(cli):
    synthetic().to_csv("table.csv", index=False)
    certify = ("certify", "table.csv", *COLUMNS, "--support", 4, "--method")
    fixed, tuned = (cli.json(*certify, method)["theorem_1"] for method in (FIXED, "pl-g"))
    assert (fixed["harmonic_mean_rows"], fixed["observed_tasks"], tuned["grid_size"]) == (4, 20, 30)
    assert tuned["constant"] - fixed["constant"] == pytest.approx((20**-0.5 + 1 / 40) * math.log(30))
    assert "none to score" in cli.refusal(*certify, FIXED, "--support", 100)
    assert "vacuous" in cli.text(*certify, FIXED)
    assert "Monte Carlo estimate" in cli.text(*certify, "pl-l:k=2:C=1:sigma=1")


def test_classification_gets_the_error_and_the_brier_score(cli):
    synthetic(tasks=100, kind="classification").to_csv("table.csv", index=False)
    result = cli.json("certify", "table.csv", *COLUMNS, "--method", "pl-f")
    for key, metric in (("held_out", "error"), ("brier", "brier")):
        assert result[key]["metric"] == metric
        assert result[key]["measured"] < result[key]["bound"] < result[key]["constant_predictor"] + 0.05
        assert result[key]["bound"] < min(result[key]["hoeffding"], 2 * result[key]["measured"])


def test_an_estimator_certifies_as_the_command_does(cli):
    frame, model = synthetic(), LifelongRegressor(FIXED)
    frame.to_parquet("table.parquet")
    certificate = model.certify(frame.drop(columns="y"), frame["y"], tasks="task", cap=2.0)
    assert certificate["held_out"] == pytest.approx(
        cli.json("certify", "table.parquet", *COLUMNS, "--method", FIXED, "--cap", 2)["held_out"]
    )
    assert model.certificate_ == certificate


def test_the_certificate_on_schools_says_something(cli, mirror):
    result = cli.json("certify", "schools", "--support", 0.5, "--cap", 324)
    loss = result["held_out"]
    assert loss["tasks"] == 69
    assert loss["measured"] < loss["bound"] < 1.2 * loss["measured"] < loss["constant_predictor"]
    assert result["gain"]["certified"]


def test_plan_gives_the_least_sizes_and_the_reverse(cli):
    classes = ("--hypotheses", 1000, "--features", 50, "--margin", 0.5)
    sizes = {
        (b["bound"], b["unit"]): b["size"]
        for b in cli.json("plan", "--accuracy", 0.1, *classes, "--rows", 5000)["bounds"]
    }
    assert sizes["finite class", "rows"] == math.ceil(math.log(2000 / 0.05) / 0.02)
    assert sizes["held-out", "tasks"] == math.ceil(math.log(20) / 0.02)
    assert sizes["margin", "rows"] < sizes["VC", "rows"]
    for (name, unit), size in sizes.items():
        gaps = [cli.json("plan", *classes, "--rows", 5000, f"--{unit}", n)["bounds"] for n in (size - 1, size)]
        before, at = (next(b["gap"] for b in bounds if b["bound"] == name) for bounds in gaps)
        assert at <= 0.1 < before
    assert "no number of tasks" in cli.text("plan", "--accuracy", 0.1, "--rows", 10)
    assert "--accuracy" in cli.refusal("plan")
