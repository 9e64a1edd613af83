"""The gate and the alarm on later periods of known tasks, whose sales are spiky and differ a hundredfold in size."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from lifelong_dask import LifelongRegressor
from lifelong_dask.evaluate.monitor.gate import decline, suspicion
from tests.helpers import COLUMNS, quick_for
from tests.sales import RUINS, spiky_sales

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@cache
def fitted(tasks, seed=0, method="auto"):
    frame = spiky_sales(tasks, 90, seed)
    past = frame[frame["week"] < 60]
    return LifelongRegressor(method, time="week", horizon=1).fit(past[["task", "week"]], past["y"], "task"), frame


@pytest.mark.parametrize("tasks", quick_for([8, 300], 8))
def test_ruined_weeks_are_suspected_and_ordinary_ones_are_not(tasks):
    model, frame = fitted(tasks)

    def judged(week, ruin=lambda y: y):
        rows, past = frame[frame["week"] == week], frame[frame["week"] < week]
        tables = (
            model._labelled_table(rows, ruin(rows["y"].to_numpy()), None),
            model._labelled_table(past, past["y"], None),
        )
        found = suspicion(model._model, *tables)
        return found and found.cause

    assert [name for name, ruin in RUINS.items() for week in (60, 70) if not judged(week, ruin)] == []
    assert "far below what was expected" in judged(60, RUINS["a tenth"])
    assert not any(map(judged, range(60, 75)))


def test_many_tasks_just_below_their_forecasts_are_not_suspected():
    model, frame = fitted(300, method="regimes:scale=log")
    rows, past = frame[frame["week"] == 60], frame[frame["week"] < 60]
    tables = (
        model._labelled_table(rows, 0.85 * model.predict(rows), None),
        model._labelled_table(past, past["y"], None),
    )
    assert suspicion(model._model, *tables) is None


@pytest.mark.parametrize(("scatter", "declined"), [(0.5, True), (6.0, False)])
def test_a_fourfold_loss_is_clearly_worse_unless_a_few_tasks_decide_it(scatter, declined):
    model = fitted(8)[0]._model
    old, new = (
        replace(
            model,
            validation_loss=model.validation_loss.model_copy(update={"loss": loss, "scatter": scatter, "tasks": 100}),
        )
        for loss in (model.validation_loss.bound, 4 * model.validation_loss.bound)
    )
    assert bool(decline(old, new)) == declined


def test_a_loss_that_one_of_eight_tasks_decides_is_never_clearly_worse():
    model = fitted(8)[0]._model
    old, new = (
        replace(
            model,
            validation_loss=model.validation_loss.model_copy(update={"loss": x.mean(), "scatter": x.std() / x.mean()}),
        )
        for x in (np.ones(8), np.append(np.ones(7), 1000))
    )
    assert decline(old, new) is None


def test_an_update_holds_back_a_week_of_ones_though_the_prior_kept_no_tasks(cli):
    frame = spiky_sales(8, 62)
    Path("inbox").mkdir()
    frame[frame["week"] < 60].to_csv("inbox/history.csv", index=False)
    update = ("update", "inbox", "--store", "store", "--prior", "prior.json", "--no-prefect", "--settle", 0)
    cli.json(*update, *COLUMNS, "--time", "week", "--method", "regimes:scale=log")
    frame[frame["week"] == 60].to_csv("inbox/60.csv", index=False)
    assert cli.json(*update)["published"]
    frame[frame["week"] == 61].assign(y=1).to_csv("inbox/61.csv", index=False)
    outcome = cli(*update)
    assert outcome.status == 3
    assert "61.csv" in outcome.err


@pytest.mark.parametrize("start", [60, 75])
def test_the_alarm_rings_within_four_periods_of_tripled_sales(start):
    model, frame = fitted(8)
    later = frame[frame["week"].between(60, start + 3)]
    result = model.evaluate(later, later["y"].where(later["week"] < start, 3 * later["y"]))
    assert result["alarm_cause"] == "forecasts too low"
    assert result["alarm_after_periods"] > start - 60
    assert result["bias"] < -0.1


def test_the_alarm_sees_the_small_tasks_and_a_file_of_ones():
    model, frame = fitted(8)
    later = frame[frame["week"].between(60, 65)]
    assert model.evaluate(later, np.ones(len(later)))["alarm_cause"] == "forecasts too high"
    result = model.evaluate(later, later["y"].where(later["task"] != "s000", 10 * later["y"]))
    assert result["worst_tasks"][0]["task"] == "s000"


def test_it_says_when_there_are_too_few_rows_to_ring():
    model, frame = fitted(8)
    one, many = frame[frame["week"] == 60][:1], frame[frame["week"] >= 60]
    assert "too few rows for the alarm" in model.evaluate(one, one["y"])["notes"][0]
    result = model.evaluate(many, many["y"])
    assert (result["alarm"], result["alarm_could_ring"], result["notes"]) == (False, True, [])


@pytest.mark.slow
def test_unchanged_streams_seldom_ring():
    streams = (fitted.__wrapped__(8, seed, "regimes:scale=log") for seed in range(40))
    assert sum(model.evaluate(frame, frame["y"])["alarm"] for model, frame in streams) <= 2
