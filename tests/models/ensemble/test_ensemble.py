import numpy as np
import pandas as pd
import pytest

from benchmarks.arena.tables import problems
from lifelong_dask import DataWarning, InputError, LifelongRegressor, load
from lifelong_dask.core.records.prior import Mixing
from lifelong_dask.models.ensemble.mixing import NORMAL_SCORES, Forecasts, as_whole, mixed
from lifelong_dask.models.series.regimes.fit import Regimes
from lifelong_dask.train.auto.member_weights import HeldOut, learn_mixings
from lifelong_dask.train.auto.members import members
from tests import awkward
from tests.helpers import COLUMNS, estimator_for, fit_panel, outputs, panel, quick_for

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def unlike_tasks(tasks=24, rows=24, seed=0):
    """Of many sizes. Half of them wander, and the others stay put."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, 0.1, (tasks, rows))
    eta = rng.normal(4, 2, (tasks, 1)) + np.where(np.arange(tasks)[:, None] % 2, steps.cumsum(axis=1), steps / 5)
    frame = pd.DataFrame({"task": np.repeat(np.arange(tasks) + 100 * seed, rows), "t": np.tile(np.arange(rows), tasks)})
    return frame.assign(x=(x := rng.normal(size=len(frame)).round(2)), y=np.exp(eta.ravel() + 0.1 * x))


def test_a_stack_goes_through_every_door_and_the_cluster_equals_memory(cli, scheduler, out_of_core):
    (frame := unlike_tasks()).to_csv("table.csv", index=False)
    cli.json("ingest", "table.csv", *COLUMNS, "--time", "t", "--out", "store", "--block-rows", 300)
    fit = ("fit", "store", "--folds", 2, "--horizon", 8, "--keep-tasks")
    assert "regimes" in cli.json(*fit, "--out", "memory.json")["method"]
    model, query = load("memory.json"), frame[frame["t"] < 2].assign(t=lambda rows: rows["t"] + 24)
    np.testing.assert_allclose(np.exp(model.explain(query).sum(axis=1)), model.predict(query))
    assert model.coef_[0] == pytest.approx(0.1, abs=0.02)
    assert "Its predictions are" in model.summary()
    assert LifelongRegressor(model.method_, time="t")._prepare(frame, frame["y"], "task", None)[0].method.name == "auto"

    new = unlike_tasks(tasks=1, seed=1)
    task, observed = model.adapt(new[:9], new["y"][:9]), model.observe(new[:9], new["y"][:9])
    np.testing.assert_allclose(task.predict(new[9:]), observed.predict(new[9:]))
    assert np.mean(model.sample(query) < model.predict_quantiles(query, [0.2])) == pytest.approx(0.2, abs=0.02)
    out_of_core()
    cli.json(*fit, "--out", "cluster.json", "--scheduler", scheduler)
    # Members are fitted to within a nat, and the order of the sums decides where within that a search ends.
    np.testing.assert_allclose(outputs(load("cluster.json"), query), outputs(model, query), rtol=1e-3)


@pytest.mark.parametrize("family", quick_for(["count", "binary", "multiclass", "ordinal"], "binary"))
def test_a_stack_of_any_family_saves_loads_and_adds_up(family):
    frame = panel(family, tasks=60, curve=2.5, drift=0.0)[["task", "x", "y"]]
    model = estimator_for(family, "auto", folds=3).fit(frame[["task", "x"]], frame["y"], "task")
    model.save("prior.json", keep_tasks=True)
    np.testing.assert_array_equal(outputs(load("prior.json"), frame), outputs(model, frame))
    parts = model.explain(frame)
    sums = parts.T.groupby(level=0, sort=False).sum().T if family == "multiclass" else parts.sum(axis=1)
    np.testing.assert_allclose(sums, model._predict(frame, None).eta, atol=1e-8)


def test_a_member_that_fails_is_dropped_with_a_note_and_alone_gives_one_error(monkeypatch):
    def break_down(*arguments, **options):
        return np.linalg.cholesky(-np.eye(2))

    monkeypatch.setattr(Regimes, "fit", break_down)
    frame = panel(tasks=6)
    with pytest.warns(DataWarning, match="auto left out regimes. Its arithmetic broke down"):
        model = fit_panel(LifelongRegressor(time="t", folds=2), frame)
    assert np.isfinite(outputs(model, frame)).all()
    with pytest.raises(InputError, match="regimes cannot be fitted"):
        fit_panel(LifelongRegressor("regimes", time="t"), frame)


@pytest.mark.parametrize(("spike", "far"), [(0.0, 2.6), (6.0, 6.8)])
def test_the_far_quantiles_reach_rare_spikes_and_the_near_ones_stay(spike, far):
    rng, rows = np.random.default_rng(0), 4000
    y = rng.normal(size=rows) + spike * (rng.random(rows) < 0.02)
    told = Forecasts(np.zeros((rows, 1)), np.tile(NORMAL_SCORES[:, None], (rows, 1, 1)))
    held = HeldOut.of(told, y, np.ones(rows), np.arange(rows) // 4, 0, np.full(rows, 2))
    quantiles = mixed(told, learn_mixings(held)[2])[1][0]
    assert quantiles[[0, 3, -4, -1]] == pytest.approx([-2.6, -1.3, 1.3, far], rel=0.12)


def normal_members(means, deviations):
    means = np.asarray(means, dtype=float)
    return Forecasts(means, means[:, None] + NORMAL_SCORES[:, None] * deviations)


def test_a_member_that_says_zero_decides_neither_the_mean_nor_the_tail_of_rare_counts():
    y = np.random.default_rng(0).poisson(0.2, 4000).astype(float)
    told = normal_members(np.tile([0.0, 0.2], (len(y), 1)), [0.0, 0.45])
    held = HeldOut.of(told, y, np.ones(len(y)), np.arange(len(y)) // 4, 0, np.zeros(len(y), dtype=int))
    mean, quantiles = mixed(told, learn_mixings(held, counts=True)[0])
    assert mean[0] == pytest.approx(0.2, abs=0.02)
    assert quantiles[0, -1] > 0.9


@pytest.mark.parametrize(("tasks", "true", "factor"), [(2000, 0.5, 0.5), (10, 0.5, 0.93), (10, 2.0, 2.0)])
def test_few_tasks_can_widen_an_interval_but_hardly_narrow_it(tasks, true, factor):
    y = np.random.default_rng(0).normal(0, true, 4000)
    told = normal_members(np.zeros((len(y), 1)), 1.0)
    held = HeldOut.of(told, y, np.ones(len(y)), np.arange(len(y)) % tasks, 0, np.zeros(len(y), dtype=int))
    assert learn_mixings(held)[0].spread[-1] == pytest.approx(factor, rel=0.15)


def test_threads_give_the_same_stack(monkeypatch):
    monkeypatch.setattr("lifelong_dask.data.workers._FEWEST_ROWS_FOR_THREADS", 0)
    frame, found = panel("positive", tasks=8), []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(outputs(fit_panel(LifelongRegressor(time="t", folds=2), frame), frame))
    np.testing.assert_array_equal(*found)


def test_one_wild_member_moves_the_stack_little():
    means = np.array([[10.0, 11.0, 1e9]])
    mean, quantiles = mixed(
        Forecasts(means, means[:, None] + NORMAL_SCORES[:, None]),
        Mixing(weights=(0.4, 0.4, 0.2)),
    )
    assert 10 < mean[0] < 11.5
    assert quantiles.max() < 16


def test_whole_quantiles_hold_the_mean_unless_the_event_is_rarer_than_their_tail():
    mean = np.array([0.001, 0.023, 6.9, 7.0])
    quantiles = as_whole(np.repeat(mean[:, None], len(NORMAL_SCORES), axis=1), mean)
    assert quantiles[:, [0, 1, -2, -1]].tolist() == [[0, 0, 0, 0], [0, 0, 0, 1], [6, 7, 7, 7], [7, 7, 7, 7]]


@pytest.mark.parametrize("seed", quick_for([*range(28), 94, 101, 122, 164, 351, 484], *range(7)))
def test_an_awkward_panel_gives_sane_predictions_or_a_refusal(seed):
    found = awkward.outcome(seed)
    assert found == "refused" or found < 10


@pytest.mark.parametrize("seed", quick_for([56, 112], 112))
def test_tiny_tasks_beside_huge_ones_keep_their_size_where_the_target_has_signs(seed):
    assert awkward.outcome(seed) < 2


# The best peer's mean loss over three splits, from `make benchmark-arena`, and the share of it allowed on the first.
@pytest.mark.parametrize(
    ("name", "best", "allowed"),
    [("drug", 240.0, 0.85), ("rice", 506_910, 1.4), pytest.param("patents", 8.6, 0.9, marks=pytest.mark.slow)],
)
def test_auto_holds_its_place_on_public_tables(name, best, allowed):
    problem = problems()[name]
    episode = problem.episode(0)
    model = LifelongRegressor(support=problem.support, time=problem.time, horizon=problem.time and problem.horizon)
    model.fit(episode.observed[problem.columns], episode.observed[problem.target], problem.task)
    model = model.observe(episode.support[problem.columns], episode.support[problem.target])
    assert problem.loss(episode, model.predict(episode.query[problem.columns])) < allowed * best


def test_many_zeros_and_one_tiny_amount_leave_the_mean_of_a_logarithmic_member_its_order_of_magnitude(monkeypatch):
    monkeypatch.setattr("lifelong_dask.train.auto.selection.members", lambda *given: members(*given)[:1])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.repeat(np.arange(60), 10), "t": np.tile(np.arange(10), 60)})
    sizes = 10 ** rng.uniform(3, 6, 60)
    y = sizes[frame["task"]] * rng.gamma(2, 0.5, len(frame)) * (rng.random(len(frame)) < 0.7)
    y[0] = 0.5
    linear = LifelongRegressor(time="t").fit(frame, y, "task")
    assert linear.family_ == "positive"
    predicted = linear.predict(pd.DataFrame({"task": np.arange(60), "t": 10}))
    assert 1 / 3 < predicted.sum() / (0.7 * sizes.sum()) < 3
