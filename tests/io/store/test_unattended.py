"""What a service meets when nobody watches: a prune during a write, kills, damaged caches and odd settings."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lifelong_dask import DamagedStoreError, InputError, LifelongRegressor, load, prune
from lifelong_dask.io.store.tasks import Store
from tests.helpers import COLUMNS, FIXED, fit, free_port, lifelong, synthetic

UPDATE = ("update", "inbox", "--store", "store", "--prior", "prior.json", "--no-prefect", "--settle", 0)


@pytest.fixture
def second_file(cli):
    frame = synthetic()
    Path("inbox").mkdir()
    frame[:240].to_csv("inbox/first.csv", index=False)
    cli.json(*UPDATE, *COLUMNS, "--method", "pl-g:sigma=10", "--folds", 3, "--features", "x1,x2")
    frame[240:].to_csv("inbox/second.csv", index=False)


def test_an_update_goes_on_with_the_settings_of_the_prior(cli, second_file):
    prior = cli.json(*UPDATE)["prior"]
    assert (prior["method"].startswith("pl-g"), prior["tasks"]) == (True, 40)
    assert "3-fold" in load("prior.json").choice_
    assert not cli.json(*UPDATE)["published"]
    cli.json(*UPDATE, "--method", "arr")
    assert "arr" in load("prior.json").choice_ and "3-fold" in load("prior.json").choice_


def test_a_prune_just_before_a_commit_loses_nothing(cli, second_file, monkeypatch):
    commit = Store.commit

    def prune_first(*arguments):
        monkeypatch.setattr(Store, "commit", commit)
        prune("store")
        return commit(*arguments)

    monkeypatch.setattr(Store, "commit", prune_first)
    assert "a prune" in cli(*UPDATE).err
    cli.json("verify", "store")
    assert cli.json(*UPDATE)["prior"]["tasks"] == 40


def test_what_a_killed_writer_left_is_cleared_by_the_next():
    def write(ending):
        code = "import os, pathlib; from lifelong_dask.io.store.files import replacing\n"
        code += f"with replacing(pathlib.Path('out/a.csv')) as draft: draft.write_text('x'); {ending}"
        subprocess.run([sys.executable, "-c", code], timeout=120)
        return [path.name for path in Path("out").iterdir()]

    assert len(write("os.kill(os.getpid(), 9)")) == 1
    assert write("pass") == ["a.csv"]


def test_a_kernel_runs_after_its_cache_was_emptied_and_without_compiling():
    code = "from lifelong_dask.core.numerics.arrays import *; print(sum_by_task(np.ones(3), np.array([0, 1, 3])))"

    def run(**settings):
        environment = os.environ | {"NUMBA_CACHE_DIR": "compiled"} | settings
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout

    first = run()
    assert [path.write_bytes(b"") for path in Path("compiled").rglob("*.nbi")]
    assert first == run() == run(NUMBA_DISABLE_JIT="1")


def test_a_prior_on_an_unreachable_s3_gives_one_message(monkeypatch):
    import fsspec

    settings = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "key": "a", "secret": "b"}
    settings["config_kwargs"] = {"retries": {"max_attempts": 0}, "region_name": "us-east-1"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    with pytest.raises(InputError, match=r"Cannot reach s3://bucket/prior\.json"):
        load("s3://bucket/prior.json")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"left_child=-?\d+", "left_child=0"),
        (r"split_feature=\d+", "split_feature=9999"),
        (r"num_leaves=\d+", "num_leaves=999"),
        (r"leaf_value=\S+ ", "leaf_value="),
        (r"(?s)threshold=.*", ""),
    ],
)
def test_malformed_trees_are_refused_on_loading(pattern, replacement):
    frame = synthetic()
    fit(LifelongRegressor("episodes", folds=2), frame.assign(y=3 * np.sign(frame["x1"]))).save("prior.json")
    document = json.loads(Path("prior.json").read_text())
    boosters = document["model"]["prior"]["boosters"]
    boosters[0] = re.sub(pattern, replacement, boosters[0], count=1)
    document["sha256"] = hashlib.sha256(json.dumps(document["model"]).encode()).hexdigest()
    Path("prior.json").write_text(json.dumps(document))
    with pytest.raises(DamagedStoreError, match="trees are malformed"):
        load("prior.json")


def test_an_absurd_horizon_is_refused(cli):
    assert "horizon cannot be" in cli.refusal("fit", "synthetic", "--time", "x1", "--horizon", 10**20, "--out", "p")


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["300MB", "360MB", "420MB"])
def test_a_worker_that_is_short_of_memory_ends_the_job_one_way_or_the_other(limit):
    synthetic().to_csv("table.csv", index=False)
    cluster = ("--workers", 1, "--memory-limit", limit)
    finished = lifelong("fit", "table.csv", *COLUMNS, "--method", FIXED, *cluster, "--out", "prior.json")
    assert finished.returncode == 0 or "--memory-limit" in finished.stderr
