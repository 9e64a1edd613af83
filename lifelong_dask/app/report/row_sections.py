"""The parts of a page that show predictions beside actual rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Chart, Scale, Section, chart, listed, packed_tasks, series
from lifelong_dask.app.report.forecasts import period_names, totals_grids
from lifelong_dask.core.limits import MOST_SHOWN_TASKS
from lifelong_dask.core.phrases import several
from lifelong_dask.predict.model import Model

_MOST_POINTS = 2_000
_BINS = 8
_MOST_LINES = 200


def time_scale(model: Model) -> Scale:
    return "date" if model.encoding.kinds.get(model.encoding.recipe.roles.time or "") == "date" else "linear"


def search_section(model: Model, facts: Mapping[str, str], rows: pd.DataFrame, level: float) -> Section:
    """`rows` has a task, a time, and whichever of y, prediction, lower and upper are known."""
    recipe, noun = model.encoding.recipe, model.form.noun
    target, predicted = recipe.target, {"prediction": "forecast" if recipe.roles.time else "prediction"}
    if recipe.classes:
        target, names = f"chance of {recipe.target} (%)", model.class_names
        predicted = {f"chance {index}": name for index, name in enumerate(names[:-1]) if len(names) > 2} | {
            "prediction": names[-1]
        }
        rows = rows.rename(columns={"prediction": "likeliest", "y": "right"}).rename(
            columns={"is_last": "y", "chance": "prediction"}
        )
        shares = list(predicted) if len(names) > 2 else [*predicted, "y"]
        rows = rows.reindex(columns=["task", "time", *shares])
        rows[shares] *= 100
        predicted = {column: f"chance of {name} (%)" for column, name in predicted.items()}
    if recipe.roles.time:
        axes, rows = chart("", recipe.roles.time, target, scale=time_scale(model)), rows.assign(x=rows["time"])
        times = rows["time"][rows["prediction"].notna()].unique() if "prediction" in rows else np.empty(0)
        axes["periods"] = dict(zip(listed(times, 11), period_names(model, times), strict=True))
    else:
        rows = rows.dropna(subset="prediction").sort_values("prediction")
        axes, rows = chart("", "rows, by their prediction", target), rows.assign(x=rows.groupby("task").cumcount() + 1)
    aside = ""
    if "lower" in rows and rows["lower"].notna().any():
        aside += f"The band, from lower to upper, holds the actual value with a chance of {level:.0%}. "
    if len(facts) >= MOST_SHOWN_TASKS:
        aside += f"The page holds {MOST_SHOWN_TASKS:,} of the {several(noun)}."
    return Section(f"Any {noun}", aside, tasks=packed_tasks(facts, rows, axes, predicted) if facts else "")


def total_section(model: Model, totals: pd.DataFrame, aside: str) -> Section:
    """`totals` has a row for each time, like a task's rows."""
    recipe, drawn = model.encoding.recipe, []
    if len(ahead := totals.dropna(subset="prediction")):
        interval = (ahead["lower"], ahead["upper"]) if "lower" in ahead else None
        drawn.append(series("forecast", ahead["time"], ahead["prediction"], interval))
    if "y" in totals and len(met := totals.dropna(subset="y")):
        drawn.append(series("actual", met["time"], met["y"], kind="points", grey=True))
    whole = chart("", recipe.roles.time or "", f"total {recipe.target}", *drawn, scale=time_scale(model))
    table = ahead.dropna(axis="columns", how="all").rename(columns={"y": "actual"}).head(_MOST_LINES)
    table = table.assign(time=period_names(model, table["time"].to_numpy()))
    title = f"The first {_MOST_LINES} periods" if len(ahead) > _MOST_LINES else ""
    numbers = [name for name in ("actual", "prediction", "lower", "upper") if name in table]
    numbers += [name for name in table if name.startswith("difference")]
    grids = totals_grids(title, table[["time", *numbers]], [recipe.roles.time or ""])
    return Section(f"All {several(model.form.noun)} together", aside, charts=[whole], below=list(grids))


def error_section(model: Model, rows: pd.DataFrame, level: float, aside: str) -> Section:
    rows = rows.dropna(subset="prediction").reset_index(drop=True) if len(rows) else rows
    charts = list(_error_charts(model, rows, level)) if len(rows) > 1 else []
    return Section("Where the errors lie", aside, charts=charts)


def _error_charts(model: Model, rows: pd.DataFrame, level: float) -> Iterator[Chart]:
    target = model.encoding.recipe.target
    bins = rows.groupby(pd.qcut(rows["prediction"].rank(method="first"), min(_BINS, len(rows)), labels=False))
    means = bins[["prediction", "y", "inside"]].mean()
    ends = rows["prediction"].agg(["min", "max"])
    ideal = series("as predicted", ends, ends, kind="dashes", grey=True)
    if model.class_names:
        met = series("met", means["prediction"], means["y"])
        yield chart("Are the chances right?", "chance of the likeliest class", "share of rows that have it", met, ideal)
        return
    some = rows.iloc[:: 1 + len(rows) // _MOST_POINTS]
    points = series("rows", some["prediction"], some["y"], kind="points")
    yield chart("Actual against predicted", f"predicted {target}", f"actual {target}", points, ideal)
    if rows["inside"].notna().any():
        x = means["prediction"]
        met = series("met", x, 100 * means["inside"])
        nominal = series("nominal", x, np.full(len(x), 100 * level), kind="dashes", grey=True)
        yield chart("Do the prediction intervals hold?", f"predicted {target}", "coverage (%)", met, nominal)
    if model.encoding.recipe.roles.time and "ahead" in rows and rows["ahead"].nunique() > 1:
        errors = (rows["y"] - rows["prediction"]).abs().groupby(rows["ahead"]).mean()
        yield chart(
            "Error by distance ahead", "periods ahead", f"mean error in {target}", series("error", errors.index, errors)
        )


def by_period(model: Model, rows: pd.DataFrame) -> Any:
    frequency, times = model.encoding.recipe.frequency, rows["time"].to_numpy(float)
    assert frequency
    return rows.assign(time=frequency.times(np.rint(frequency.periods(times)))).groupby("time")


def error_facts(model: Model, rows: pd.DataFrame) -> dict[str, str]:
    """A sentence on each task that has scored rows."""
    rows, target = rows.dropna(subset="prediction"), model.encoding.recipe.target
    if model.class_names:
        shares = rows.groupby("task")["y"].mean()
        return {task: f"The likeliest {target} was right in {share:.0%} of its rows." for task, share in shares.items()}
    sums = (
        rows.assign(error=(rows["y"] - rows["prediction"]).abs(), size=rows["y"].abs())
        .groupby("task")[["error", "size"]]
        .sum()
    )
    return {
        task: f"Errors are {error / size:.0%} of its {target}." if size else f"Its {target} was always zero."
        for task, error, size in sums.itertuples()
    }
