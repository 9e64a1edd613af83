import json

import numpy as np
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.core.numerics.concentration import capped_mean
from lifelong_dask.evaluate.monitor.alarm import first_alarm, log_evidence
from lifelong_dask.evaluate.monitor.gate import suspicion
from lifelong_dask.train.validation.validation_loss import BOUND_DELTA
from tests.helpers import estimator_for, fit, fit_panel, panel, quick_for, synthetic

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


def test_the_alarm_keeps_its_false_alarm_rate_and_finds_a_doubled_loss():
    rng = np.random.default_rng(0)
    rang, found, late = [], [], []
    for _ in range(1000):
        validated = rng.gamma(4, 0.25, 100)
        cap = 3 * validated.mean()
        bound = capped_mean(validated, cap, BOUND_DELTA)
        for record, factors in (
            (rang, np.ones(500)),
            (found, np.full(50, 2.0)),
            (late, np.repeat([1.0, 2.0], [300, 100])),
        ):
            losses = np.minimum(factors * rng.gamma(4, 0.25, len(factors)), cap)
            record.append(first_alarm(log_evidence(losses, np.full(len(losses), bound)), 0.025) is not None)
    assert np.mean(rang) <= 0.05
    assert min(np.mean(found), np.mean(late)) >= 0.9


def test_at_the_very_bound_the_alarm_rings_no_more_often_than_it_may():
    losses = np.random.default_rng(0).random((1000, 300)) < 0.3
    rang = [first_alarm(log_evidence(own * 1.0, np.full(300, 0.3)), 0.1) is not None for own in losses]
    assert 0 < np.mean(rang) <= 0.1


def test_evaluate_tells_a_good_prior_from_a_stale_one(cli, monkeypatch):
    frame = synthetic(tasks=260, rows=20)
    model = fit(LifelongRegressor(support=5), frame[:4000])
    model.save("prior.json")
    later = frame[4000:]
    later.to_csv("later.csv", index=False)
    good = cli.json("evaluate", "prior.json", "later.csv", "--check")
    assert (good["alarm"], good["tasks"], good["rows"], good["shifted_columns"]) == (False, 60, 900, [])
    assert good["loss"] == pytest.approx(good["expected_loss"], rel=0.2)
    assert good["loss"] < good["baseline_loss"]
    assert 0.86 < good["coverage"] < 0.94
    assert model.evaluate(later, later["y"])["loss"] == pytest.approx(good["loss"])

    later.assign(x1=later["x1"] + 3, y=later["y"] * 2).to_csv("later.csv", index=False)
    outcome = cli("evaluate", "prior.json", "later.csv", "--check", "--json")
    stale = json.loads(outcome.out)
    assert (outcome.status, stale["alarm"], stale["shifted_columns"][0]["column"]) == (3, True, "x1")
    assert stale["coverage"] < 0.85
    assert "ALARM" in cli.text("evaluate", "prior.json", "later.csv")

    monkeypatch.setattr("lifelong_dask.app.commands.evaluate.MOST_FOLLOWED_TASKS", 40)
    sampled = cli.json("evaluate", "prior.json", "later.csv")
    assert sampled["alarm"]
    assert "follows a random" in sampled["notes"][-1]
    assert all(sampled[name] == stale[name] for name in ("loss", "coverage", "tasks", "rows", "worst_tasks"))


def test_known_tasks_are_scored_on_their_later_rows_alone():
    frame = panel()
    model = fit_panel(LifelongRegressor("pl-f", time="t"), frame[frame["t"] < 9])
    result = model.evaluate(frame, frame["y"])
    assert result["rows"] == (frame["t"] >= 9).sum()
    assert result["known_tasks"] == result["tasks"]


@pytest.mark.parametrize("family", quick_for(["gaussian", "positive", "count", "binary"], "gaussian"))
def test_ordinary_files_are_seldom_suspected(family):
    model = fit_panel(estimator_for(family), panel(family, tasks=60))
    suspected = 0
    for seed in range(1, 201):
        rows = panel(family, tasks=(1, 3, 10, 30)[seed % 4], rows=(14, 14, 2)[seed % 3], seed=seed)
        suspected += suspicion(model._model, model._labelled_table(rows, rows["y"], None)) is not None
    assert suspected <= 2


def test_the_alarm_stays_quiet_when_short_tasks_are_the_noisy_ones():
    def tasks(seed):
        frame = synthetic(tasks=300, rows=40, seed=0)
        short = frame.index // 40 % 2 == 0
        frame["y"] += np.random.default_rng(seed).normal(size=len(frame)) * (1 + short)
        return frame[~short | (frame.index % 40 < 6)].assign(task=lambda rows: rows["task"] + f"-{seed}")

    results = [
        fit(LifelongRegressor("pl-f"), tasks(seed)).evaluate(later := tasks(seed + 9), later["y"]) for seed in range(5)
    ]
    assert not any(result["alarm"] for result in results)


def test_a_new_label_does_not_blind_the_gate():
    model = fit_panel(estimator_for("multiclass"), panel("multiclass"))
    rows = panel("multiclass", seed=1).assign(x=lambda own: own["x"] * 1000)
    table = model._labelled_table(rows, rows["y"], None)
    table.columns["y"].labels[0] = "bleu"
    assert "'x' may be in another unit" in suspicion(model._model, table).cause
