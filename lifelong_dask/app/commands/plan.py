"""`lifelong plan`: how many rows or tasks an accuracy needs, and what accuracy a sample size buys."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypedDict

from lifelong_dask.app.commands.options import PlanOptions
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import number
from lifelong_dask.evaluate.bounds import classical

# Its name, whether it counts rows or tasks, the gap at a size, and what the gap means.
_Bound = tuple[str, str, Callable[[int], float], str]
_ERROR = "true error ≤ training error + gap"


class Bound(TypedDict):
    bound: str
    unit: str
    size: int | None
    gap: float | None
    vacuous: bool
    meaning: str


class SampleSizes(TypedDict):
    delta: float
    accuracy: float | None
    bounds: list[Bound]


def execute(settings: PlanOptions) -> SampleSizes:
    if not (settings.accuracy or settings.rows or settings.tasks):
        raise InputError("Give --accuracy to get sample sizes, or --rows or --tasks to get the accuracy that they buy.")
    results: list[Bound] = []
    for name, unit, gap, meaning in _bounds(settings):
        size = classical.least_size(gap, settings.accuracy) if settings.accuracy else getattr(settings, unit)
        if settings.accuracy or size:
            reached = gap(size) if size else math.inf
            shown = reached if math.isfinite(reached) else None
            results.append(
                {"bound": name, "unit": unit, "size": size, "gap": shown, "vacuous": reached >= 1, "meaning": meaning}
            )
    if not results:
        raise InputError(
            "With --rows alone, name a class: --hypotheses K, --features D or --margin GAMMA. Or add --tasks."
        )
    return {"delta": settings.delta, "accuracy": settings.accuracy, "bounds": results}


def _bounds(settings: PlanOptions) -> Iterator[_Bound]:
    delta, rows, tasks = settings.delta, settings.rows, settings.tasks
    if settings.hypotheses:
        gap = partial(classical.finite_class_gap, hypotheses=settings.hypotheses, delta=delta)
        meaning = f"{_ERROR}; the best in training is within twice the gap of the best of all"
        yield "finite class", "rows", gap, meaning
    dimensions = {}
    if settings.features:
        dimensions["VC"] = settings.features + 1
    if settings.margin:
        dimensions["margin"] = classical.margin_dimension(settings.radius, settings.margin, settings.features)
    for name, dimension in dimensions.items():
        gap = partial(classical.vc_gap, dimension=dimension, delta=delta)
        yield name, "rows", gap, f"{_ERROR}, at VC dimension {dimension}"
    lifelong = partial(
        classical.lifelong_gap, environment_kl=settings.environment_kl, task_kl=settings.task_kl, delta=delta
    )
    meaning = (
        f"loss on a new task ≤ training loss + gap, at KL {settings.environment_kl:g} and {settings.task_kl:g} a task"
    )
    if rows:
        yield "lifelong", "tasks", partial(lifelong, rows=rows), f"{meaning}, with {rows:,} rows a task"
    if tasks and settings.accuracy:
        yield "lifelong", "rows", partial(lifelong, tasks), f"{meaning}, with {tasks:,} tasks"
    meaning = "loss on a new task ≤ held-out loss + gap × cap (Hoeffding; certify is usually tighter)"
    yield "held-out", "tasks", partial(classical.held_out_gap, delta=delta), meaning


def view(result: SampleSizes) -> View:
    rows = [
        [
            b["bound"],
            f"{b['size']:,} {b['unit']}" if b["size"] else f"no number of {b['unit']}",
            number(b["gap"], 3) + (" (vacuous)" if b["size"] and b["vacuous"] else ""),
            b["meaning"],
        ]
        for b in result["bounds"]
    ]
    yield Grid(
        f"With {100 * (1 - result['delta']):g}% confidence, for a loss in [0, 1]",
        ["bound", "size", "gap", "meaning"],
        rows,
        (0, 3),
    )
    yield "All assume that tasks, and rows within a task, are drawn independently."
