"""The parts of a page that show predictions beside actual rows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Chart, Scale, Section, chart, packed_tasks, series
from lifelong_dask.core.limits import MOST_SHOWN_TASKS
from lifelong_dask.core.phrases import several
from lifelong_dask.predict.model import Model

_MOST_POINTS = 2_000
_BINS = 8


def time_scale(model: Model) -> Scale:
    return "date" if model.encoding.kinds.get(model.encoding.recipe.roles.time or "") == "date" else "linear"


def search_section(model: Model, facts: Mapping[str, str], rows: pd.DataFrame, level: float) -> Section:
    """`rows` has a task, a time, and whichever of y, prediction, lower and upper are known."""
    recipe, noun = model.encoding.recipe, model.form.noun
    target, predicted = recipe.target, "forecast" if recipe.roles.time else "prediction"
    if recipe.classes:
        target = predicted = f"chance of {recipe.target} = {model.class_names[-1]}"
        rows = rows.reindex(columns=["task", "time", "is_last", "chance"])
        rows = rows.rename(columns={"is_last": "y", "chance": "prediction"})
    if recipe.roles.time:
        axes, rows = chart("", recipe.roles.time, target, scale=time_scale(model)), rows.assign(x=rows["time"])
    else:
        rows = rows.dropna(subset="prediction").sort_values("prediction")
        axes, rows = chart("", "rows, by their prediction", target), rows.assign(x=rows.groupby("task").cumcount() + 1)
    aside = ""
    if "lower" in rows and rows["lower"].notna().any():
        aside += f"The band holds {level:.0%} of the rows. "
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
    return Section(f"All {several(model.form.noun)} together", aside, charts=[whole])


def error_section(model: Model, rows: pd.DataFrame, level: float) -> Section:
    rows = rows.dropna(subset="prediction").reset_index(drop=True) if len(rows) else rows
    charts = list(_error_charts(model, rows, level)) if len(rows) > 1 else []
    return Section("Where the errors lie", "On rows that the model had not been shown.", charts=charts)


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
