"""An inbox of weekly exports: nothing is lost, no ruined file is published, and real events need no person."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lifelong_dask
from lifelong_dask import InputError, LifelongRegressor
from lifelong_dask.app.commands import update
from lifelong_dask.app.updating import intake
from lifelong_dask.data.table import Rows, Table
from lifelong_dask.io.ingestion.inbox import scan
from lifelong_dask.io.store.tasks import Store
from tests.sales import spiky_sales

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
WEEKS = pd.date_range("2022-01-03", periods=160, freq="7D")
COLUMNS = ("--task", "store", "--time", "week", "--target", "sales")


def sales(seed=0, stores=20):
    rng = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product([[f"S{n:03}" for n in range(stores)], WEEKS], names=["store", "week"]).to_frame(
        False
    )
    levels = np.repeat(np.exp(rng.normal(5, 0.7, stores)), len(WEEKS))
    return frame.assign(sales=(levels * np.exp(rng.normal(0, 0.06, len(frame)))).round(3))


SALES = sales()


def weeks(first, last=None, frame=SALES):
    return frame[frame["week"].isin(WEEKS[first : last or first + 1])].copy()


class Inbox:
    def __init__(self, cli):
        self.cli, self._clock = cli, itertools.count(1_700_000_000)
        Path("inbox").mkdir()

    def put(self, frame, name):
        frame.to_csv(path := f"inbox/{name}.csv", index=False)
        os.utime(path, (now := next(self._clock), now))

    def update(self, *options, method="regimes:scale=log"):
        chosen = ("--method", method) if method else ()
        places = ("inbox", "--store", "store", "--prior", "prior.json")
        return self.cli("update", *places, *COLUMNS, *chosen, "--keep-tasks", "--no-prefect", "--settle", 0, *options)

    def take(self, frame, name, *options, status=0):
        self.put(frame, name)
        outcome = self.update(*options)
        assert outcome.status == status, outcome
        return outcome.out + outcome.err

    def forecast(self):
        notes = self.cli.json("forecast", "prior.json", "--horizon", 1, "--out", "next.csv")["notes"]
        return pd.read_csv("next.csv", parse_dates=["week"]), " ".join(notes)


@pytest.fixture
def inbox(cli):
    return Inbox(cli)


@pytest.fixture
def started(inbox):
    inbox.take(weeks(0, 40), "latest")
    return inbox


def stored():
    rows = Rows.of_table(Table.concatenate(list(Store.open("store").tables())))
    found = list(zip(rows.tasks.to_pylist(), pd.to_datetime(rows.columns["week"].values, unit="s"), strict=True))
    assert len(set(found)) == len(found)
    return dict(zip(found, rows.columns["sales"].values, strict=True))


def values(*frames):
    return {(row.store, row.week): row.sales for frame in frames for row in frame.itertuples()}


def changed(frame, store, week, /, **cells):
    frame, row = frame.copy(), (frame["store"] == store) & (frame["week"] == WEEKS[week])
    for name, value in cells.items():
        frame.loc[row, name] = value
    return frame


@pytest.mark.parametrize("first", [40, 28])
def test_an_overwritten_file_keeps_the_periods_that_it_no_longer_covers(started, first):
    started.take(weeks(first, 41), "latest")
    started.take(weeks(first + 1, 42), "latest")
    assert stored() == values(weeks(0, 42))
    started.cli.json("forget", "store", "--file", "latest.csv")
    assert stored() == values(weeks(0, first + 1))


def test_the_value_that_arrived_last_counts_whatever_the_files_are_called(inbox):
    inbox.take(weeks(0, 40), "history")
    week, right = weeks(40), changed(weeks(40), "S001", 40, sales=SALES["sales"][200] + 1)
    inbox.put(week, "week40")
    inbox.take(right[right["store"] == "S001"], "correction")
    assert stored() == values(weeks(0, 40), right)
    edited = changed(week, "S002", 40, sales=SALES["sales"][360] + 1)
    inbox.take(edited, "week40")
    assert stored() == values(weeks(0, 40), edited, right[right["store"] == "S001"])


def test_cumulative_exports_count_once(inbox):
    for number in (8, 9, 10, 11):
        inbox.put(changed(weeks(0, 33 + number), "S001", 3, sales=100 + number), f"export_{number}")
    assert inbox.update().status == 0
    assert stored() == values(changed(weeks(0, 44), "S001", 3, sales=111))


RUINS = {
    "cut off": lambda rows: weeks(0, 41)[:270],
    "spelled otherwise": lambda rows: rows.assign(store=rows["store"].str.lower()),
    "all of its targets": lambda rows: rows.assign(sales=150.0),
    "shuffled": lambda rows: rows.assign(sales=rows["sales"].to_numpy()[::-1]),
    "absurd": lambda rows: rows.assign(sales=100 * rows["sales"]),
    "another unit": lambda rows: rows.assign(sales=10 * rows["sales"]),
}


@pytest.mark.parametrize("cause", RUINS)
def test_a_ruined_file_waits_for_a_person_and_later_files_go_on(started, cause):
    assert cause in started.take(RUINS[cause](weeks(40)), "latest", status=3)
    assert stored() == values(weeks(0, 40)) and "set aside" in started.forecast()[1]
    started.take(weeks(41), "latest")
    assert stored() == values(weeks(0, 40), weeks(41))
    assert [item["kind"] for item in started.cli.json("aside", "store")["items"]] == ["file"]
    assert started.cli.json("aside", "store", "--discard", 1)["items"] == []
    assert started.update().status == 0 and not started.forecast()[1]


@pytest.mark.parametrize(
    "cells",
    [
        {"sales": 1e5},
        {"sales": -999.0},
        {"week": pd.Timestamp("2032-10-10")},
        {"week": pd.Timestamp("2021-10-10")},
        {"store": "s001"},
    ],
)
def test_one_absurd_row_is_set_aside_alone_until_it_is_accepted(started, cells):
    week = changed(weeks(40), "S001", 40, **cells)
    assert "set aside 1 row" in started.take(week, "week40")
    assert stored() == values(weeks(0, 40), weeks(40).query("store != 'S001'"))
    assert started.forecast()[0].set_index("store")["prediction"]["S001"] == pytest.approx(SALES["sales"][200], rel=0.3)
    assert "001, " in started.cli.text("aside", "store")
    started.cli.json("aside", "store", "--accept", "all")
    assert stored() == values(weeks(0, 40), week)


def test_a_row_that_is_corrected_in_its_file_is_no_longer_set_aside(started):
    started.take(changed(weeks(40), "S001", 40, sales=1e5), "week40")
    started.take(weeks(40), "week40")
    assert stored() == values(weeks(0, 41)) and not Store.open("store").manifest.aside


@pytest.mark.parametrize("factors", [(0.4, 0.4), (2.0, 1.0)])
def test_a_surprise_is_taken_in_once_the_next_period_is_there(started, factors):
    first, second = (
        weeks(40 + turn).eval(f"sales = sales * {factor}").round({"sales": 3}) for turn, factor in enumerate(factors)
    )
    started.take(first, "latest", status=3)
    started.take(second, "latest")
    assert stored() == values(weeks(0, 40), first, second)
    assert set(started.forecast()[0]["week"]) == {WEEKS[42]}


def test_an_unreadable_file_is_a_failure(started):
    Path("inbox/broken.csv").write_text("store,week,sales\nS001,2022-10-10,many\n")
    outcome = started.update()
    assert outcome.status == 3 and "broken.csv" in outcome.err


def test_a_shuffle_is_found_where_promotions_leave_the_model_unsure(inbox):
    frame = spiky_sales(8, 61, seed=2).set_axis(["store", "week", "sales"], axis="columns")
    inbox.put(frame[frame["week"] < 60], "history")
    assert inbox.update(method="pretrained").status == 0
    inbox.put(frame[frame["week"] == 60].assign(sales=[105, 21, 1860, 30, 393, 300, 908, 89]), "week60")
    outcome = inbox.update(method=None)
    assert outcome.status == 3 and "shuffled" in outcome.err


def test_a_file_that_drops_the_zeros_of_its_ids_makes_no_new_stores(inbox):
    numbered = SALES.assign(store=SALES["store"].str[1:])
    inbox.take(weeks(0, 40, numbered), "history")
    unpadded = weeks(40, None, numbered).astype({"store": int})
    assert "spelled otherwise" in inbox.take(unpadded, "week40", status=3)
    assert len(inbox.forecast()[0]) == 20


def test_an_update_keeps_the_roles_that_fit_was_given(inbox):
    inbox.put(weeks(0, 40), "history")
    inbox.cli.json("ingest", "inbox", *COLUMNS, "--out", "store")
    inbox.cli.json("fit", "store", "--method", "naive", "--holidays", "US", "--horizon", 3, "--out", "prior.json")
    assert inbox.update(method=None).status == 0
    roles = inbox.cli.json("info", "prior.json")["roles"]
    assert (roles["horizon"], roles["holidays"]) == (3, {"code": "US"})


def test_counts_that_were_all_0_or_1_take_a_later_2(inbox):
    counts = SALES.assign(sales=np.random.default_rng(0).integers(2, size=len(SALES)))
    inbox.put(weeks(0, 12, counts), "history")
    assert inbox.update(method="pl-f:drift=false").status == 0
    inbox.put(changed(weeks(12, None, counts), "S001", 12, sales=2), "week12")
    assert inbox.update(method=None).status == 0
    assert inbox.cli.json("info", "prior.json")["kind"] == "regression"


def traces(store):
    """The files that name it, and the priors that know it."""
    priors = [Path("prior.json"), *Path("prior.json.history").glob("*.json")]
    files = [
        path for path in (*Path("store").rglob("*"), *priors) if path.is_file() and store.encode() in path.read_bytes()
    ]
    return files + [path for path in priors if store in lifelong_dask.load(path)._model.known.ids]


def test_a_forgotten_task_is_gone_from_every_file_until_it_is_asked_back(started):
    started.take(weeks(40), "week40")
    started.take(RUINS["all of its targets"](weeks(41)), "week41", status=3)
    assert traces("S001")
    started.cli.json("forget", "store", "--tasks", "S001")
    assert "S001" not in set(started.forecast()[0]["store"])
    started.take(changed(weeks(0, 40), "S002", 3, sales=99.0), "latest")
    started.cli.json("rollback", "prior.json", "--to", 1)
    started.cli.json("prune", "store")
    assert not traces("S001") and "S001" not in {store for store, _ in stored()}
    started.cli.json("prune", "store", "--keep", 1)
    assert len(list(Path("prior.json.history").glob("*.json"))) == 2
    started.cli.json("forget", "store", "--restore", "S001")
    started.update()
    assert stored() == values(changed(weeks(0, 41), "S002", 3, sales=99.0))


def test_forgetting_in_a_copy_of_the_store_leaves_the_priors_alone(started):
    shutil.copytree("store", "copy")
    started.cli.json("forget", "copy", "--tasks", "S001")
    assert "S001" in set(started.forecast()[0]["store"])


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_in_the_inbox_the_store_has_the_newest_value_of_each_period(inbox, seed):
    rng, truth = np.random.default_rng(seed), weeks(0, 60, sales(seed, 8))
    files, end, gone = {"first": weeks(0, 20, truth)}, 20, set()
    expected = values(files["first"])
    inbox.take(files["first"], "first")

    def arrive(name, frame):
        before = values(files[name]) if name in files else {}
        expected.update({key: value for key, value in values(frame).items() if before.get(key) != value})
        files[name] = frame
        inbox.put(frame, name)

    events = ["new", "overlapping", "overwritten", "corrected", "renamed", "touched", "cut off", "forget", "rollback"]
    for turn, event in enumerate(rng.permutation(2 * events)):
        name = rng.choice(sorted(files))
        if event in ("new", "overlapping", "overwritten"):
            back = 0 if event == "new" else rng.integers(6)
            arrive(name if event == "overwritten" else f"file{99 - turn}", weeks(end - back, end + 1, truth))
            end += 1
        elif event == "corrected":
            frame = files[name].copy()
            frame.loc[row, "sales"] = round(frame["sales"][row := rng.choice(frame.index)] * 1.01, 3)
            arrive(name, frame)
        elif event == "renamed":
            shutil.move(f"inbox/{name}.csv", f"inbox/moved{turn}.csv")
            files[f"moved{turn}"] = files.pop(name)
        elif event == "touched":
            inbox.put(files[name], name)
        elif event == "cut off":
            inbox.put(weeks(0, end + 1, truth)[: 2 * end + 7], f"cut{turn}")
        elif event == "forget":
            gone.add(store := f"S00{len(gone) + 3}")
            inbox.cli.json("forget", "store", "--tasks", store)
        else:
            inbox.cli.json("rollback", "prior.json", "--to", 1)
        assert inbox.update().status == (3 if event == "cut off" else 0), event
        inbox.cli.json("aside", "store", "--discard", "all")
        assert stored() == {key: value for key, value in expected.items() if key[0] not in gone}, event
        if gone:
            inbox.cli.json("prune", "store")
            assert not any(map(traces, gone))


@pytest.mark.slow
def test_two_years_of_weekly_updates_need_no_person(inbox):
    week = WEEKS.get_indexer(SALES["week"])
    truth = SALES.assign(
        sales=(SALES["sales"] * np.where(week % 52 == 47, 2, 1) * np.where(week >= 90, 0.4, 1)).round(3)
    )
    ruined = {55: "absurd", 80: "shuffled", 120: "all of its targets"}
    inbox.put(weeks(0, 40, truth), "latest")
    assert inbox.update("--horizon", 8, method="auto").status == 0
    for number in range(40, 144):
        rows = weeks(number, None, truth)
        inbox.put(RUINS[ruined[number]](rows) if number in ruined else rows, "latest")
        inbox.update(method=None)
        assert inbox.forecast()[0]["week"].min() >= WEEKS[number - 1]
        assert stored().items() <= values(weeks(0, number + 1, truth)).items()
    assert stored() == values(truth[(week < 144) & ~np.isin(week, list(ruined))])


@pytest.mark.parametrize(("seed", "factor", "series"), [(0, 3, 5), (1, 3, 5), (2, 3, 5), (0, 3, 10), (0, 100, 10)])
def test_the_alarm_rings_within_three_periods_when_some_series_are_far_off(seed, factor, series):
    frame = sales(seed)
    past, later = weeks(0, 40, frame), weeks(40, 43, frame)
    model = LifelongRegressor("regimes:scale=log", time="week").fit(past[["store", "week"]], past["sales"], "store")
    assert not model.evaluate(later[["store", "week"]], later["sales"])["alarm"]
    factors = np.where(later["store"] < f"S{series:03}", factor, 1)
    assert model.evaluate(later[["store", "week"]], later["sales"] * factors)["alarm"]


@pytest.mark.parametrize("key", [None, "week"])
def test_observe_counts_a_resent_row_once_and_takes_a_correction(key):
    def observed(model, *frames):
        for frame in frames:
            model = model.observe(frame[["store", "week"]], frame["sales"])
        return model.forecast(1)

    past, typo = weeks(0, 40), changed(weeks(40), "S001", 40, sales=5.0)
    model = LifelongRegressor("regimes", time="week", key=key).fit(past[["store", "week"]], past["sales"], "store")
    right = observed(model, weeks(40))
    pd.testing.assert_frame_equal(observed(model, weeks(40), weeks(40)), right)
    pd.testing.assert_frame_equal(observed(model, typo, weeks(40).query("store == 'S001'")), right)
    with pytest.raises(InputError, match="corrects a value"):
        observed(model, changed(weeks(39), "S001", 39, sales=5.0))


@pytest.mark.parametrize("large", [False, True])
def test_rows_that_are_appended_after_a_file_was_screened_are_not_lost(started, monkeypatch, large):
    def scan_and_append(*arguments):
        arrivals = scan(*arguments)
        weeks(41).to_csv("inbox/next.csv", mode="a", header=False, index=False)
        return arrivals

    started.put(weeks(40), "next")
    with monkeypatch.context() as patch:
        patch.setattr(update, "scan", scan_and_append)
        patch.setenv("LIFELONG_MEMORY_BUDGET", "100B" if large else "1GB")
        outcome = started.update()
    assert outcome.status == 2 and "next.csv changed while it was being read" in outcome.err
    assert not list(Path("store/staging").iterdir())
    assert started.update().status == 0
    assert stored() == values(weeks(0, 42))


@pytest.mark.parametrize("period", [39, 40])
def test_the_gate_samples_from_all_series_whose_rows_are_new(inbox, monkeypatch, period):
    """Only the series whose ids sort last are ruined. In period 39 the others repeat what the store has."""
    monkeypatch.setattr(intake, "_ENOUGH_TASKS", 10 if period == 39 else 24)
    frame = sales(stores=48)
    inbox.take(weeks(0, 40, frame), "history")
    rows = weeks(period, frame=frame).reset_index(drop=True)
    late = rows.index[-10 if period == 39 else -24 :]
    rows.loc[late, "sales"] = rows.loc[late, "sales"].to_numpy()[::-1]
    assert "Held back" in inbox.take(rows, "next", status=3)
