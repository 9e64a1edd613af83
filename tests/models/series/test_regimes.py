import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from lifelong_dask import InputError, LifelongRegressor, load
from lifelong_dask.models.series.regimes.conditioning import JUMP, Asked, condition
from lifelong_dask.models.series.regimes.dynamics import COMPONENTS
from tests.helpers import COLUMNS, fit_panel, outputs, panel

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def dense_covariance(variances, t, seasonal_period):
    """Each component from its definition as a process that starts at time 0, with none of the variograms."""
    t = t - t.min()
    s, u = t[:, None], t[None, :]
    lag, first = np.abs(s - u), np.minimum(s, u)

    def integrated(damping):
        rate = -np.log(damping)
        return (2 * rate * first - 1 + np.exp(-rate * s) + np.exp(-rate * u) - np.exp(-rate * lag)) / rate**2

    def season(width, memory):
        return np.exp(-((np.sin(np.pi * lag / seasonal_period) * seasonal_period / np.pi / width) ** 2)) * memory ** (
            lag / seasonal_period
        )

    seasons = [season(0.45, 0.995), season(0.45, 0.98), season(0.45, 0.9), season(seasonal_period / 10, 0.98)]
    return np.tensordot(variances, [np.eye(len(t)), first, s * u, integrated(0.97), integrated(0.85), *seasons], 1)


@pytest.mark.parametrize("times", ["uneven", "regular"])
def test_the_likelihood_and_the_forecasts_equal_a_dense_computation(times):
    rng = np.random.default_rng(0)
    regimes, sizes, ahead = rng.uniform(0.01, 1, (2, len(COMPONENTS))), [9, 5, 9], np.array([0.5, 1.0, 7.0])
    gaps = rng.choice([0, 0.3, 1, 4], (3, 9)) if times == "uneven" else np.ones((3, 9))
    ages = np.where(np.arange(9) < np.array(sizes)[:, None], gaps.cumsum(axis=1), np.nan)
    changes = rng.normal(size=(3, 9)) + 9 * (np.arange(9) > 2) + 0 * ages
    found = condition(regimes, (4.5,), ages, changes, Asked(np.tile(ahead, 3), np.arange(0, 10, 3)), jumps=True)
    for (regime, variances), (task, size) in zip(
        enumerate(np.tile(regimes, (3, 1))), [*enumerate(sizes)] * 2, strict=True
    ):
        less_newest = np.hstack([-np.ones((size + 3, 1)), np.eye(size + 3)])
        K = less_newest @ dense_covariance(variances, np.r_[0, -ages[task, :size], ahead], 4.5) @ less_newest.T
        V, y = K[:size, :size], changes[task, :size]
        shapes = [np.zeros((1, size)), np.tri(size).T, np.vstack([np.ones(size), np.eye(size)])][regime // 2]
        gains = [
            (shape @ np.linalg.solve(V, y)) ** 2 / (shape @ np.linalg.solve(V, shape) + 1 / JUMP) for shape in shapes
        ]
        shocked = V + JUMP * np.outer(shape := shapes[np.argmax(gains)], shape)
        expected = (
            multivariate_normal(cov=shocked).logpdf(y) + size / 2 * np.log(2 * np.pi) - (regime > 1) * np.log(size + 1)
        )
        assert found.log_density[regime, task] - found.squares[regime, task] / 2 == pytest.approx(expected, abs=1e-8)
        cross = K[size:, :size] + JUMP * shape * (regime > 3 and np.argmax(gains) == 0)
        asked = slice(3 * task, 3 * task + 3)
        np.testing.assert_allclose(found.means[regime, asked], cross @ np.linalg.solve(shocked, y), atol=1e-8)
        left = K[size:, size:] - K[size:, :size] @ np.linalg.solve(V, K[:size, size:])
        np.testing.assert_allclose(found.variances[regime, asked], np.diag(left), atol=1e-8)


def test_each_task_finds_its_own_way_to_move():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(90, 44))
    kinds = np.arange(90) % 3
    y = np.choose(
        kinds[:, None], [steps, steps.cumsum(axis=1), steps + 5 * np.sin(np.arange(44) * np.pi / 2 + steps[:, :1] * 9)]
    )
    frame = pd.DataFrame({"task": np.repeat(np.arange(90), 44), "t": np.tile(np.arange(44), 90)})
    scales, past = np.repeat(10.0 ** rng.integers(4, size=90), 44), (frame["t"] < 40).to_numpy()
    model = LifelongRegressor("regimes", time="t", folds=2).fit(frame[past], (scales * y.ravel())[past], "task")
    errors = (model.predict(frame[~past]) / scales[~past] - y.ravel()[~past]).reshape(90, 4)
    # The best possible are 1, 2.5 and 1.
    assert (np.bincount(kinds, np.square(errors).mean(axis=1)) / 30 < [1.3, 3.4, 1.5]).all()


@pytest.mark.parametrize("method", ["regimes", "regimes:scale=log", "episodes:scale=log", "naive:rule=last"])
def test_row_by_row_equals_all_at_once_and_survives_saving(method):
    model = fit_panel(LifelongRegressor(method, time="t", groups=["region"], folds=2), panel("positive"))
    new = panel("positive", tasks=2, rows=46, seed=1).drop_duplicates(["task", "t"])
    shown, stepwise = new.groupby("task").cumcount(ascending=False), model
    for step in range(shown.max(), 1, -1):
        stepwise = stepwise.observe(new[shown == step], new["y"][shown == step])
    whole, query = model.observe(new[shown > 1], new["y"][shown > 1]), new[shown <= 1]
    np.testing.assert_allclose(outputs(stepwise, query), outputs(whole, query), rtol=1e-8)
    whole.save("prior.json", keep_tasks=True)
    np.testing.assert_array_equal(outputs(load("prior.json"), query), outputs(whole, query))


def test_a_new_task_starts_from_the_season_of_its_group():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(40), 36), "t": np.tile(np.arange(36), 40)})
    frame["half"] = np.where(frame["task"] % 2, "north", "south")
    peak = frame["t"] % 12 == np.where(frame["task"] % 2, 5, 11)
    y = np.exp(rng.normal(4, 1, 40)[frame["task"]] + peak + rng.normal(0, 0.05, len(frame)))
    old, shown = frame["task"] >= 2, frame["t"].between(24, 26)
    model = LifelongRegressor("regimes:scale=log", time="t", groups="half", season=12, folds=2)
    model = model.fit(frame[old], y[old], "task").observe(frame[~old & shown], y[~old & shown])
    np.testing.assert_allclose(model.predict(frame[later := ~old & (frame["t"] > 26)]), y[later], rtol=0.25)


def test_it_says_what_it_cannot_serve(cli):
    panel().to_csv("table.csv", index=False)
    assert "needs --time" in cli.refusal("fit", "table.csv", *COLUMNS, "--method", "regimes", "--out", "p")
    with pytest.raises(InputError, match="never negative"):
        fit_panel(LifelongRegressor("regimes:scale=log", time="t"), panel())


def test_tasks_with_irregular_times_are_conditioned_together_as_each_is_alone():
    rng = np.random.default_rng(0)
    regimes, sizes, counts = rng.uniform(0.01, 1, (3, len(COMPONENTS))), [6, 6, 6, 2, 2, 0], [1, 3, 0, 2, 1, 2]
    ages = np.where(np.arange(6) < np.array(sizes)[:, None], rng.uniform(0.2, 3, (6, 6)).cumsum(axis=1), np.nan)
    changes, starts = rng.normal(size=(6, 6)) + 0 * ages, np.cumsum([0, *counts])
    ahead = rng.uniform(0.1, 5, starts[-1])
    together = condition(regimes, (4.5,), ages, changes, Asked(ahead, starts), jumps=True)
    alone = [
        condition(regimes, (4.5,), ages[[task]], changes[[task]], Asked(times, np.array([0, len(times)])), jumps=True)
        for task, times in enumerate(np.split(ahead, starts[1:-1]))
    ]
    for found, parts in zip(together, zip(*alone, strict=True), strict=True):
        np.testing.assert_allclose(found, np.hstack(parts), atol=1e-10)
