"""The parts of a page that show what a model has learned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Chart, Scale, Section, chart, series
from lifelong_dask.app.report.models import CALENDAR, Explained, shown_effects
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import amount, several
from lifelong_dask.models.prediction.scores import SCORES
from lifelong_dask.predict.explain.effects import has_weights, outcome, ratio_name, task_table
from lifelong_dask.predict.explain.explanation import Curve
from lifelong_dask.predict.model import Model

_MOST_CHARTS = 12
_MOST_LEVELS = 24
_MOST_TASKS = 15
_SEASONS = {
    "month": "month",
    "weekday": "day of the week",
    "hour": "hour",
    "position": "seasonal position",
}


def _shown(model: Model, effects: Floats) -> Floats:
    """A factor on an amount as a percentage, and one on the odds as it is."""
    if ratio_name(model) is None:
        return effects
    ratios = np.exp(np.minimum(effects, 20))
    return ratios if model.class_names else 100 * (ratios - 1)


def _chart(model: Model, title: str, name: str, drawn: dict[str, Any], scale: Scale) -> Chart:
    subject, odds = outcome(model).removeprefix("the ").partition(" (")[0], ratio_name(model) == "odds_ratio"
    unit = " (%)" if ratio_name(model) else ""
    axis = f"factor on the {subject}" if odds else f"change in {subject}{unit}"
    return chart(title, name, axis, drawn, scale=scale) | {"ratios": odds}


def _by_level(model: Model, title: str, name: str, labels: pd.Series, rows: pd.DataFrame) -> Chart:
    effect, *interval = _shown(model, rows[["estimate", "lower", "upper"]].to_numpy(float)).T
    return _chart(model, title, name, series("effect", labels.to_numpy(object), effect, interval), "category")


def _spread_over(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    return rows.iloc[np.unique(np.linspace(0, len(rows) - 1, most).round().astype(np.int64))]


def _curve(model: Model, curve: Curve) -> Chart:
    drawn = series("effect", curve["x"], _shown(model, np.array(curve["effect"])))
    dated = model.encoding.kinds[curve["column"]] == "date"
    return _chart(model, curve["column"], curve["column"], drawn, "date" if dated else "linear")


def effect_sections(model: Model, result: Explained) -> Iterator[Section]:
    seasons, others = [], []
    for (column, kind), rows in shown_effects(model).groupby(["column", "kind"], sort=False):
        labels = rows["term"].str.partition("=")[2]
        if kind in _SEASONS:
            order = [CALENDAR[kind].index(label) if kind in CALENDAR else int(label) for label in labels]
            rows = rows.iloc[np.argsort(order)]
            seasons.append(_by_level(model, f"By {_SEASONS[kind]}", _SEASONS[kind], labels[rows.index], rows))
        elif kind == "category":
            rows = _spread_over(rows.sort_values("estimate", ascending=False), _MOST_LEVELS)
            others.append(_by_level(model, column, column, labels[rows.index], rows))
    yield Section("The season", "Against the average, with 95% confidence intervals.", charts=seasons)
    curves = [curve for curve in result["curves"] if model.encoding.kinds[curve["column"]] != "text"]
    curves = sorted(curves, key=lambda curve: -np.ptp(curve["effect"])) if has_weights(model) else []
    yield Section(
        "Each column's effect",
        f"What all {several(result['task_noun'])} have in common, against an average row.",
        charts=[*(_curve(model, curve) for curve in curves if len(curve["x"]) > 2), *others][:_MOST_CHARTS],
    )


def level_facts(model: Model, noun: str) -> dict[str, str]:
    """A sentence for each known task, the highest first."""
    if not has_weights(model):
        return dict.fromkeys(model.known.ids, "")
    table = task_table(model, 0.95)
    form = {"ratio": "{}%", "odds_ratio": "×{}"}.get(ratio_name(model) or "", "{}")
    plus = "" if model.class_names else "+"
    values, facts = _shown(model, table[["estimate", "lower", "upper"]].to_numpy(float)), {}
    for task, rank, numbers in zip(table["task"], table["rank"], values, strict=True):
        level, low, high = (form.format((plus if value > 0 else "") + amount(value, 2)) for value in numbers.tolist())
        interval = "" if np.isnan(numbers[1]) else f" ({low} to {high})"
        against = f"Against a typical {noun}, {outcome(model)}: {level}{interval}."
        facts[task] = f"Number {rank:,} of {len(table):,}. {against}"
    return facts


def level_section(model: Model, noun: str) -> Section:
    charts = []
    if len(model.known) and has_weights(model):
        rows = _spread_over(task_table(model, 0.95), _MOST_TASKS)
        charts.append(_by_level(model, f"{len(rows)} of {len(model.known):,}", noun, rows["task"], rows))
    aside = f"Against a typical {noun}, with 95% confidence intervals."
    return Section(f"The {several(noun)}, from high to low", aside, charts=charts)


def support_charts(result: Explained) -> list[Chart]:
    if not result["metric"]:
        return []
    frame, title = pd.DataFrame(result["loss_by_support"]), SCORES[result["metric"]].title
    drawn = series(title, frame["support"], frame["loss"])
    return [chart(f"What each row of a new {result['task_noun']} is worth", "rows seen", title, drawn)]
