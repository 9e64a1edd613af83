import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import load, open_store
from tests.helpers import COLUMNS, FIXED, contents, messy, quick_for, scores_of, synthetic

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.fixture
def update(cli):
    Path("inbox").mkdir()
    command = (
        "update",
        "inbox",
        "--store",
        "store",
        "--prior",
        "prior.json",
        *COLUMNS,
        "--method",
        FIXED,
        "--no-prefect",
    )
    return lambda *more, call=cli.json: call(*command, "--settle", 0, "--block-rows", 100, *more)


def drop(frame, name):
    frame.to_csv(f"inbox/{name}.csv", index=False)


def names(paths):
    return [Path(path).stem for path in paths]


@pytest.mark.parametrize("method", quick_for([FIXED, "auto"], FIXED))
def test_updates_end_where_a_fresh_fit_does(update, cli, method):
    frame = messy(60).assign(x1=lambda rows: rows["x1"] - 1e9)
    first, second = frame[:300], frame[300:].assign(colour=lambda rows: rows["colour"].replace("blue", "new"))
    drop(first.assign(y=first["y"] + 9), "a")
    drop(second[:100], "b")
    update("--method", method)
    drop(first[first["task"] != "t0000001"], "a")
    drop(second[100:], "c")
    result = update("--method", method, "--force")
    assert (names(result["replaced"]), names(result["added"])) == (["a"], ["c"])
    cli.json("fit", "inbox", *COLUMNS, "--method", method, "--out", "fresh.json")
    np.testing.assert_allclose(
        scores_of("prior.json", frame), scores_of("fresh.json", frame), atol=1e-9 if method == FIXED else 1e-6
    )


def test_only_changed_blocks_are_computed_and_earlier_priors_are_kept(update):
    frame = synthetic(tasks=50)
    drop(frame[:480], "a")
    assert update()["blocks_computed"] == 5
    first = Path("prior.json").read_bytes()
    drop(frame[480:540], "new tasks")
    assert update()["blocks_computed"] == 1
    drop(frame[540:542].assign(task="t0000007"), "known task")
    result = update()
    assert (result["blocks_computed"], result["store"]["tasks"], result["store"]["rows"]) == (1, 45, 542)
    history = [path.read_bytes() for path in sorted(Path("prior.json.history").iterdir())]
    assert (len(history), history[0], history[-1]) == (3, first, Path("prior.json").read_bytes())


def test_with_nothing_new_it_does_nothing(update, cli):
    assert not update()["published"]
    drop(synthetic(), "a")
    update()
    before = contents("store"), Path("prior.json").stat().st_mtime_ns
    os.utime("inbox/a.csv")
    drop(synthetic(), "copy of a")
    assert "Nothing new" in update(call=cli.text)
    assert (contents("store"), Path("prior.json").stat().st_mtime_ns) == before


def test_a_prior_that_lags_the_store_is_published_again(update, cli):
    drop(synthetic(), "a")
    update()
    drop(synthetic(tasks=80)[480:], "b")
    cli.json("ingest", "inbox", "--out", "store", "--append")
    result = update()
    assert (result["published"], result["added"], result["prior"]["rows"]) == (True, [], 960)


@pytest.mark.parametrize("existing", [False, True])
def test_bad_files_are_reported_and_the_rest_go_in(update, cli, existing):
    frame = synthetic(kind="classification")
    if existing:
        drop(frame[:120], "a")
        update()
    drop(frame[:120], "a")
    drop(frame[120:], "b")
    drop(frame.drop(columns="x1"), "short")
    drop(frame.astype({"x2": object}).assign(x2=lambda rows: rows["x2"].mask(rows.index == 5, "oops")), "stray")
    drop(frame.assign(y=7), "third")
    Path("inbox/broken.parquet").write_bytes(b"PAR1")
    outcome = update("--json", *(() if existing else ("--kind", "classification")), call=cli)
    result = json.loads(outcome.out)
    assert outcome.status == 3
    causes = {Path(entry["file"]).stem: entry["cause"] for entry in result["skipped"]}
    assert (set(causes), result["store"]["rows"]) == ({"short", "stray", "third", "broken"}, 480)
    assert "line 7" in causes["stray"]
    assert load("prior.json").n_tasks_ == 40


def test_a_file_that_is_open_for_writing_waits(update):
    text = synthetic().to_csv(index=False)
    with Path("inbox/a.csv").open("w") as file:
        file.write(text[:2000])
        file.flush()
        assert names(update()["waiting"]) == ["a"]
        file.write(text[2000:])
    assert update()["store"]["rows"] == 480


def test_a_file_that_keeps_growing_waits(update):
    lines, done = synthetic().to_csv(index=False).splitlines(keepends=True), threading.Event()
    Path("inbox/a.csv").write_text("".join(lines[:50]))

    def grow():
        while not done.wait(0.05):
            with Path("inbox/a.csv").open("a") as file:
                file.write(lines[50])

    threading.Thread(target=grow, daemon=True).start()
    try:
        assert names(update("--settle", 1.5)["waiting"]) == ["a"]
    finally:
        done.set()


def test_a_renamed_or_moved_file_is_never_counted_twice(update):
    frame = synthetic()
    drop(frame[:240], "a")
    update()
    Path("inbox/a.csv").rename("inbox/b.csv")
    assert not update()["published"]
    drop(frame[:200], "b")
    drop(frame[200:], "fixed")
    assert update()["store"]["rows"] == 480
    Path("inbox/fixed.csv").replace("inbox/b.csv")
    assert update()["store"]["rows"] == 280


def test_all_first_files_decide_the_kind_of_task(update):
    drop(synthetic()[:2], "a")
    drop(synthetic()[2:], "b")
    result = update()
    assert (result["skipped"], result["store"]["kind"]) == ([], "regression")


def test_a_file_that_would_make_the_store_unfittable_is_skipped(update, cli):
    frame = synthetic(tasks=100)
    drop(frame.assign(code=[f"c{row // 2}" for row in frame.index]), "a")
    drop(frame.assign(code=np.resize(["x", "y"], 1200)), "b")
    result = json.loads(update("--json", call=cli).out)
    assert (names(result["added"]), result["published"]) == (["b"], True)
    assert "500 categories" in result["skipped"][0]["cause"]


@pytest.fixture
def published(update):
    """The rows of further tasks, after a first prior is out."""
    frame = synthetic(tasks=100, rows=20, spread=0.2, noise=0.3)
    drop(frame[:1600], "a")
    update()
    return frame[1600:]


@pytest.mark.parametrize(
    ("change", "suspect"),
    [
        (lambda rows: rows.assign(y=rows["y"] * 1000), "'y'"),
        (lambda rows: rows.assign(y=rows["y"] / 1000), "'y'"),
        (lambda rows: rows.assign(x2=rows["x2"] * 100), "'x2'"),
        (lambda rows: rows.assign(x3=rows["x3"] / 1000), "'x3'"),
        (lambda rows: rows.rename(columns={"x1": "x2", "x2": "x1"}), "'x1' and 'x2' were swapped"),
    ],
)
def test_a_wrong_file_is_held_back_until_it_is_forgotten(update, published, cli, change, suspect):
    before = Path("prior.json").read_bytes()
    drop(change(published), "wrong")
    for _ in range(2):
        outcome = update("--json", call=cli)
        assert (outcome.status, json.loads(outcome.out)["published"]) == (3, False)
        assert "wrong.csv" in outcome.err
        assert suspect in outcome.err
    assert Path("prior.json").read_bytes() == before
    assert cli.json("forget", "store", "--file", "inbox/wrong.csv")["rows_removed"] == 400
    drop(published, "right")
    assert update()["published"]
    Path("inbox/wrong.csv").unlink()
    cli.json("fit", "inbox", *COLUMNS, "--method", FIXED, "--out", "fresh.json")
    np.testing.assert_allclose(scores_of("prior.json", published), scores_of("fresh.json", published), atol=1e-9)


def test_force_publishes_and_rollback_lasts_until_the_store_changes(update, published, cli):
    first = Path("prior.json").read_bytes()
    drop(published.assign(y=published["y"] * 1000), "wrong")
    assert update("--force")["published"]
    assert cli.json("rollback", "prior.json")["version"] == 1
    assert "rollback" in update()["reason"]
    assert Path("prior.json").read_bytes() == first
    assert "none before it" in cli.refusal("rollback", "prior.json")
    assert cli.json("rollback", "prior.json", "--to", 2)["versions"] == [1, 2]


def test_a_certificate_is_plainly_dropped(update, published, cli):
    cli.json("certify", "store", "--method", FIXED, "--out", "prior.json")
    assert "certificate is dropped" in " ".join(update()["notes"])


@pytest.mark.parametrize("large", [False, True])
def test_with_a_key_overlapping_exports_count_once(update, cli, scheduler, out_of_core, large):
    frame = synthetic().assign(n=lambda rows: rows.index % 12)
    frame.to_csv("once.csv", index=False)
    once = cli.json("ingest", "once.csv", *COLUMNS, "--out", "once")
    if large:
        out_of_core()
    drop(pd.concat([frame[:50].assign(y=0.0), frame[:250], frame[250:300].assign(y=1.0)]), "a")
    update("--key", "n", "--scheduler", scheduler)
    first = cli.json("info", "store")["data_hash"]
    drop(frame[200:], "b")
    assert update("--force", "--scheduler", scheduler)["store"]["data_hash"] == once["data_hash"]
    assert cli.json("forget", "store", "--file", "b.csv", "--scheduler", scheduler)["store"]["data_hash"] == first


@pytest.mark.slow
def test_with_a_key_a_corrected_file_is_the_latest(update):
    frame = synthetic().assign(n=lambda rows: rows.index % 12)
    for name, value in (("a", 1.5), ("b", 2.5), ("a", 3.5)):
        drop(frame.assign(y=frame["y"].mask(frame.index == 0, value)), name)
        update("--key", "n")
        assert set(open_store("store")["y"].values) & {1.5, 2.5, 3.5} == {value}


def test_without_a_key_an_overlap_gets_a_warning(update):
    drop(synthetic()[:300], "a")
    assert update()["notes"] == []
    drop(synthetic()[200:], "b")
    assert "repeats 100 of its 280 rows" in update()["notes"][0]


def test_forgotten_tasks_are_gone_from_the_disk_after_prune(update, cli):
    drop(synthetic(), "a")
    update()
    assert "no task 'nobody'" in cli.refusal("forget", "store", "--tasks", "t0000003,nobody")
    assert cli.json("forget", "store", "--tasks", "t0000003,t0000030")["rows_removed"] == 24
    assert update()["prior"]["tasks"] == 38
    value = synthetic()["y"][36].tobytes()
    assert any(value in path.read_bytes() for path in contents("store"))
    cli.json("prune", "store")
    assert not any(value in path.read_bytes() for path in contents("store"))


def test_a_moved_inbox_is_the_same_inbox(update, cli):
    drop(synthetic(), "a")
    update()
    drop(synthetic()[:360], "a")
    Path("inbox").rename("elsewhere")
    result = cli.json(
        "update",
        "elsewhere",
        "--store",
        "store",
        "--prior",
        "prior.json",
        "--method",
        FIXED,
        "--settle",
        0,
        "--no-prefect",
    )
    assert result["store"]["rows"] == 360


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_to_the_files_the_store_holds_each_content_once(cli, seed):
    """The store holds what each file last held, once for equal files, less what was forgotten."""
    rng, inbox = np.random.default_rng(seed), Path("inbox")
    inbox.mkdir()
    serial, forgotten = itertools.count(1), set()

    def write(path):
        number = next(serial)
        pd.DataFrame({"task": rng.choice(list("abc"), 3), "x": [1, 2, 3], "y": number + np.arange(3) / 4}).to_csv(
            path, index=False
        )

    def content(path):
        return int(pd.read_csv(path)["y"][0])

    write(inbox / "anchor.csv")
    held = set()
    for _ in range(14):
        for _ in range(rng.integers(1, 3)):
            files = sorted(set(inbox.iterdir()) - {inbox / "anchor.csv"})
            new = inbox / f"{next(serial)}.csv"
            one, other = rng.choice(files, 2) if files else (None, None)
            action = rng.choice(["add", "edit", "copy", "copy over", "rename"]) if files else "add"
            if action in ("add", "edit"):
                write(new if action == "add" else one)
            elif action == "rename" and content(one) in held:
                one.rename(new)
                break
            elif action.startswith("copy"):
                (new if action == "copy" else other).write_bytes(one.read_bytes())
        listed = cli.json("ingest", "inbox", *COLUMNS, "--out", "store", "--append")["files"]
        forgotten &= set(map(content, inbox.iterdir()))
        if rng.random() < 0.2 and (victim := Path(rng.choice(listed))).name != "anchor.csv":
            cli.json("forget", "store", "--file", victim)
            forgotten.add(content(victim))
        held = set(map(content, inbox.iterdir())) - forgotten
        assert sorted(open_store("store")["y"].values.astype(int)) == sorted([*held] * 3)


@pytest.mark.parametrize("every", quick_for([1, 7], 7))
def test_an_update_that_dies_at_any_write_is_finished_by_the_next(update, published, cli, every):
    """A child is killed at its n-th flush to the disk, for up to 30 values of n from the first to the last."""
    drop(published, "b")
    start = Path.cwd().with_name(f"{Path.cwd().name}-start")
    shutil.copytree(".", start)
    script = Path(__file__).with_name("kill_update.py")
    finished = subprocess.run([sys.executable, script, start, str(every)], capture_output=True, text=True, timeout=400)
    assert finished.returncode == 0, finished.stderr
    first, outcomes = (start / "prior.json").read_bytes(), set()
    for folder in finished.stdout.split():
        for name in ("store", "prior.json.history"):
            shutil.rmtree(name)
            shutil.copytree(f"{folder}/{name}", name)
        shutil.copy(f"{folder}/prior.json", ".")
        assert cli.json("verify", "store")["ok"]
        outcomes.add((cli.json("info", "store")["tasks"], load("prior.json").n_tasks_))
        update()
        history = [path.read_bytes() for path in sorted(Path("prior.json.history").glob("0*"))]
        assert (history, load("prior.json").n_tasks_) == ([first, Path("prior.json").read_bytes()], 100)
    assert outcomes == {(80, 80), (100, 80), (100, 100)}


def test_kept_tasks_stay_kept(update):
    drop(synthetic()[:240], "a")
    update("--keep-tasks")
    drop(synthetic()[240:], "b")
    assert update()["prior"]["kept_tasks"] == 40
