import os
import threading
from pathlib import Path

import numpy as np
import pytest

from lifelong_dask import load
from tests.helpers import COLUMNS, FIXED, contents, messy, scores_of, synthetic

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


@pytest.mark.parametrize("method", [FIXED, "auto"])
def test_updates_end_where_a_fresh_fit_does(update, cli, method):
    frame = messy(60).assign(x1=lambda rows: rows["x1"] - 1e9)
    first, second = frame[:300], frame[300:].assign(colour=lambda rows: rows["colour"].replace("blue", "new"))
    drop(first.assign(y=first["y"] + 9), "a")
    drop(second[:100], "b")
    update("--method", method)
    drop(first[first["task"] != "t0000001"], "a")
    drop(second[100:], "c")
    result = update("--method", method)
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
    drop(synthetic(seed=1), "b")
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
    result = update(*(() if existing else ("--kind", "classification")))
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


def test_a_file_that_would_make_the_store_unfittable_is_skipped(update):
    frame = synthetic(tasks=100)
    drop(frame.assign(code=[f"c{row // 2}" for row in frame.index]), "a")
    drop(frame.assign(code=np.resize(["x", "y"], 1200)), "b")
    result = update()
    assert (names(result["added"]), result["published"]) == (["b"], True)
    assert "500 categories" in result["skipped"][0]["cause"]
