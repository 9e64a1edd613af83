"""The columns' effects and the tasks' levels, with confidence intervals, and each effect as a plain sentence."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.phrases import amount
from lifelong_dask.core.records.prior import Estimate
from lifelong_dask.data.panel.frequency import DAY, YEAR
from lifelong_dask.models.prediction.predictive import check_level
from lifelong_dask.predict.explain.explanation import effects, task_levels
from lifelong_dask.predict.model import Model

_SEASONS = {"month": "month", "weekday": "day", "hour": "hour", "position": "seasonal position"}
_WHEN = {"month": "In {}", "weekday": "On a {}", "hour": "At {}:00", "position": "At seasonal position {}"}


def ratio_name(model: Model) -> str | None:
    """What the exponential of an effect is called, if the link makes it a factor."""
    if model.prior.family is None or model.family.link == "identity":
        return None
    return "odds_ratio" if model.class_names else "ratio"


def has_weights(model: Model) -> bool:
    return model.settings.reads_coefficients or model.prior.readable is not model.prior


def outcome(model: Model, output: int = -1) -> str:
    """What an effect is on: the target, or the odds of one of its classes."""
    target, names = model.encoding.recipe.target, model.class_names
    if not names:
        return target
    if model.family.name == "ordinal":
        return f"the odds of a higher {target} ({' < '.join(names)})"
    return f"the {'odds' if model.prior.family else 'score'} of {target} = {names[output if len(names) > 2 else -1]}"


def _estimates(model: Model) -> Iterator[Estimate]:
    """A prior that has none gives its own weights, with the errors that it has."""
    if model.estimates is not None:
        yield from model.estimates
        return
    count = len(model.term_names)
    for index, effect in enumerate(effects(model) if has_weights(model) else ()):
        if index % count < count - 1:
            error = math.nan if effect["error"] is None else effect["error"]
            yield Estimate.model_construct(
                term=effect["term"], output=index // count, value=effect["shared"], error=error, df=math.inf
            )


def effect_table(model: Model, level: float) -> pd.DataFrame:
    """`column` is the raw column of a term, and `kind` says if that is a number, a category or part of a season."""
    check_level(level)
    rows, meanings = [], _meanings(model)
    for found in _estimates(model):
        source, _, month = found.term.rpartition(": month=")
        column, kind, change, step = meanings.get(found.term, (source, "month", f"In {month}", 1.0))
        reach = found.error * scipy.special.stdtrit(found.df, (1 + level) / 2)
        values = found.value + np.array([0.0, -reach, reach])
        if kind == "number" and (sign := model.encoding.recipe.roles.monotone.get(column)):
            values = sign * np.maximum(sign * values, 0.0) + 0.0
        row: dict[str, Any] = {"label": model.output_labels[found.output]} if model.output_labels else {}
        row |= {"term": found.term, "estimate": values[0], "error": found.error, "lower": values[1], "upper": values[2]}
        if name := ratio_name(model):
            row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), _exp(values), strict=True))
        rows.append(
            row | {"words": _sentence(model, found.output, change, kind, values * step), "column": column, "kind": kind}
        )
    frame = pd.DataFrame(
        rows, columns=None if rows else ["term", "estimate", "error", "lower", "upper", "words", "column", "kind"]
    )
    return frame[frame["kind"] != "fourier"].reset_index(drop=True)


def _exp(values: Floats) -> Floats:
    return np.exp(np.minimum(values, 50.0))


def _meanings(model: Model) -> dict[str, tuple[str, str, str, float]]:
    """For each term: its column, its kind, the change that it is the effect of, and how many of its units that is."""
    encoding, found = model.encoding, {}
    for feature in encoding.features:
        column, how = encoding.recipe.inputs[feature.name]
        transform = how.transform if how else ""
        for name, term in zip(feature.term_names, feature.terms, strict=True):
            kind, step = "number", 1.0
            if transform in ("sin", "cos"):
                kind, change = "fourier", ""
            elif term.role == "missing":
                kind, change = "missing", f"Where {column} is missing"
            elif transform in _SEASONS:
                kind, change = transform, _WHEN[transform].format(term.level)
            elif term.role == "level":
                kind, change = "category", f"With {'holiday' if transform == 'holiday' else column} = {term.level}"
                if len(feature.levels) == 2 and len(feature.terms) < 3 and term.level == feature.levels[1]:
                    kind, change = "pair", f"{change} and not {feature.levels[0]}"
            elif transform == "log":
                change, step = f"With {column} 10% higher", math.log(1.1)
            elif encoding.kinds[column] == "date":
                days = np.ptp(encoding.ranges[column]) / DAY
                period, length = ("year", YEAR / DAY) if days > 300 else ("week", 7.0)
                change, step = f"With each {period} that passes", length * (1.0 if how else DAY)
            elif not term.continuous and term.spread:
                low, high = encoding.ranges[column]
                change, step = f"With {column} = {high:g} and not {low:g}", high - low
            else:
                step = 1.0 if 0.3 < term.spread < 30 or not term.spread else 10.0 ** round(math.log10(term.spread))
                change = f"With {column} higher by {amount(step)}"
            found[name] = column, kind, change, step
    return found


def _sentence(model: Model, output: int, change: str, kind: str, values: Floats) -> str:
    """`values` are the effect and the ends of its confidence interval."""
    subject, ratio = outcome(model, output), ratio_name(model)
    verb = "are" if subject.startswith("the odds") or re.search(r"[^siu]s$", subject) else "is"
    against = " than on average" if kind == "category" else ""
    if kind in _SEASONS:
        against = f" than in an average {_SEASONS[kind]}"
    if ratio == "odds_ratio":
        size, low, high = map(amount, _exp(values))
        claim = f"{size} times as high{against.replace('than', 'as')}"
        low, high = f"×{low}", f"×{high}"
    else:
        sizes, unit = (100 * (_exp(values) - 1), "%") if ratio else (values, "")
        sign = -1 if sizes[0] < 0 and not sizes[1] < 0 < sizes[2] else 1
        size, low, high = (amount(value, 2) + unit for value in (abs(sizes[0]), *sorted(sign * sizes[1:])))
        claim = f"{size} {'lower' if sizes[0] < 0 else 'higher'}{against}"
    if np.isnan(values[1]):
        return f"{change}, {subject} {verb} about {claim}."
    if values[1] <= 0 <= values[2]:
        against = against.replace("than in", "from").replace("than on", "from the")
        return f"{change}, {subject} {verb} not clearly different{against} ({low} to {high})."
    return f"{change}, {subject} {verb} about {claim} ({low} to {high})."


def task_table(model: Model, level: float) -> pd.DataFrame:
    """Each known task's level against a typical task's, the highest first."""
    check_level(level)
    if not has_weights(model):
        raise InputError(f"{model.method} has no levels of tasks. Fit with pl-f or auto.")
    found = pd.DataFrame(task_levels(model), columns=["task", "rows", "level", "error"]).astype({"error": float})
    reach = found["error"] * scipy.special.ndtri((1 + level) / 2)
    frame = found.rename(columns={"level": "estimate"}).assign(
        lower=found["level"] - reach, upper=found["level"] + reach
    )
    if name := ratio_name(model):
        frame[[name, f"{name}_lower", f"{name}_upper"]] = _exp(frame[["estimate", "lower", "upper"]].to_numpy(float))
    frame = frame.sort_values(["estimate", "task"], ascending=[False, True], ignore_index=True)
    return frame.assign(rank=frame.index + 1)
