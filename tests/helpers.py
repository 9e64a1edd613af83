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
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov

from lifelong_dask import LifelongClassifier, LifelongRegressor, load
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.families.binary import Binary
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.sources import Design, MemoryTasks
from lifelong_dask.io.catalogue.synthetic import Environment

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


FAMILIES = ["gaussian", "positive", "heavy", "count", "binary", "multiclass", "ordinal"]


def panel(family="gaussian", tasks=30, rows=14, seed=0, drift=0.3, curve=0.0):
    """Tasks that drift and share a drift, in regions, with crossed items. Times have gaps and ties."""
    rng = np.random.default_rng(seed)
    shape = (tasks, rows)
    gaps = rng.choice([0, 1, 1, 1, 2], shape)
    t = np.cumsum(gaps, axis=1)
    x = rng.normal(size=shape).round(3)
    item = rng.integers(8, size=shape)
    region = np.arange(tasks) % 5
    eta = rng.normal(0, 0.5, (tasks, 1)) + rng.normal(0.8, 0.2, (tasks, 1)) * x + curve * (np.abs(x) < 0.6)
    eta += drift * (np.cumsum(np.sqrt(gaps) * rng.normal(size=shape), axis=1) + np.sin(t / 2))
    eta = (eta + np.linspace(-0.5, 0.5, 8)[item] + np.linspace(-0.8, 0.8, 5)[region, None]).ravel()
    noise = rng.normal(size=len(eta))
    latent = 2 * eta + rng.logistic(size=len(eta))
    y = {
        "gaussian": eta + 0.3 * noise,
        "positive": np.exp(eta + 0.3 * noise),
        "heavy": eta + 0.2 * rng.standard_t(3, len(eta)),
        "count": rng.poisson(np.exp(1 + eta + 0.2 * noise)),
        "binary": np.where(latent > 0, "yes", "no"),
        "multiclass": np.array(["red", "green", "blue"])[np.digitize(latent, [-1, 1])],
        "ordinal": np.digitize(latent, [-2, 0, 2]),
    }[family]
    ids = np.repeat([f"s{seed}-{task:04}" for task in range(tasks)], rows)
    groups = {"item": np.char.add("i", item.ravel().astype(str)), "region": np.repeat(region, rows)}
    return pd.DataFrame({"task": ids, "t": t.ravel(), "x": x.ravel(), **groups, "y": y})


def estimator_for(family, method="pl-f", **options):
    kind = LifelongClassifier if family in FAMILIES[4:] else LifelongRegressor
    return kind(method, family=family, **options)


def fit_panel(estimator, frame, **options):
    unused = [name for name in ("item", "region") if name not in (estimator.groups or ())]
    return estimator.fit(frame.drop(columns=["y", *unused]), frame["y"], "task", **options)


def outputs(model, frame):
    return (
        model.predict_proba(frame)
        if hasattr(model, "classes_")
        else np.column_stack([model.predict(frame), *model.predict_interval(frame)])
    )


def quick_for(values, *quick):
    """Parameters of which only some run in `make test`, and the others in `make test-slow`."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]


def dense_covariance(drift, one, other):
    """From the matrix exponential of the differential equation, with none of the filter's formulas."""
    A = np.array([[-drift.reversion, 1.0], [0.0, -drift.damping]])
    P = solve_continuous_lyapunov(A, -np.diag([drift.level_sd**2, 2 * drift.damping * drift.slope_sd**2]))
    lags = np.abs(np.subtract.outer(one, other))
    distinct, places = np.unique(lags, return_inverse=True)
    return np.array([(expm(A * lag / drift.step) @ P)[0, 0] for lag in distinct])[places].reshape(lags.shape)
