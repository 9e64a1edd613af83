import contextlib
import hashlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from lifelong_dask import load
from lifelong_dask.catalogue.synthetic import Environment
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import Design, MemoryTasks
from lifelong_dask.families.binary import Binary
from lifelong_dask.families.gaussian import Gaussian

ROOT = Path(__file__).parents[1]
LIFELONG = [sys.executable, "-m", "lifelong_dask"]
COLUMNS = ("--task", "task", "--target", "y")
FIXED = "pl-g:C=3:sigma=10"


def batch_of(tasks):
    return Batch.of(np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks]), [len(y) for _, y in tasks])


def source_of(tasks, classification=False):
    batch = batch_of(tasks)
    spreads = np.where(np.ptp(batch.X, axis=0) > 0, batch.X.std(axis=0), 0.0)
    return MemoryTasks(
        batch,
        Design(
            Binary() if classification else Gaussian(),
            batch.X.mean(axis=0),
            spreads,
            spreads > 0,
            batch.y.mean(),
            batch.y.std() or 1.0,
        ),
    )


def synthetic(**options):
    rows = Environment(**{"tasks": 40, "rows": 12, "dim": 3} | options).table()
    return pd.DataFrame(
        {"task": rows.tasks.to_pandas()} | {name: column.values for name, column in rows.columns.items()}
    )


def messy(tasks=40, seed=0, **options):
    """Ragged, shuffled, and with a category, a date, a large offset and missing values."""
    rng = np.random.default_rng(seed)
    frame = (
        synthetic(tasks=tasks, seed=seed, **options).sample(frac=0.8, random_state=seed).reset_index(drop=True).round(4)
    )
    frame["colour"] = rng.choice(["red", "green", "blue", None], len(frame), p=[0.5, 0.3, 0.15, 0.05])
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, len(frame)), "D")
    frame["x1"] += 1e9
    frame.loc[rng.random(len(frame)) < 0.1, "x2"] = np.nan
    frame.loc[rng.random(len(frame)) < 0.03, "y"] = np.nan
    return frame


def fit(estimator, frame):
    return estimator.fit(frame.drop(columns=["task", "y"]), frame["y"], tasks=frame["task"])


def scores_of(prior, frame):
    """What a saved prior predicts for the frame, after adapting to its first rows."""
    model, support = load(prior), frame.dropna(subset="y").head(6)
    task = model.adapt(support, support["y"])
    return task.decision_function(frame) if hasattr(task, "classes_") else task.predict(frame)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([str(part) for part in command], **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process)


def lifelong(*arguments, **options):
    return subprocess.run([*LIFELONG, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
