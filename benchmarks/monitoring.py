"""What whole updates hold back, and how often the alarm rings, on spiky sales and on the juice panel."""

import sys
import tempfile
import warnings
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd

import lifelong_dask
from benchmarks.common import target
from benchmarks.panels import FOLDER
from tests.sales import RUINS, spiky_sales


def _update(rows: pd.DataFrame, name: object, **options: Any) -> Any:
    Path("inbox").mkdir(exist_ok=True)
    rows.to_parquet(f"inbox/{name}.parquet")
    return lifelong_dask.update("inbox", "store", "prior.json", prefect=False, settle=0, **options)


def _held_back(rows: pd.DataFrame, name: object) -> bool:
    """An ordinary week that is held back is then forced through, as its user would."""
    if held := _update(rows, name)["held_back"]:
        lifelong_dask.update("inbox", "store", "prior.json", prefect=False, settle=0, force=True)
    return bool(held)


def gate(tasks: int, streams: int, weeks: int) -> None:
    """Each stream has 60 weeks of history. Its first new week also arrives ruined in each way."""
    ordinary, passed = 0, Counter[str]()
    for seed in range(streams):
        frame = spiky_sales(tasks, 60 + weeks, seed)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _update(frame[frame["week"] < 60], "history", task="task", target="y", time="week", horizon=1)
            for name, ruin in RUINS.items():
                rows = frame[frame["week"] == 60]
                if _update(rows.assign(y=ruin(rows["y"].to_numpy())), 60)["published"]:
                    passed[name] += 1
                    lifelong_dask.rollback("prior.json")
            ordinary += sum(_held_back(frame[frame["week"] == week], week) for week in range(60, 60 + weeks))
    print(f"{tasks} tasks: of {streams * len(RUINS)} ruined weeks, these passed: {dict(passed)}")
    target(f"{tasks} tasks: ordinary weeks held back, of {streams * weeks}", ordinary, at_most=streams * weeks / 100)


def juice() -> None:
    frame = pd.read_parquet(FOLDER.resolve() / "juice.parquet")
    weeks = sorted(frame["date"].unique())[-30:]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        roles = {"task": "series", "target": "y", "time": "date", "groups": "store,brand", "horizon": 1}
        _update(frame[frame["date"] < weeks[0]], "history", **roles)
        ones = _update(frame[frame["date"] == weeks[0]].assign(y=1.0), 0)
        print("juice, a week of ones:", ones["reason"], flush=True)
        held = [place for place, week in enumerate(weeks) if _held_back(frame[frame["date"] == week], place)]
    print(f"juice: of the last 30 weeks, {len(held)} were held back: {held}")


def alarm(streams: int = 40) -> None:
    false, early = 0, 0
    for seed in range(streams):
        frame = spiky_sales(8, 112, seed)
        past, later = frame[frame["week"] < 60], frame[frame["week"] >= 60]
        model = lifelong_dask.LifelongRegressor(time="week", horizon=1).fit(past[["task", "week"]], past["y"], "task")
        false += model.evaluate(later, later["y"])["alarm"]
        first = later[later["week"] < 64]
        early += model.evaluate(first, 3 * first["y"])["alarm"]
    target(f"share of {streams} unchanged streams of 52 weeks that ring", false / streams, at_most=0.05)
    print(f"tripled sales ring within four weeks in {early} of {streams} streams")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts: dict[str, Any] = {
        "few": lambda: gate(8, 10, 20),
        "many": lambda: gate(300, 1, 10),
        "juice": juice,
        "alarm": alarm,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
