"""Each feature's time through each interface, and how time and memory grow with ten times the input."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import lifelong_dask
from benchmarks.common import one_core, target, timed

_ROLES = {"task": "store", "time": "week", "target": "sales"}
_COLUMNS = ["store", "week", "price", "region"]
_PEAK_OF_CHILD = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class _Size(NamedTuple):
    series: int = 100
    weeks: int = 80
    horizon: int = 4
    categories: int = 8


def _write(size: _Size) -> None:
    """Weekly sales with a season, a price and a region: the past, the plans, and what then happened."""
    rng, periods = np.random.default_rng(7), size.weeks + size.horizon
    weeks = pd.date_range("2005-01-03", periods=periods, freq="7D")
    rows = pd.MultiIndex.from_product([np.arange(size.series), weeks], names=["store", "week"]).to_frame(index=False)
    regions = rows["store"] % size.categories
    rows = rows.assign(price=rng.uniform(4, 6, len(rows)).round(2), region=regions.map("r{}".format))
    level = rng.normal(5, 0.7, (size.series, 1)) + rng.normal(0, 0.02, (size.series, periods)).cumsum(axis=1)
    eta = (level + 0.2 * np.sin(2 * np.pi * np.arange(periods) / 52.18)).ravel() - 0.2 * rows["price"]
    rows["sales"] = np.exp(eta + rng.normal(0, 0.2, size.categories)[regions] + rng.normal(0, 0.1, len(rows))).round(1)
    later = rows["week"] >= weeks[size.weeks]
    Path("inbox").mkdir()
    rows[~later].to_csv("inbox/past.csv", index=False)
    rows[later].to_csv("later.csv", index=False)
    rows[later].drop(columns="sales").to_csv("plans.csv", index=False)


def _command(name: str, first: str, *second: str, **options: Any) -> float:
    """Gives its peak memory in GB."""
    words = [name, first, *second]
    for key, value in options.items():
        words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
    # A child's own record of its peak starts from this process's, so a small process stands between.
    command = [sys.executable, "-c", _PEAK_OF_CHILD, sys.executable, "-m", "lifelong_dask", *words]
    return int(subprocess.check_output(command).split()[-1]) / 1e6


def _function(name: str, *arguments: str, no_prefect: bool = False, **options: Any) -> None:
    getattr(lifelong_dask, name)(*arguments, **options, **({"prefect": False} if no_prefect else {}))


def _through(call: Callable[..., Any], size: _Size, name: str) -> dict[str, float]:
    past, prior, roles = "inbox/past.csv", f"{name}.json", _ROLES | {"horizon": size.horizon}
    plans = {"future": "plans.csv", "out": "out.csv"}
    steps = {
        "ingest": lambda: call("ingest", past, out=f"{name}.zarr", **_ROLES),
        "fit": lambda: call("fit", past, out=prior, keep_tasks=True, **roles),
        "forecast from a prior": lambda: call("forecast", prior, **plans),
        "totals": lambda: call("forecast", prior, total_by="region", **plans),
        "forecast with `pretrained`": lambda: call("forecast", past, method="pretrained", **roles, **plans),
        "predict": lambda: call("predict", prior, query="plans.csv", out="out.csv"),
        "explain": lambda: call("explain", prior),
        "evaluate": lambda: call("evaluate", prior, "later.csv"),
        "backtest from one origin": lambda: call("backtest", past, origins=1, known="price", **roles),
        "update": lambda: _update(call, name, roles | {"no_prefect": True}),
    }
    return {feature: timed(step)[0] for feature, step in steps.items()}


def _update(call: Callable[..., Any], name: str, options: dict[str, Any]) -> None:
    call("update", "inbox", store=f"{name}-updated.zarr", prior=f"{name}-updated.json", settle=0, **options)


def _estimator(size: _Size) -> dict[str, float]:
    past, later = (pd.read_csv(name, parse_dates=["week"]) for name in ("inbox/past.csv", "later.csv"))
    model, quick = (
        lifelong_dask.LifelongRegressor(method, time="week", horizon=size.horizon) for method in ("auto", "pretrained")
    )
    plans = later[_COLUMNS]
    steps: dict[str, Callable[[], Any]] = {
        "fit": lambda: model.fit(past[_COLUMNS], past["sales"], "store"),
        "forecast from a prior": lambda: model.forecast(future=plans),
        "totals": lambda: model.predict_total(plans, by="region"),
        "forecast with `pretrained`": lambda: quick.fit(past[_COLUMNS], past["sales"], "store").forecast(future=plans),
        "predict": lambda: model.predict(plans),
        "explain": model.summary,
        "evaluate": lambda: model.evaluate(plans, later["sales"]),
    }
    return {feature: timed(step)[0] for feature, step in steps.items()}


def features() -> None:
    found = []
    # The first size only compiles the kernels and loads the libraries.
    for size in (_Size(series=20), _Size(), _Size(series=1_000)):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _write(size)
            seconds = {"function": _through(_function, size, "function")}
            if size.series > 20:
                seconds |= {"command": _through(_command, size, "command"), "estimator": _estimator(size)}
                seconds["flow"] = {"update": timed(_update, _command, "flow", _ROLES | {"horizon": size.horizon})[0]}
                found.append(pd.DataFrame(seconds))
    print(pd.concat(found, axis="columns", keys=["100 series", "1,000 series"]).round(2).to_string(na_rep=""))
    target("the largest growth at ten times the series", (found[1] / found[0]).max(axis=None), at_most=10)


def growth() -> None:
    """Of `forecast` from a table, which fits first."""
    small, found = _Size(series=400, weeks=60, categories=30), {}
    sizes = {"none": small} | {name: small._replace(**{name: 10 * size}) for name, size in small._asdict().items()}
    for name, size in sizes.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _write(size)
            options = _ROLES | {"horizon": size.horizon, "future": "plans.csv", "out": "out.csv"}
            found[name] = seconds, peak = timed(_command, "forecast", "inbox/past.csv", **options)
        print(f"{size}: {seconds:.1f} s, {peak:.2f} GB")
        if name != "none":
            target(f"    ten times the {name}: time", seconds / found["none"][0], at_most=10)
            target(f"    ten times the {name}: memory", peak / found["none"][1], at_most=10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["features", "growth"])
    with one_core(), warnings.catch_warnings(action="ignore"):
        for part in parser.parse_args().parts:
            {"features": features, "growth": growth}[part]()
