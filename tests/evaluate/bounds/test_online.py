import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifelong_dask.evaluate.bounds.classical import mistake_bound, widest_margin
from lifelong_dask.models.paper.perceptron import perceive
from tests.helpers import COLUMNS, LIFELONG, running, synthetic


@given(st.integers(0, 2**16), st.integers(1, 6), st.integers(1, 60), st.sampled_from([0.0, 0.3, 5.0, -5.0]))
def test_the_perceptron_never_exceeds_its_bound(seed, dim, rows, length):
    rng = np.random.default_rng(seed)
    X, truth = rng.normal(size=(rows, dim)), rng.normal(size=dim)
    y, start = np.sign(X @ truth), length * (truth + 0.3 * rng.normal(size=dim))
    direction, margin = widest_margin(X, y)
    assert margin >= (y * (X @ truth)).min() / np.linalg.norm(truth) - 1e-9
    radius = np.linalg.norm(X, axis=1).max()
    bound = mistake_bound(start, direction, margin, radius)
    # Many passes, so that the mistakes have room to reach the bound.
    assert (perceive(start.copy(), np.tile(X, (30, 1)), np.tile(y, 30)) != np.tile(y, 30)).sum() <= bound + 1e-9
    lengths = radius**2 / (2 * margin) * (1 + np.geomspace(1e-4, 1e4, 4000))
    searched = (np.square(start - lengths[:, None] * direction).sum(axis=1) / (2 * lengths * margin - radius**2)).min()
    assert bound == pytest.approx(searched, rel=1e-3, abs=1e-3)


def test_the_bound_is_attained_on_orthogonal_rows():
    X, y = np.eye(5), -np.ones(5)
    assert (
        (perceive(np.zeros(5), X, y) != y).sum()
        == 5
        == pytest.approx(mistake_bound(np.zeros(5), *widest_margin(X, y), 1.0))
    )


def test_a_prior_saves_mistakes(cli):
    frame = synthetic(tasks=41, rows=60, dim=12, kind="classification", spread=0.15, noise=0.0)
    frame[:-60].to_csv("history.csv", index=False)
    frame[-60:].to_csv("stream.csv", index=False)
    cli.json("fit", "history.csv", *COLUMNS, "--method", "pl-g", "--out", "prior.json")
    warm, cold = (
        cli.json("online", "stream.csv", "--prior", "prior.json", "--out", "log.csv", *more)
        for more in ((), ("--from-zero",))
    )
    assert warm["mistakes"] < cold["mistakes"] == pd.read_csv("log.csv")["mistake"].sum() <= cold["mistake_bound"]
    assert (warm["start"], cold["start"]) == ("prior", "zero")


def test_labels_must_be_plain_or_named(cli):
    pd.DataFrame({"colour": ["red", "blue", "red"], "y": ["cat", "dog", "dog"]}).to_csv("stream.csv", index=False)
    assert "--positive" in cli.refusal("online", "stream.csv", "--target", "y")
    assert "same class" in cli.refusal("online", "stream.csv", "--target", "y", "--positive", "bird")
    assert "not separable" in cli.text("online", "stream.csv", "--target", "y", "--positive", "dog")


def test_standard_input_is_answered_row_by_row():
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "bufsize": 1,
    }
    with running([*LIFELONG, "online", "-", "--target", "y", "--out", "-"], **pipes) as process:
        process.stdin.write("x;y\n")
        assert process.stdout.readline() == "row,prediction,label,mistake\n"
        for row, answer in (("-2;no", "1,positive,no,1"), ("-1,5;no", "2,no,no,0"), ("3;yes", "3,yes,yes,0")):
            process.stdin.write(row + "\n")
            assert process.stdout.readline().strip() == answer
        assert "1 mistake in 3 rows" in process.communicate(timeout=60)[1]
