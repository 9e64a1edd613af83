from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lifelong_dask import load
from tests.helpers import COLUMNS, FIXED, messy

pytestmark = pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")
PREDICT = ("predict", "prior.json", "--query", "query.csv", "--support", "support.csv", "--out", "out.csv")


@pytest.fixture
def files(cli):
    def write(kind="regression", method="pl-f"):
        frames = [messy(tasks, seed, kind=kind) for tasks, seed in ((30, 0), (6, 1))]
        if kind == "classification":
            frames = [frame.assign(y=frame["y"].map({0: "stay", 1: "leave"})) for frame in frames]
        history, new = frames
        history.to_csv("history.csv", index=False)
        cli.json(
            "fit",
            "history.csv",
            *COLUMNS,
            "--method",
            method,
            "--out",
            "prior.json",
            "--task-models",
            "models.csv",
        )
        support, query = (
            new[:25][lambda rows: rows["task"] != "t0000002"],
            new[25:].drop(columns="y").iloc[:, ::-1].reset_index(drop=True),
        )
        support.to_csv("support.csv", index=False)
        query.to_csv("query.csv", index=False)
        return support, query

    return write


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_many_tasks_in_one_call_equal_the_estimator(cli, files, kind):
    support, query = files(kind)
    assert cli.json(*PREDICT, "--level", 0.8)["tasks_without_support"] == 1
    written = pd.read_csv("out.csv")
    pd.testing.assert_frame_equal(written[query.columns], pd.read_csv("query.csv"))
    for name, rows in query.groupby("task"):
        own = support[support["task"] == name]
        task, ours = load("prior.json").adapt(own, own["y"]), written.loc[rows.index]
        if kind == "regression":
            np.testing.assert_allclose(
                ours[["prediction", "lower", "upper"]].T,
                [task.predict(rows), *task.predict_interval(rows, 0.8)],
                atol=1e-6,
            )
        else:
            assert (task.classes_[1], ours["prediction"].tolist()) == ("stay", task.predict(rows).tolist())
            np.testing.assert_allclose(ours["probability"], task.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_out_of_core_from_a_store_equals_in_memory(cli, files, scheduler, out_of_core, kind):
    files(kind)
    cli.json(*PREDICT)
    cli.json("ingest", "support.csv", *COLUMNS, "--out", "store", "--block-rows", 10)
    out_of_core()
    cli.json(*PREDICT, "--support", "store", "--out", "large.csv", "--scheduler", scheduler)
    pd.testing.assert_frame_equal(pd.read_csv("large.csv"), pd.read_csv("out.csv"))


def test_one_task_needs_no_task_column(cli, files):
    support, query = files(method=FIXED)
    query.drop(columns="task").to_csv("query.csv", index=False)
    assert "several tasks" in cli.refusal(*PREDICT)
    own = support[support["task"] == "t0000001"]
    own.to_csv("support.csv", index=False)
    cli.json(*PREDICT)
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(written["prediction"], load("prior.json").adapt(own, own["y"]).predict(query), atol=1e-6)
    assert "lower" not in written


def test_the_training_tasks_models_can_be_written(files):
    files()
    own = pd.read_csv("history.csv").query("task == 't0000004'")
    np.testing.assert_allclose(
        pd.read_csv("models.csv", index_col="task").loc["t0000004"][:-1],
        load("prior.json").adapt(own, own["y"]).coef_,
        atol=1e-6,
    )


def test_no_cell_becomes_a_formula(cli, files):
    _, query = files()
    query[:5].assign(**{"=head": ["=1+1", "@x", "-2+3", "\t=cmd", "-1.5"]}).to_csv("query.csv", index=False)
    cli.json(*PREDICT)
    assert pd.read_csv("out.csv", dtype=str)["'=head"].tolist() == [
        "'=1+1",
        "'@x",
        "'-2+3",
        "'\t=cmd",
        "-1.5",
    ]


def test_a_failed_command_leaves_the_earlier_output(cli, files):
    support, query = files("classification")
    Path("out.csv").write_text("earlier")
    support.assign(y="perhaps").to_csv("support.csv", index=False)
    assert "line 2: the label 'perhaps'" in cli.refusal(*PREDICT)
    support.to_csv("support.csv", index=False)
    query.drop(columns="x2").to_csv("query.csv", index=False)
    assert "has no column 'x2'" in cli.refusal(*PREDICT)
    assert "cannot be its output" in cli.refusal(*PREDICT, "--out", "query.csv")
    assert "not a prior" in cli.refusal("fit", "history.csv", *COLUMNS, "--out", "out.csv")
    assert Path("out.csv").read_text() == "earlier"


def test_what_was_said_about_the_training_file_holds_for_later_ones(cli):
    frame = messy(kind="classification").dropna(subset="y")
    frame.assign(x2=frame["x2"].fillna(-999), y=frame["y"].map({0: "EU", 1: "NA"})).to_csv("support.csv", index=False)
    assert "--categorical" in cli.refusal("fit", "support.csv", *COLUMNS, "--out", "prior.json")
    cli.json(
        "fit",
        "support.csv",
        *COLUMNS,
        "--missing=-999",
        "--categorical",
        "y",
        "--method",
        FIXED,
        "--out",
        "prior.json",
    )
    frame.iloc[[0, 0]].assign(x2=[-999, None]).to_csv("query.csv", index=False)
    assert cli.json(*PREDICT)["support_rows"] == (frame["task"] == frame["task"].iloc[0]).sum()
    assert pd.read_csv("out.csv")["probability"].nunique() == 1
