"""The parts of a page that show what a model has learned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lifelong_dask.app.report.calendar_order import CALENDAR
from lifelong_dask.app.report.charts import Chart, Scale, Section, chart, series
from lifelong_dask.app.report.models import Explained
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import amount, several
from lifelong_dask.core.records.inference import Shape
from lifelong_dask.models.prediction.scores import SCORES
from lifelong_dask.predict.explain.effects import effect_table, has_weights, task_table
from lifelong_dask.predict.explain.sentences import SEASONS, moved_chance, outcome, ratio_name, usual_chance
from lifelong_dask.predict.model import Model

_MOST_CHARTS = 24
_MOST_LEVELS = 24
_MOST_TASKS = 14


def _shown(model: Model, effects: Floats, output: int = -1) -> Floats:
    """In percent: a factor on an amount as the change, and one on the odds as the chance that it leads to."""
    if (ratio := ratio_name(model)) is None:
        return effects
    return 100 * (moved_chance(model, output, effects) if ratio == "odds_ratio" else np.expm1(np.minimum(effects, 20)))


def _chart(model: Model, output: int, title: str, name: str, x: Any, effects: Floats, scale: Scale) -> Chart:
    """`effects` has the values, and perhaps the ends of their intervals, as rows."""
    values, *ends = _shown(model, effects, output)
    axis, ratio = f"change in {outcome(model)}", ratio_name(model)
    if ratio == "odds_ratio":
        axis = f"chance of {usual_chance(model, output)[0]}"
        title += f": {axis}" if model.output_labels else ""
    drawn = chart(title, name, axis + (" (%)" if ratio else ""), series("effect", x, values, ends or None), scale=scale)
    return drawn | {"least": {"ratio": -100, "odds_ratio": 0}.get(ratio or "")}


def _by_level(model: Model, output: int, title: str, name: str, labels: pd.Series, rows: pd.DataFrame) -> Chart:
    effects = rows[["estimate", "lower", "upper"]].to_numpy(float).T
    return _chart(model, output, title, name, labels.to_numpy(object), effects, "category")


def _both_ends(rows: pd.DataFrame, most: int, what: str) -> tuple[pd.DataFrame, str]:
    """Of sorted rows, with a title that says so."""
    if len(rows) <= most:
        return rows, what
    half = most // 2
    return pd.concat([rows[:half], rows[-half:]]), f"{what}: the {half} highest and the {half} lowest of {len(rows):,}"


def _curve(model: Model, output: int, column: str, x: Any, effects: Floats) -> Chart:
    return _chart(
        model, output, column, column, x, effects, "date" if model.encoding.kinds[column] == "date" else "linear"
    )


def _shape(model: Model, shape: Shape) -> Chart:
    effects = np.array(shape.values) + np.outer([0, -1.96, 1.96], shape.errors)
    return _curve(model, shape.output, shape.column, shape.x, effects)


def effect_sections(model: Model, result: Explained) -> Iterator[Section]:
    seasons, others = [], []
    for (output, column, kind), rows in effect_table(model, 0.95).groupby(["output", "column", "kind"], sort=False):
        labels = rows["term"].str.partition("=")[2]
        if kind in SEASONS:
            order = [CALENDAR[kind].index(label) if kind in CALENDAR else int(label) for label in labels]
            rows = rows.iloc[np.argsort(order)]
            seasons.append(_by_level(model, output, f"By {SEASONS[kind]}", SEASONS[kind], labels[rows.index], rows))
        elif kind in ("category", "holiday"):
            name = column if kind == "category" else kind
            rows, title = _both_ends(rows.sort_values("estimate", ascending=False), _MOST_LEVELS, name)
            others.append(_by_level(model, output, title, name, labels[rows.index], rows))
    yield Section("The season", "Against the average, with 95% confidence intervals.", charts=seasons[:_MOST_CHARTS])
    curves = [_shape(model, shape) for shape in sorted(model.shapes, key=lambda shape: -np.ptp(shape.values))]
    if model.estimates is None and has_weights(model):
        own = [
            curve
            for curve in result["curves"]
            if model.encoding.kinds[curve["column"]] != "text" and len(curve["x"]) > 2
        ]
        curves = [_curve(model, -1, curve["column"], curve["x"], np.array([curve["effect"]])) for curve in own]
    yield Section(
        "Each column's effect",
        f"What all {several(result['task_noun'])} have in common, against an average row.",
        charts=[*curves[: _MOST_CHARTS // 2], *others][:_MOST_CHARTS],
    )


def level_facts(model: Model, noun: str) -> dict[str, str]:
    """A sentence for each known task, the highest first."""
    if not has_weights(model):
        return dict.fromkeys(model.known.ids, "")
    table = task_table(model, 0.95)
    odds, unit = ratio_name(model) == "odds_ratio", "%" if ratio_name(model) else ""
    subject = (
        f"In an average row, the chance of {usual_chance(model, -1)[0]}"
        if odds
        else f"Against a typical {noun}, {outcome(model)}"
    )
    values, facts = _shown(model, table[["estimate", "lower", "upper"]].to_numpy(float)), {}
    for task, rank, numbers in zip(table["task"], table["rank"], values, strict=True):
        level, low, high = (
            ("+" if value > 0 and not odds else "") + amount(value, 2) + unit for value in numbers.tolist()
        )
        interval = "" if np.isnan(numbers[1]) else f" ({low} to {high})"
        against = f"{subject}: {level}{interval}."
        facts[task] = f"Number {rank:,} of {len(table):,}. {against}"
    return facts


def level_section(model: Model, noun: str) -> Section:
    charts = []
    if len(model.known) and has_weights(model):
        rows, title = _both_ends(task_table(model, 0.95), _MOST_TASKS, several(noun))
        charts.append(_by_level(model, -1, title, noun, rows["task"], rows))
    aside = f"Against a typical {noun}, with 95% confidence intervals."
    return Section(f"The {several(noun)}, from high to low", aside, charts=charts)


def support_charts(result: Explained) -> list[Chart]:
    if not result["metric"]:
        return []
    frame, title = pd.DataFrame(result["loss_by_support"]), SCORES[result["metric"]].title
    drawn = series(title, frame["support"], frame["loss"])
    return [chart(f"What each row of a new {result['task_noun']} is worth", "rows seen", title, drawn)]
