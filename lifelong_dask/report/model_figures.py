"""Figures of one model: its effects, its tasks, and its errors on rows that it had not seen."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lifelong_dask.data.table import Table
from lifelong_dask.model.explanation import Explanation, TaskLevel
from lifelong_dask.model.model import Model
from lifelong_dask.numerics.arrays import Floats, Ints
from lifelong_dask.prediction.scores import SCORES
from lifelong_dask.report.figures import finish
from lifelong_dask.validation.splits import USUAL_HORIZON

_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#444444"
_MOST_CURVES = 12
_MOST_TASKS = 60
_MOST_LEVELS = 15


def _panels(count: int, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3 if count > 4 or count == 3 else 2)
    rows = -(-count // columns)
    figure = Figure(figsize=(7.5, height * rows), layout="constrained")
    cast(Any, figure.get_layout_engine()).set(h_pad=0.1)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _on_axis(axes: Axes, values: Any, dated: bool) -> Any:
    if not dated:
        return values
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return pd.to_datetime(values, unit="s")


def _spread_over(count: int, most: int) -> Ints:
    return np.unique(np.linspace(0, count - 1, most).round().astype(np.int64))


def effect_curves(result: Explanation, kinds: Mapping[str, str]) -> Figure | None:
    curves = sorted(result["curves"], key=lambda curve: -np.ptp(curve["effect"]))[:_MOST_CURVES]
    if not curves:
        return None
    figure, panels = _panels(len(curves))
    for axes, curve in zip(panels, curves, strict=True):
        effect, error, spread = (
            np.array(values) for values in (curve["effect"], curve["error"], curve["between_tasks"])
        )
        if kinds[curve["column"]] == "text":
            shown = np.argsort(effect)[_spread_over(len(effect), _MOST_LEVELS)]
            places = np.arange(len(shown))
            axes.errorbar(effect[shown], places, xerr=spread[shown], fmt="none", color=_BLUE, alpha=0.2, linewidth=7)
            axes.errorbar(effect[shown], places, xerr=2 * error[shown], fmt="o", color=_BLUE, markersize=4)
            axes.set_yticks(places, [str(curve["x"][n])[:18] for n in shown], parse_math=False, fontsize=8)
            axes.set_ylim(-0.6, len(shown) - 0.4)
        else:
            x = _on_axis(axes, curve["x"], kinds[curve["column"]] == "date")
            for width, alpha in ((spread, 0.15), (2 * error, 0.35)):
                axes.fill_between(x, effect - width, effect + width, color=_BLUE, alpha=alpha, linewidth=0)
            axes.plot(x, effect, color=_BLUE)
        finish(axes, curve["column"][:30], "", "")
    return figure


def tasks_in_order(levels: Sequence[TaskLevel]) -> Figure | None:
    if not levels:
        return None
    ordered = sorted(levels, key=lambda level: level["level"])
    shown = [ordered[n] for n in _spread_over(len(ordered), _MOST_TASKS)]
    figure, (axes,) = _panels(1, 3.6)
    errors = [1.645 * (level["error"] or 0.0) for level in shown]
    axes.errorbar(
        range(len(shown)), [level["level"] for level in shown], errors, fmt="o", color=_BLUE, markersize=3, linewidth=1
    )
    axes.axhline(0, color=_GREY, linewidth=0.8)
    axes.set_xticks(
        range(len(shown)), [level["task"][:14] for level in shown], rotation=90, fontsize=6, parse_math=False
    )
    finish(
        axes,
        f"{len(shown)} of {len(ordered):,} tasks" + ", with 90% intervals" * any(errors),
        "",
        "level against the prior",
    )
    return figure


def loss_by_support(result: Explanation) -> Figure | None:
    if not result["metric"]:
        return None
    figure, (axes,) = _panels(1, 3.0)
    frame = pd.DataFrame(result["loss_by_support"])
    axes.plot(frame["support"], frame["loss"], "o-", color=_BLUE)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(axes, "On held-out tasks", "rows that a task adapts on", SCORES[result["metric"]].title)
    return figure


def errors(rows: pd.DataFrame, level: float) -> Figure | None:
    """Residuals and coverage, or for classes how often the likeliest one is right."""
    if len(rows) < 2:
        return None
    rows = rows.reset_index(drop=True)
    bins = rows.groupby(pd.qcut(rows["prediction"].rank(method="first"), min(8, len(rows)), labels=False))
    means = bins[["prediction", "y", "inside"]].mean()
    if "lower" not in rows:
        figure, (axes,) = _panels(1, 3.2)
        axes.axline((0.5, 0.5), slope=1, color=_GREY, linewidth=0.8)
        axes.plot(means["prediction"], means["y"], "o-", color=_BLUE)
        finish(axes, "Calibration", "probability of the likeliest class", "share of rows that have it")
        return figure
    figure, (left, *right) = _panels(1 + int(rows["inside"].notna().any()), 3.2)
    left.scatter(rows["prediction"], rows["y"] - rows["prediction"], s=6, alpha=0.35, color=_BLUE, linewidths=0)
    left.plot(means["prediction"], means["y"] - means["prediction"], color=_ORANGE, label="mean")
    finish(left, "Residuals", "prediction", "actual − prediction")
    for axes in right:
        _coverage(axes, means["prediction"], means["inside"], level, "prediction")
    return figure


def _coverage(axes: Axes, x: Any, shares: Any, level: float, name: str) -> None:
    axes.axhline(level, color=_GREY, linestyle="--", linewidth=0.8, label=f"{level:.0%} promised")
    axes.plot(x, shares, "o-", color=_BLUE)
    axes.set_ylim(0, 1.03)
    finish(axes, "Coverage", name, "share of rows in their interval")


def by_distance(rows: pd.DataFrame, level: float) -> Figure | None:
    if "lower" not in rows:
        return None
    means = rows.assign(error=(rows["y"] - rows["prediction"]).abs()).groupby("ahead")[["error", "inside"]].mean()
    figure, (left, right) = _panels(2, 3.0)
    left.plot(means.index, means["error"], "o-", color=_BLUE)
    left.set_ylim(bottom=0)
    finish(left, "Error", "rows ahead", "mean absolute error")
    _coverage(right, means.index, means["inside"], level, "rows ahead")
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def forecasts(rows: pd.DataFrame, table: Table, model: Model) -> Figure | None:
    """A few tasks' rows, with the first forecast of each."""
    recipe = model.encoding.recipe
    if "lower" not in rows or not recipe.roles.time:
        return None
    names = rows[rows["task"].isin(table.tasks)]["task"].unique()[:6]
    if not len(names):
        return None
    dated = model.encoding.kinds[recipe.roles.time] == "date"
    figure, panels = _panels(len(names), 2.5)
    for axes, name in zip(panels, names, strict=True):
        of_task = rows[rows["task"] == name]
        of_task = of_task[(of_task["ahead"] == 1).cumsum() == 1]
        columns = table.take(np.flatnonzero(table.tasks == name)).columns
        time, y = columns[recipe.roles.time].values, columns[recipe.target].values
        shown = np.flatnonzero(time <= of_task["time"].max())[-4 * USUAL_HORIZON :]
        x = _on_axis(axes, of_task["time"], dated)
        axes.fill_between(x, of_task["lower"], of_task["upper"], color=_BLUE, alpha=0.2, linewidth=0)
        axes.plot(x, of_task["prediction"], color=_BLUE)
        axes.plot(_on_axis(axes, time[shown], dated), y[shown], ".", color=_GREY, markersize=4)
        finish(axes, name[:30], "", "")
    return figure


def alarm(evidence: Floats, steps: str, alpha: float) -> Figure:
    figure, (axes,) = _panels(1, 3.0)
    shown = _spread_over(len(evidence), 3_000)
    axes.plot(shown + 1, evidence[shown] / math.log(10), ".-", color=_BLUE)
    axes.axhline(-math.log10(alpha), color=_ORANGE, linestyle="--", label="alarm")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(axes, "Evidence against the promise", steps, "log₁₀")
    return figure
