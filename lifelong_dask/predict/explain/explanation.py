"""What a model has learned: its effects, where the variance lies, and which tasks stand out."""

import itertools
import math
from collections import defaultdict
from typing import NotRequired, TypedDict, cast

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.data.batch import Batch, Observations
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Column
from lifelong_dask.models.base import PriorSummary
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.model import Model

_MOST_UNUSUAL = 10
_CURVE_POINTS = 41


class Effect(TypedDict):
    term: str
    shared: float
    between_tasks: float
    # The standard error of the shared effect, where the method has one.
    error: float | None
    label: NotRequired[str | float]


class Curve(TypedDict):
    """A column's whole shared effect on η, with all other columns at their training means."""

    column: str
    x: list[float] | list[str]
    effect: list[float]
    # The standard error of the straight part, and the standard deviation between tasks.
    error: list[float]
    between_tasks: list[float]


class TaskLevel(TypedDict):
    task: str
    rows: float
    # Its η at the average row, or with a local trend over its own rows, less the prior's. And the error of that.
    level: float
    error: float | None
    # How far its random effects lie from zero, in standard deviations.
    distance: float


class Explanation(TypedDict):
    method: str
    family: str
    link: str
    target: str
    tasks: int
    rows: int
    choice: str | None
    effects: list[Effect]
    curves: list[Curve]
    curved: list[str]
    variance_shares: dict[str, float]
    # Of the trends in the long run, and of the groupings' effects.
    standard_deviations: dict[str, float]
    rows_to_outweigh_prior: float | None
    loss_by_support: list[dict[str, float]]
    metric: str | None
    known_tasks: int
    unusual_tasks: list[TaskLevel]


def _average_row(encoding: Encoding, rows: int) -> Observations:
    roles = encoding.recipe.roles
    return Observations(
        np.tile(encoding.design.means, (rows, 1)),
        np.zeros(rows),
        time=np.full(rows, np.mean(encoding.ranges[roles.time])) if roles.time else None,
        groups=np.zeros((rows, len(roles.groups)), dtype=np.uint64) if roles.groups else None,
    )


def _shared_scores(model: Model, rows: Observations) -> Floats:
    """η for a task that has shown no rows, of shape (rows, outputs)."""
    prior, count = model.prior.readable, len(rows.y)
    return prior.scores(prior.start(1), Batch.of_rows(rows, np.array([count]))).reshape(count, -1)


def _grid(encoding: Encoding, name: str) -> Column | None:
    if encoding.kinds[name] == "text":
        (levels,) = (feature.levels for feature in encoding.features if feature.name == name)
        codes = np.arange(len(levels), dtype=np.int32)
        return Column("text", codes, np.array(levels, dtype=object)) if levels else None
    if not np.ptp(encoding.ranges[name]):
        return None
    encoded = [feature for feature in encoding.features if encoding.recipe.inputs[feature.name][0] == name]
    stepped = [feature for feature in encoded if feature.name.endswith(": level")]
    if stepped:
        return Column("number", np.sort([float(level) for level in stepped[0].levels]))
    low, high = encoding.ranges[name]
    points = 2 if encoded and not encoded[0].terms[0].continuous else _CURVE_POINTS
    return Column(encoding.kinds[name], np.linspace(low, high, points))


def _clustered_errors(model: Model) -> dict[tuple[int, str], float]:
    return {(each.output, each.term): each.error for each in model.estimates or ()}


def _curve(model: Model, name: str) -> Curve | None:
    """For the last class if there are several."""
    encoding = model.encoding
    if (grid := _grid(encoding, name)) is None:
        return None
    rows = _average_row(encoding, len(grid.values))
    for feature, span in encoding.spans:
        source, derived = encoding.recipe.inputs[feature.name]
        # Weekdays, hours and holidays would only fray a curve over years.
        if source == name and not (derived and derived.transform in ("weekday", "hour", "holiday")):
            rows.X[:, span] = feature.encode(encoding.recipe.derive(derived, grid) if derived else grid).T
    if name == encoding.recipe.roles.time:
        rows = rows._replace(time=grid.values)
    effect = _shared_scores(model, rows)[:, -1] - _shared_scores(model, _average_row(encoding, 1))[0, -1]
    learned = model.prior.summaries()[-1]
    moved = (rows.X - encoding.design.means) * encoding.unit
    # A category's error is already that of its difference from the average.
    uncertain = moved.copy()
    for columns, factors, _ in encoding.design.categories:
        uncertain[:, columns] = (moved[:, columns] > 0) * factors * encoding.unit
    nothing = np.zeros(len(effect))
    errors = nothing if learned.mean_errors is None else np.linalg.norm(uncertain * learned.mean_errors, axis=1)
    if grid.kind == "text":
        # So that a category has the same error here as in the table of effects.
        clustered = _clustered_errors(model)
        keys = ((len(model.prior.summaries()) - 1, f"{name}={level}") for level in grid.labels)
        errors = np.array([clustered.get(key, error) for key, error in zip(keys, errors, strict=True)])
    return {
        "column": name,
        "x": (grid.labels if grid.kind == "text" else grid.values).tolist(),
        "effect": (encoding.unit * effect).tolist(),
        "error": errors.tolist(),
        "between_tasks": (nothing if learned.root is None else np.linalg.norm(moved @ learned.root, axis=1)).tolist(),
    }


def effects(model: Model) -> list[Effect]:
    """Under a curved trend the straight weight alone can mislead, so a slope is that of the whole effect.

    It is measured from one standard deviation below the column's mean to one above.
    """
    encoding = model.encoding
    terms, dim = encoding.terms, encoding.dim
    whole = np.atleast_2d(model.weight_means).copy()
    if model.learned.curved:
        steps = np.diag(np.where(encoding.design.continuous, encoding.design.spreads, 0.0))
        rows = _average_row(encoding, 2 * dim)
        rows.X[:] += np.vstack([steps, -steps])
        scores = _shared_scores(model, rows).reshape(2, dim, -1)
        for index in (index for index, term in enumerate(terms) if term.continuous and term.spread):
            whole[:, index] = (scores[0, index] - scores[1, index]) * encoding.unit / (2 * terms[index].spread)
    errors: list[float | None] = []
    for learned in model.prior.summaries():
        known = learned.mean_errors
        errors += [None if known is None else known[n] * term.factor * encoding.unit for n, term in enumerate(terms)]
        errors.append(None)
    clustered = _clustered_errors(model)
    keys = itertools.product(range(len(whole)), model.term_names)
    errors = [clustered.get(key, error) for key, error in zip(keys, errors, strict=True)]
    rows_of_table = zip(model.weights(), whole.ravel().tolist(), errors, strict=True)
    return [cast(Effect, {**weight, "shared": value, "error": error}) for weight, value, error in rows_of_table]


def _lasting_trend(model: Model, learned: PriorSummary) -> float:
    """The variance of a task's mean local trend over the period of training. That is part of its level."""
    if learned.autocovariances is None or (period := model.encoding.design.period) is None:
        return 0.0
    times = np.linspace(*period, _CURVE_POINTS)
    return float(learned.autocovariances(np.subtract.outer(times, times).ravel()).mean())


def _variances(model: Model) -> tuple[dict[str, float], float | None]:
    """The share of η's variance at each level, as if the columns were uncorrelated, and the prior's worth in rows."""
    design, family = model.encoding.design, model.prior.family
    if family is None:
        return {}, None
    parts: dict[str, float] = defaultdict(float)
    for learned in model.prior.summaries():
        assert learned.mean is not None and learned.root is not None
        spreads = np.where(design.continuous, design.spreads, 0.0)
        for index, term in enumerate(model.encoding.terms):
            if term.role != "value":
                spreads[index] = math.sqrt(term.mean * (1 - term.mean)) * term.factor
            elif not term.continuous:
                spreads[index] = design.spreads[index]
        parts["shared effects"] += float(np.square(learned.mean * spreads).sum()) + (learned.trend or 0.0) ** 2
        parts["tasks' levels"] += float(np.square(design.means @ learned.root).sum())
        parts["tasks' slopes"] += float(np.square(spreads[:, None] * learned.root).sum())
        for name, size in learned.deviations.items():
            parts[name if isinstance(name, str) else f"grouping {model.encoding.recipe.roles.groups[name]}"] += size**2
        if lasting := _lasting_trend(model, learned):
            parts["tasks' drift"] -= lasting
            parts["tasks' levels"] += lasting
        trials = model.encoding.moments.get(model.encoding.recipe.roles.trials or "", (1.0,))[0]
        parts["noise"] += float(family.row_variance(design.target_mean / trials)) / trials
    whole = sum(parts.values())
    worth = parts["noise"] / parts["tasks' levels"] if parts["tasks' levels"] else None
    return {name: variance / whole for name, variance in parts.items() if variance}, worth


def task_levels(model: Model) -> list[TaskLevel]:
    """Of the known tasks, for the last class if there are several."""
    known, encoding = model.known, model.encoding
    if not len(known):
        return []
    weights = known.states.weights.reshape(len(known), -1, encoding.dim)[:, -1]
    learned = model.prior.summaries()[-1]
    excess = weights - (weights.mean(axis=0) if learned.mean is None else learned.mean)
    root = np.diag(excess.std(axis=0)) if learned.root is None else learned.root
    distances = np.linalg.norm(excess @ np.linalg.pinv(root).T, axis=1)
    errors = model.prior.weight_errors(known.states, encoding.design.means)
    levels = excess @ encoding.design.means
    if with_trend := model.prior.levels(known.states):
        between = np.square(encoding.design.means @ root).sum() + _lasting_trend(model, learned)
        levels, errors = with_trend[0], (with_trend[1] + 1 / max(between, 1e-300)) ** -0.5
        distances = np.maximum(distances, np.abs(levels) / max(between, 1e-300) ** 0.5)
    levels = levels * encoding.unit
    return [
        {
            "task": task,
            "rows": float(known.states.sizes[index]),
            "level": float(levels[index]),
            "error": None if errors is None else float(errors[index] * encoding.unit),
            "distance": float(distances[index]),
        }
        for index, task in enumerate(known.ids)
    ]


def describe(model: Model) -> Explanation:
    recipe, validation_loss = model.encoding.recipe, model.validation_loss
    shares, worth = _variances(model)
    learned = model.prior.summaries()[-1]
    deviations = {
        recipe.roles.groups[key] if isinstance(key, int) else key: size for key, size in learned.deviations.items()
    }
    expectations = validation_loss.expectations if validation_loss else ()
    names = [*recipe.features, *filter(None, [recipe.roles.time])]
    return {
        "method": model.method,
        "family": model.family.name,
        "link": model.family.link,
        "target": recipe.target,
        "tasks": model.tasks,
        "rows": model.rows,
        "choice": choice_sentence(model.choice, model.tasks) if model.choice else None,
        "effects": effects(model),
        "curves": [curve for name in names if (curve := _curve(model, name))],
        "curved": model.curved_columns,
        "variance_shares": shares,
        "standard_deviations": {
            name: deviation * model.encoding.unit for name, deviation in deviations.items() if deviation
        },
        "rows_to_outweigh_prior": worth,
        "loss_by_support": [{"support": each.support, "loss": each.loss} for each in expectations],
        "metric": validation_loss.metric if validation_loss else None,
        "known_tasks": len(model.known),
        "unusual_tasks": sorted(task_levels(model), key=lambda level: -level["distance"])[:_MOST_UNUSUAL],
    }
