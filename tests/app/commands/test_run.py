import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import get_task_stream

from tests.helpers import COLUMNS, ROOT, contents, messy, synthetic

SMALL = ("--methods", "ridge,pl-g:sigma=10", "--observed", "2,10", "--no-prefect")


def results(folder):
    return xr.open_zarr(Path(folder) / "results.zarr", consolidated=False).load()


@pytest.fixture
def run(cli, scheduler):
    synthetic().to_csv("table.csv", index=False)
    return lambda *more, call=cli.json: call("run", "table.csv", *COLUMNS, *SMALL, "--scheduler", scheduler, *more)


def test_the_folder_holds_what_is_promised(run, cli):
    result = run("--out", "out", "--repeats", 3, "--methods", "ridge, PL-G:sigma=10.0")
    summary, stored = pd.read_csv("out/summary.csv"), results("out")
    assert list(summary.columns[:7]) == [
        "dataset",
        "method",
        "observed_tasks",
        "metric",
        "mean",
        "sem",
        "repeats",
    ]
    assert list(summary["method"].unique()) == ["ridge", "PL-G:sigma=10.0"]
    np.testing.assert_allclose(summary["mean"], stored["task_score"].mean(["future", "repeat"]).values.ravel())
    np.testing.assert_allclose(summary["sem"], stored["score"].std("repeat", ddof=1).values.ravel() / np.sqrt(3))
    assert stored["future_task"].shape == (3, 12)
    assert stored["chosen"].values[0, 1, 1].startswith("pl-g:sigma=10:C=")
    assert {"settings", "seed", "data_hash", "versions"} <= set(json.loads(Path("out/run.json").read_text()))
    page = Path("out/report.html").read_text()
    assert page.index("Yes, transfer helps") < page.index("<canvas")
    assert page.count("data-chart='") >= 5
    assert not re.search(r"(src|href)=.http", page)
    assert Path("out/figure.png").read_bytes().startswith(b"\x89PNG")
    assert result["answer"] in cli.text("info", "out")


def test_more_repeats_compute_only_the_new_ones(run):
    run("--out", "grown", "--repeats", 2)
    stamp = Path("grown/repeats/00001.npz").stat().st_mtime_ns
    assert run("--out", "grown", "--repeats", 4)["computed_repeats"] == 2
    assert Path("grown/repeats/00001.npz").stat().st_mtime_ns == stamp
    run("--out", "fresh", "--repeats", 4)
    xr.testing.assert_identical(results("grown"), results("fresh"))


def test_another_run_is_never_mixed_in(run, cli):
    run("--out", "out", "--repeats", 1)
    before = contents("out")
    assert "seed 0, not 1" in run("--out", "out", "--seed", 1, call=cli.refusal)
    synthetic(seed=5).to_csv("table.csv", index=False)
    assert "other data" in run("--out", "out", call=cli.refusal)
    assert contents("out") == before
    Path("mine").mkdir()
    Path("mine/summary.csv").write_text("precious")
    assert "summary.csv" in run("--out", "mine", call=cli.refusal)


@pytest.mark.slow
def test_a_scheduled_run_gives_changed_data_its_own_folder(scheduler):
    from lifelong_dask.app.commands.options import RunOptions
    from lifelong_dask.app.commands.run import execute as run

    settings = RunOptions.checked(
        source="table.csv",
        task="task",
        target="y",
        out="out",
        methods="arr",
        observed=5,
        repeats=1,
        scheduler=scheduler,
    )
    folders = []
    for seed in (0, 1, 1):
        synthetic(seed=seed).to_csv("table.csv", index=False)
        folders.append(Path(run(settings, follow_data=True)["out"]))
    assert folders[0] == Path("out") == folders[1].parent
    assert folders[1] == folders[2]


@pytest.mark.slow
def test_one_repeat_spreads_over_two_workers_and_equals_one_worker(cli, client, scheduler):
    messy().to_csv("table.csv", index=False)
    methods = "ridge,arr,pl-g,pl-l:k=2:sigma=1,ella:k=2,auto"
    command = (
        "run",
        "table.csv",
        *COLUMNS,
        "--methods",
        methods,
        "--observed",
        "3,12",
        "--repeats",
        1,
        "--no-prefect",
    )
    with get_task_stream(client) as stream:
        cli.json(*command, "--out", "two", "--scheduler", scheduler)
    assert len({task["worker"] for task in stream.data if task["key"].startswith("grid_slice")}) == 2
    cli.json(*command, "--out", "one", "--workers", 1)
    xr.testing.assert_identical(results("one"), results("two"))


@pytest.mark.parametrize("kind", ["regression", "classification"])
@pytest.mark.slow
def test_fanning_out_blocks_equals_fanning_out_repeats(cli, client, scheduler, out_of_core, monkeypatch, kind):
    from lifelong_dask.evaluate.experiment import repeat

    # With this many rows the baseline is tuned on the future tasks, not on the sample that shrinks below.
    messy(60, kind=kind, rows=20).to_csv("table.csv", index=False)
    cli.json("ingest", "table.csv", *COLUMNS, "--out", "store", "--block-rows", 200)
    command = (
        "run",
        "store",
        "--methods",
        "pooled:C=9,arr:C=3,pl-g:C=3:sigma=1,pl-f",
        "--observed",
        "5,40",
        "--repeats",
        2,
    )
    cli.json(*command, "--out", "repeats", "--scheduler", scheduler, "--no-prefect")
    out_of_core()
    # Leaves the baseline's 18 future tasks whole, and makes the 40 observed ones a sum over blocks.
    monkeypatch.setattr(repeat, "SAMPLE_TASKS", 18)
    with get_task_stream(client) as stream:
        cli.json(*command, "--out", "blocks", "--scheduler", scheduler, "--no-prefect")
    kinds = {task["key"].rpartition("-")[0] for task in stream.data}
    assert "on_batch" in kinds
    assert "whole_repeat" not in kinds
    xr.testing.assert_allclose(results("repeats")["task_score"], results("blocks")["task_score"], rtol=1e-6)


def test_settings_come_from_a_file_and_flags_win(cli, scheduler):
    result = cli.json(
        "run",
        "--config",
        ROOT / "data/exam.toml",
        "--repeats",
        1,
        "--observed",
        5,
        "--no-prefect",
        "--scheduler",
        scheduler,
    )
    assert (result["dataset"], result["repeats"], result["out"]) == ("exam", 1, str(Path("runs/demo")))
    Path("typo.toml").write_text('source = "exam"\nrepeat = 3\n')
    assert "Did you mean 'repeats'" in cli.refusal("run", "--config", "typo.toml")


def test_users_text_stays_text(cli, scheduler):
    name = "=<i>$_^$ [red]"
    synthetic().rename(columns={"x1": "<script>alert(1)</script>"}).to_csv(f"{name}.csv", index=False)
    shown = cli.text("run", f"{name}.csv", *COLUMNS, *SMALL, "--repeats", 1, "--scheduler", scheduler, "--out", "out")
    page = Path("out/report.html").read_text()
    assert name in shown
    assert "<script>" not in page and "<i>$" not in page and "&lt;script&gt;" in page
    assert pd.read_csv("out/summary.csv")["dataset"][0] == f"'{name}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["shcools"], "Did you mean 'schools'"),
        (["synthetic", "--methods", "plg"], "Did you mean 'pl-g'"),
        (["synthetic", "--methods", "pl-g:tau=1"], "Unknown pl-g setting 'tau'"),
        (["synthetic", "--methods", "pl-g:sigma=-1"], "positive number"),
        (["synthetic", "--methods", "pl-l:k=50"], "only 11 features"),
        (["synthetic", "--methods", "arr,arr"], "twice"),
        (["synthetic", "--observed", "190"], "Cannot observe 190 tasks"),
        (["synthetic", "--observed", "0"], "observed cannot be '0'"),
        (["synthetic", "--future", "200"], "none to observe"),
        (["synthetic", "--support", "2.5"], "share below 1"),
        (["synthetic", "--support", "30"], "none to score"),
        (["synthetic", "--metric", "auc"], "does not fit"),
        (["synthetic", "--memory-limit", "lots"], "size such as 2GB"),
        (["synthetic", "--repeats", "many"], "repeats cannot be 'many'"),
    ],
)
def test_a_faulty_call_gets_one_message_and_leaves_nothing(cli, arguments, cause):
    assert cause in cli.refusal("run", *arguments, "--out", "out", "--no-prefect")
    assert not Path("out").exists()


@pytest.mark.slow
def test_one_python_call_runs_the_flow_from_an_unguarded_script(monkeypatch):
    monkeypatch.delenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", raising=False)
    Path("script.py").write_text(
        "import lifelong_dask\n"
        "print(lifelong_dask.run('synthetic', 'out', methods=['arr'], observed=[20], repeats=2, workers=1)['answer'])\n"
    )
    finished = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=400)
    assert finished.stdout.startswith("Yes, transfer helps"), finished.stderr
    assert "Task run 'repeats" in finished.stderr


@pytest.mark.slow
def test_reproduce_draws_the_figure_and_resumes(cli, mirror, scheduler, monkeypatch):
    from lifelong_dask.app.report import paper

    monkeypatch.setattr(
        paper,
        "METHODS",
        dict.fromkeys(("landmine", "schools", "animals"), (*paper.PARAMETER_METHODS, "ella:k=3"))
        | {"animals": paper.METHODS["animals"]},
    )
    command = ("reproduce", "--out", "out", "--repeats", 1, "--no-prefect", "--scheduler", scheduler)
    first = cli.json(*command)
    assert (first["computed_repeats"], first["unconverged_fits"]) == (3, 0)
    assert (
        pd.read_csv("out/comparison.csv").query("dataset == 'schools' and method == 'ella:k=3'")["paper"].item()
        == 104.4
    )
    assert Path("out/figure.png").stat().st_size > 50_000
    assert "Computed 0 new repeats" in cli.text(*command)
