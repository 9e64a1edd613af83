"""From an inbox to published forecasts, on a cluster whose machines share nothing but object storage."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest

from lifelong_dask.io.store.tasks import Store
from tests.helpers import LIFELONG, ROOT, wait_until
from tests.servers import tls_cluster

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")]
# With so many rows to forecast, the workers write them.
ROLES = ("--task", "store", "--time", "week", "--target", "sales", "--horizon", 7)
WEEKS = pd.date_range("2022-01-03", periods=128, freq="7D")


def sales(stores=3_000):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([[f"S{n:04}" for n in range(stores)], WEEKS], names=["store", "week"]).to_frame(
        False
    )
    frame["price"] = rng.uniform(4, 6, len(frame)).round(2)
    eta = np.repeat(rng.normal(5, 0.7, stores), len(WEEKS)) - 0.2 * frame["price"] + rng.normal(0, 0.1, len(frame))
    return frame.assign(sales=np.exp(eta).round(1))


def test_a_cluster_gives_what_one_process_does(bucket, monkeypatch, cli):
    frame, s3, own = sales(), fsspec.filesystem("s3"), Path("driver").resolve()
    (own / "inbox").mkdir(parents=True)

    def put(rows, name):
        for folder in (bucket, own):
            (rows.to_csv if name.endswith(".csv") else rows.to_parquet)(f"{folder}/{name}", index=False)

    def both(*command):
        """Its results on the cluster and in this process. @ stands for the bucket, or for a folder on the disk."""
        words = [str(word).replace("@", bucket) for word in command]
        settings = {"LIFELONG_HOME": own / "home", "TMPDIR": own, "LIFELONG_MEMORY_BUDGET": "2MB", "PYTHONPATH": ROOT}
        driver = ["env", *(f"{name}={value}" for name, value in settings.items()), sys.executable]
        driver += ["-m", "tests.io.cluster.counted", *words, "--scheduler", address, "--json"]
        finished = subprocess.run(driver, cwd=own, capture_output=True, text=True, timeout=900, check=False)
        assert finished.returncode == 0, finished.stderr
        fetched = json.loads((own / "bytes.json").read_text())
        stored = sum(s3.du(f"{bucket}/store/{block['path']}") for block in blocks())
        share = (fetched.get("store", 0) + fetched.get("inbox", 0)) / stored
        print(
            f"{command[0]}: the driver read {share:.1%} of the store's {stored:,} bytes. In all: {fetched}",
            file=sys.__stdout__,
        )
        assert share < 0.05
        return json.loads(finished.stdout), cli.json(*(str(word).replace("@", str(own)) for word in command))

    def blocks():
        return [block.model_dump() for block in Store.open(f"{bucket}/store").blocks]

    def assert_same(name, *keys):
        there, here = (
            pd.read_parquet(f"{folder}/{name}").sort_values(list(keys), ignore_index=True) for folder in (bucket, own)
        )
        pd.testing.assert_frame_equal(there, here, rtol=1e-4)
        return there

    with tls_cluster(monkeypatch, own) as (address, workers):
        update = ("update", "@/inbox", "--store", "@/store", "--prior", "@/prior.json", "--no-prefect", "--settle", 0)
        put(frame[frame["week"] < WEEKS[60]], "inbox/2022.csv")
        put(frame[frame["week"].between(WEEKS[60], WEEKS[119])], "inbox/2023.parquet")

        both(*update, *ROLES, "--block-rows", 60_000)
        put(frame[frame["week"] == WEEKS[120]], "inbox/latest.csv")
        there, here = both(*update, "--block-rows", 60_000)
        assert there["published"] and there["store"]["data_hash"] == here["store"]["data_hash"]

        put(frame[frame["week"] > WEEKS[120]].drop(columns="sales"), "plans.csv")
        logged = Path("scheduler/log").read_text().count("Receive client connection")

        def kill_a_busy_worker():
            worker = psutil.Process(workers[0].pid)
            wait_until(lambda: Path("scheduler/log").read_text().count("Receive client connection") > logged)
            wait_until(lambda: worker.cpu_percent(0.2) > 25)
            worker.kill()

        (killer := threading.Thread(target=kill_a_busy_worker)).start()
        both("forecast", "@/prior.json", "--history", "@/store", "--future", "@/plans.csv", "--out", "@/forecast/")
        killer.join()
        assert workers[0].poll() is not None
        assert len(assert_same("forecast", "store", "week")) == 21_000 and len(s3.glob(f"{bucket}/forecast/part-*")) > 1

        # These sales are log-normal. As normal ones they have a flat likelihood, on which two searches end 10⁻⁴ apart.
        both("fit", "@/store", "--method", "pl-f", "--family", "positive", "--out", "@/linear.json")
        both("predict", "@/linear.json", "--support", "@/store", "--query", "@/plans.csv", "--out", "@/predicted/")
        assert_same("predicted", "store", "week")
        there, here = both(
            "backtest",
            "@/store",
            "--method",
            "pretrained",
            "--origins",
            2,
            "--known",
            "price",
            "--out",
            "@/back.parquet",
        )
        assert there["wape"] == pytest.approx(here["wape"], rel=1e-5) and there["wape"] < there["naive"]["last"]["wape"]
        assert_same("back.parquet", "origin", "store", "week")

        refusal = subprocess.run(
            [*LIFELONG, "verify", f"{bucket}/store", "--scheduler", address.replace("tls", "tcp")],
            capture_output=True,
            text=True,
            check=False,
        )
        assert (refusal.returncode, refusal.stderr.count("\n"), "tls://" in refusal.stderr) == (2, 1, True)
    assert not s3.glob(f"{bucket}/.lifelong-scratch*/**")
    assert "no bucket 'taks'" in cli.refusal("ingest", own / "inbox", *ROLES, "--out", "s3://taks/store")
    assert not s3.exists("taks")
