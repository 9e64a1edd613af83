import operator
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster, get_task_stream

from lifelong_dask import LifelongRegressor, load
from lifelong_dask.app.commands import forecast, predict
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.updating import intake
from lifelong_dask.io.cluster import shuffle
from lifelong_dask.io.cluster.workers import DaskWorkers
from lifelong_dask.io.ingestion import pieces, sharding, spooling
from lifelong_dask.io.readers import delimited
from tests.helpers import COLUMNS, FIXED, ROOT, free_port, messy, quick_for, running, scores_of, synthetic
from tests.sales import spiky_sales

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")


@pytest.mark.parametrize("kind", quick_for(["regression", "classification"], "classification"))
def test_a_fit_on_the_cluster_equals_the_one_in_memory(cli, scheduler, kind):
    frame = messy(kind=kind)
    frame["x1"] -= 1e9
    frame.to_csv("table.csv", index=False)
    cli.json("ingest", "table.csv", *COLUMNS, "--out", "store", "--block-rows", 130)
    tolerances = dict.fromkeys(["ridge", "pooled", "arr", "pl-g", "ella:k=2"], 1e-9) | {
        "pl-l:k=2:sigma=1": 1e-5,
        "pl-f:smooth=true": 1e-5,
    }
    for method, tolerance in tolerances.items():
        cli.json("fit", "table.csv", *COLUMNS, "--method", method, "--out", "memory.json")
        cli.json("fit", "store", "--method", method, "--out", "cluster.json", "--scheduler", scheduler)
        np.testing.assert_allclose(
            scores_of("cluster.json", frame),
            scores_of("memory.json", frame),
            rtol=0,
            atol=tolerance,
            err_msg=method,
        )


def test_certifying_on_the_cluster_equals_certifying_in_memory(cli, scheduler):
    cli.json("synth", "--tasks", 60, "--dim", 3, "--out", "store", "--block-rows", 500)
    here, there = (cli.json("certify", "store", "--method", FIXED, *more) for more in ((), ("--scheduler", scheduler)))
    for section in ("held_out", "gain"):
        assert there[section] == pytest.approx(here[section])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_out_of_core_ingest_equals_ingest_in_memory(cli, scheduler, out_of_core, monkeypatch, suffix):
    monkeypatch.setattr(pieces, "_PIECE_ROWS", 45)
    frame = messy(80)
    frame.to_parquet("table.parquet", row_group_size=100)
    frame.to_csv("table.csv", index=False)
    small = cli.json("ingest", "table.csv", *COLUMNS, "--out", "small")
    out_of_core()
    large = cli.json(
        "ingest", f"table.{suffix}", *COLUMNS, "--out", "large", "--block-rows", 150, "--scheduler", scheduler
    )
    assert large["blocks"] >= 4
    assert [large[key] for key in ("tasks", "rows", "data_hash")] == [
        small[key] for key in ("tasks", "rows", "data_hash")
    ]
    assert not list(Path("large/staging").iterdir())


def _long_csv(monkeypatch, lines):
    monkeypatch.setattr(delimited, "_CHUNK_BYTES", 1_000)
    monkeypatch.setattr(spooling, "_JOB_BYTES", 1_000)
    Path("table.csv").write_bytes("\r\n".join(["Sales report", "task;day;note;y", *lines, ""]).encode("cp1252"))


# Only the first lines show that the day comes first and that a dot groups digits. Each key comes twice.
_LINES = [f'caf\xe9 {row % 7};{13 + row}/01/2020;"a;b";{row},5' for row in range(10)]
_LINES += [f'caf\xe9 {row % 7};0{1 + row % 9}/02/{2020 + row % 150};"a ""b""";1.{row:03}' for row in range(900)]
_LINES += _LINES[10:400:3]


@pytest.mark.parametrize("cell", ['"two\nlines"', "one line"])
def test_workers_parse_a_long_csv_as_one_process_does(cli, scheduler, client, out_of_core, monkeypatch, cell):
    lines = [
        *_LINES,
        f"other;01/01/2020;{cell};1",
        *(line.replace(";1.", ";2.") for line in _LINES[10:99]),
        "Total;;;7",
    ]
    _long_csv(monkeypatch, lines)
    monkeypatch.setattr(sharding, "DECIDING_CELLS", 50)
    options = ("table.csv", *COLUMNS, "--key", "day")
    here = cli.json("ingest", *options, "--out", "here")
    out_of_core()
    with get_task_stream(client) as stream:
        there = cli.json("ingest", *options, "--out", "there", "--scheduler", scheduler)
    jobs = sum(str(task["key"]).startswith("parse") for task in stream.data)
    assert jobs == 1 if "\n" in cell else jobs > 20
    assert (there["rows"], there["data_hash"]) == (here["rows"], here["data_hash"])
    assert len(here["notes"]) == 2
    assert [note.replace(f"{Path.cwd()}/", "") for note in there["notes"]] == here["notes"]


@pytest.mark.parametrize(
    ("line", "cause"), [("a;01/01/2020;x;many", "'many' is not a number"), ("a;1;2;3;4", "5 fields")]
)
def test_a_fault_far_down_a_csv_is_reported_with_its_line(cli, scheduler, out_of_core, monkeypatch, line, cause):
    _long_csv(monkeypatch, [*_LINES[:100], "", *_LINES[100:700], line, *_LINES[700:]])
    monkeypatch.setattr(sharding, "DECIDING_CELLS", 50)
    out_of_core()
    message = cli.refusal("ingest", "table.csv", *COLUMNS, "--out", "store", "--scheduler", scheduler)
    assert "line 704" in message and cause in message


def test_a_csv_that_only_the_driver_can_see_is_parsed_there(cli, scheduler, out_of_core):
    """Each process has its own /proc/self."""
    synthetic().to_csv("table.csv", index=False)
    here = cli.json("ingest", "table.csv", *COLUMNS, "--out", "here")
    out_of_core()
    there = cli.json("ingest", "/proc/self/cwd/table.csv", *COLUMNS, "--out", "there", "--scheduler", scheduler)
    assert there["data_hash"] == here["data_hash"]


def test_the_shuffle_counts_the_pieces_that_workers_have_read(cli, scheduler, out_of_core, monkeypatch):
    counted, counting = [], shuffle._counting_reads

    @contextmanager
    def kept(*arguments):
        with counting(*arguments) as reads:
            counted.append(reads)
            yield reads

    monkeypatch.setattr(shuffle, "_counting_reads", kept)
    for name in "abc":
        messy(20).assign(task=lambda rows, name=name: name + rows["task"].astype(str)).to_parquet(f"{name}.parquet")
    out_of_core()
    cli.json("ingest", "a.parquet", "b.parquet", "c.parquet", *COLUMNS, "--out", "store", "--scheduler", scheduler)
    assert list(map(len, counted)) == [3]


def test_a_fault_found_on_a_worker_gets_the_same_message(cli, scheduler, out_of_core, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_ROWS", 25)
    frame = synthetic()
    frame.assign(task=frame["task"].mask(frame.index == 333)).to_parquet("table.parquet", row_group_size=100)
    out_of_core()
    assert "row 334: the task is empty" in cli.refusal(
        "ingest", "table.parquet", *COLUMNS, "--out", "store", "--scheduler", scheduler
    )


def test_synth_gives_the_same_tasks_in_every_form_and_its_prior_is_recovered(cli, scheduler):
    size = ("--tasks", 2000, "--rows", 15, "--dim", 4, "--seed", 3)
    stored = cli.json("synth", *size, "--out", "store", "--block-rows", 8000, "--scheduler", scheduler)
    cli.json("synth", *size, "--out", "tasks.parquet")
    assert cli.json("ingest", "tasks.parquet", *COLUMNS, "--out", "again")["data_hash"] == stored["data_hash"]
    cli.json("fit", "store", "--method", "pl-f", "--out", "prior.json", "--scheduler", scheduler)
    np.testing.assert_allclose(load("prior.json").coef_, stored["truth"]["mean"], atol=0.03)
    np.testing.assert_allclose(load("prior.json").coef_std_, stored["truth"]["deviation"], atol=0.03)


def test_an_estimator_uses_a_client_that_it_is_handed(client):
    from distributed import get_task_stream

    frame = synthetic()
    with get_task_stream(client) as stream:
        there = LifelongRegressor(FIXED).fit(frame.drop(columns="y"), frame["y"], tasks="task", client=client)
    here = LifelongRegressor(FIXED).fit(frame.drop(columns="y"), frame["y"], tasks="task")
    assert any(task["key"].startswith("on_batch") for task in stream.data)
    np.testing.assert_allclose(there.prior_mean_, here.prior_mean_, atol=1e-9)


def test_a_store_that_the_workers_cannot_see(cli, scheduler):
    """Each process has an in-memory file system of its own."""
    cli.json("synth", "--out", "memory://only-here")
    assert "cannot see memory://only-here" in cli.refusal(
        "fit", "memory://only-here", "--out", "prior.json", "--scheduler", scheduler
    )


def test_a_forecast_that_the_workers_cannot_write_is_refused_before_the_fit(cli, scheduler, monkeypatch):
    monkeypatch.setattr(forecast, "_MOST_SUMMED_ROWS", 0)
    monkeypatch.setattr(Dataset, "learn", None)
    spiky_sales(8, 20, 0).to_csv("sales.csv", index=False)
    options = ("--time", "week", "--out", "memory://forecasts/", "--scheduler", scheduler)
    assert "cannot see memory://forecasts" in cli.refusal("forecast", "sales.csv", *COLUMNS, *options)


def test_workers_judge_a_new_file(cli, scheduler, monkeypatch):
    frame, options = spiky_sales(8, 31, 0), (*COLUMNS, "--time", "week", "--method", "pl-f", "--settle", 0)
    update = ("update", "inbox", "--store", "store", "--prior", "prior.json", "--no-prefect", *options)
    Path("inbox").mkdir()
    frame[frame["week"] < 30].to_csv("inbox/past.csv", index=False)
    cli.json(*update)
    frame[frame["week"] == 30].assign(y=1.0).to_csv("inbox/ones.csv", index=False)
    # In this process only.
    monkeypatch.setattr(intake, "_Judge", None)
    outcome = cli(*update, "--scheduler", scheduler)
    assert outcome.status == 3 and "absurd for their series" in outcome.err


def test_a_series_beyond_those_that_the_model_judges_is_checked_against_its_range(cli, monkeypatch):
    monkeypatch.setattr(intake, "_ENOUGH_TASKS", 2)
    frame, options = spiky_sales(8, 31, 0), (*COLUMNS, "--time", "week", "--method", "pl-f", "--settle", 0)
    update = ("update", "inbox", "--store", "store", "--prior", "prior.json", "--no-prefect", *options)
    Path("inbox").mkdir()
    frame[frame["week"] < 30].to_csv("inbox/past.csv", index=False)
    cli.json(*update)
    new = frame[frame["week"] == 30]
    new.assign(y=new["y"].mask(new["task"] == new["task"].max(), 1e9)).to_csv("inbox/new.csv", index=False)
    assert any("set aside 1 row with values that are absurd" in note for note in cli.json(*update)["notes"])


def test_an_update_parses_large_files_once(cli, scheduler, client, out_of_core):
    frame, options = synthetic(), (*COLUMNS, "--method", FIXED, "--settle", 0, "--no-prefect")
    Path("inbox").mkdir()
    frame[:200].to_csv("inbox/a.csv", index=False)
    frame[200:300].to_parquet("inbox/b.parquet")
    frame[300:].to_csv("inbox/c.csv", index=False)
    here = cli.json("update", "inbox", "--store", "here", "--prior", "here.json", *options)
    out_of_core()
    with get_task_stream(client) as stream:
        there = cli.json(
            "update", "inbox", "--store", "there", "--prior", "there.json", *options, "--scheduler", scheduler
        )
    assert not any(str(task["key"]).startswith("parse") for task in stream.data)
    assert there["store"]["data_hash"] == here["store"]["data_hash"]
    assert cli.json("forget", "there", "--file", "inbox/c.csv")["rows_removed"] == len(frame) - 300
    assert not list(Path("there/staging").iterdir())


def test_workers_fill_absent_periods_up_to_the_last_of_all_series(cli, scheduler, client, monkeypatch):
    monkeypatch.setattr(predict, "_CELLS_A_PARTITION", 50)
    frame = spiky_sales(8, 30, 0)
    frame.to_csv("sales.csv", index=False)
    cli.json("fit", "sales.csv", *COLUMNS, "--time", "week", "--absent", "zero", "--method", "pl-f", "--out", "p.json")
    frame[(frame["week"] < 25) | (frame["task"] == frame["task"].iloc[0])].to_csv("support.csv", index=False)
    frame[frame["week"] == 29].assign(week=30).drop(columns="y").to_csv("query.csv", index=False)
    command = ("predict", "p.json", "--support", "support.csv", "--query", "query.csv", "--out")
    assert cli.json(*command, "here.csv")["support_rows"] == len(frame)
    with get_task_stream(client) as stream:
        cli.json(*command, "there.csv", "--scheduler", scheduler)
    assert any("summary" in str(task["key"]) for task in stream.data)
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"))


@pytest.mark.parametrize("cluster", [("--workers", 1), ("--scheduler", "tcp://127.0.0.1:1")])
def test_a_cluster_without_the_required_encryption(cli, cluster):
    with dask.config.set({"distributed.comm.require-encryption": True}):
        assert "tls://" in cli.refusal("fit", "synthetic", "--out", "prior.json", *cluster)


def test_a_worker_with_another_version(cli):
    shutil.copytree(ROOT / "lifelong_dask", "other/lifelong_dask", ignore=shutil.ignore_patterns("__pycache__"))
    Path("other/lifelong_dask/_version.py").write_text('__version__ = "0.0.1"\n')
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        worker = [
            sys.executable,
            "-m",
            "dask",
            "worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        with running(worker, env=os.environ | {"PYTHONPATH": str(Path("other").resolve())}, stderr=subprocess.DEVNULL):
            assert "has version 0.0.1" in cli.refusal(
                "fit", "synthetic", "--out", "prior.json", "--scheduler", cluster.scheduler_address
            )


def test_a_scheduler_that_is_not_there(cli):
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        assert "Cannot reach" in cli.refusal(
            "fit", "synthetic", "--out", "prior.json", "--scheduler", f"tcp://127.0.0.1:{free_port()}"
        )


def test_short_calls_share_a_task_and_each_comes_back_once(client):
    with get_task_stream(client) as stream:
        results = list(DaskWorkers(client).stream(operator.neg, [(number,) for number in range(500)]))
    assert sorted(results) == [(number, -number) for number in range(500)]
    assert 2 < len(stream.data) < 100


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_sample_goes_to_the_workers_without_a_warning(client):
    sample, workers = bytes(20_000_000), DaskWorkers(client)
    assert workers.map(len, [sample]) == [len(sample)]
    assert list(workers.stream(len, [(sample,)])) == [(0, len(sample))]
