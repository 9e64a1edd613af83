"""Scores the default and `pretrained` on tasks of fev-bench, against Chronos-2's published scores, on one core.

LIFELONG_FEV names a folder with `tasks.json` and the tasks' Parquet files. With `--chronos`, that model runs too, for
its time. It needs the package chronos-forecasting, and downloads its weights.
"""

import argparse
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import one_core, target
from lifelong_dask import LifelongRegressor
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.quantiles import pinball

DECILES = np.arange(1, 10) / 10
FOLDER = Path(os.environ.get("LIFELONG_FEV", "data/fev"))
# A model is fitted again once the history has grown by this factor. In between it observes.
_REFIT = 1.25
_CHRONOS_CONTEXT = 2_048

Task = dict[str, Any]


class Window(NamedTuple):
    history: pd.DataFrame
    future: pd.DataFrame


Forecaster = Callable[[Window], Floats]


def windows(task: Task) -> Iterator[Window]:
    """Each target of each id is a series. A cutoff is a date, or a number of rows before each series' end."""
    covariates = [*task["known"], *task["past"], *task["static"]]
    rows = pd.read_parquet(FOLDER / task["file"]).rename(columns={"timestamp": "time"})
    rows = rows.melt(["id", "time", *covariates], task["targets"], "measure", "y").astype({"y": float})
    rows["series"] = rows.pop("id").astype(str) + "|" + rows["measure"]
    by_series = rows.groupby("series", sort=False)
    number, size = by_series.cumcount(), by_series["y"].transform("size")
    for cutoff in task["cutoffs"]:
        shown = (
            size + cutoff
            if isinstance(cutoff, int)
            else (rows["time"] <= cutoff).groupby(rows["series"]).transform("sum")
        )
        scored = (shown >= task["min_context"]) & (size - shown >= task["horizon"])
        yield Window(rows[scored & (number < shown)], rows[scored & (number - shown).between(0, task["horizon"] - 1)])


class Ours:
    def __init__(self, method: str, task: Task) -> None:
        self._model = LifelongRegressor(method, time="time", horizon=task["horizon"], past=task["past"])
        self._asked = ["series", "time", *task["known"], *task["static"]]
        self._given, self._fitted_rows, self._seen = [*self._asked, *task["past"]], 0, np.empty(0, dtype=np.int64)

    def __call__(self, window: Window) -> Floats:
        history = window.history
        if len(history) > _REFIT * self._fitted_rows:
            self._model, self._fitted_rows = self._model.fit(history[self._given], history["y"], "series"), len(history)
        else:
            new = history[~np.isin(history.index, self._seen, kind="table")]
            self._model = self._model.observe(new[self._asked], new["y"])
        self._seen = history.index.to_numpy()
        return self._model.predict_quantiles(window.future[self._asked], DECILES.tolist())


@cache
def _pipeline() -> Any:
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(task: Task) -> Forecaster:
    pipeline, asked = _pipeline(), ["series", "time", *task["known"]]

    def forecast(window: Window) -> Floats:
        context = window.history.groupby("series").tail(_CHRONOS_CONTEXT)[[*asked, *task["past"], "y"]]
        names = {"id_column": "series", "timestamp_column": "time", "target": "y"}
        future = window.future[asked] if task["known"] else None
        found = pipeline.predict_df(
            context, future, prediction_length=task["horizon"], quantile_levels=DECILES.tolist(), **names
        )
        return window.future[["series", "time"]].merge(found, how="left")[list(map(str, DECILES))].to_numpy()

    return forecast


def measure(task: Task, forecaster: Forecaster) -> dict[str, float]:
    """The scaled quantile loss is averaged over each target in each window, as fev does."""
    parts, seconds = [], 0.0
    for history, future in windows(task):
        began = time.process_time()
        errors = future["y"].to_numpy()[:, None] - forecaster(Window(history, future))
        seconds += time.process_time() - began
        changes = history.groupby("series")["y"].diff(task["seasonality"]).abs().groupby(history["series"]).mean()
        scales = future["series"].map(changes)
        found = {
            "loss": 2 * pinball(errors, DECILES).mean(axis=1) / scales,
            "coverage": (errors[:, 0] >= 0) & (errors[:, -1] <= 0),
        }
        parts.append(pd.DataFrame(found)[(scales > 0) & future["y"].notna()].groupby(future["measure"]).mean())
    means = pd.concat(parts).mean()
    return {"ratio": means["loss"] / task["published"]["Chronos-2"], "coverage": means["coverage"], "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--methods", default="auto,pretrained")
    parser.add_argument("--chronos", action="store_true")
    options = parser.parse_args()
    if not (FOLDER / "tasks.json").exists():
        print(f"Left out, since there is no {FOLDER / 'tasks.json'}. LIFELONG_FEV names the folder.")
        return
    tasks, results = json.loads((FOLDER / "tasks.json").read_text()), {}
    ways: dict[str, Callable[[Task], Forecaster]] = {
        method: partial(Ours, method) for method in options.methods.split(",") if method
    }
    ways |= {"chronos-2": chronos} if options.chronos else {}
    with one_core(), warnings.catch_warnings(action="ignore"):
        # Loads the libraries and the kernels.
        for way in ways.values():
            way(tasks["ETT_1W"])(next(windows(tasks["ETT_1W"])))
        for name in options.tasks or tasks:
            for label, way in ways.items():
                results[name, label] = measure(tasks[name], way(tasks[name]))
                print(
                    name,
                    label,
                    {key: round(float(value), 3) for key, value in results[name, label].items()},
                    flush=True,
                )
    table = pd.DataFrame(results).T
    seconds, scores = table["seconds"].groupby(level=1).sum(), np.exp(np.log(table["ratio"]).groupby(level=1).mean())
    print(pd.DataFrame({"score": scores, "seconds": seconds}).round(3).to_string())
    for label, score, share in (("auto", 1.0, 1 / 2), ("pretrained", 1.08, 1 / 30)):
        if label in ways:
            target(f"{label}: score", scores[label], at_most=score)
        if label in ways and options.chronos:
            target(f"{label}: share of Chronos-2's time", seconds[label] / seconds["chronos-2"], at_most=share)
    if "auto" in ways:
        auto = table.xs("auto", level=1)
        target("auto: worst ratio", auto["ratio"].max(), at_most=1.25)
        target("auto: mean coverage of 80% intervals", auto["coverage"].mean(), at_least=0.76, at_most=0.84)
        target("auto: least coverage", auto["coverage"].min(), at_least=0.68)


if __name__ == "__main__":
    main()
