"""The columns' effects and the tasks' levels, with confidence intervals."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.records.inference import Estimate
from lifelong_dask.models.prediction.predictive import check_level
from lifelong_dask.predict.explain.explanation import effects, task_levels
from lifelong_dask.predict.explain.sentences import (
    Meaning,
    bounded_ratios,
    effect_sentence,
    meanings_of,
    no_difference,
    ratio_name,
    shape_sentence,
    with_ends,
)
from lifelong_dask.predict.model import Model

# The columns of the table that only its readers here need.
INNER = ["column", "kind", "output", "p_value"]


def has_weights(model: Model) -> bool:
    return model.settings.reads_coefficients or model.prior.readable is not model.prior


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
    rows, meanings = [], meanings_of(model)
    bent = {(shape.term, shape.output): shape for shape in model.shapes if shape.stretches}
    for found in _estimates(model):
        source, _, month = found.term.rpartition(": month=")
        meaning = meanings.get(found.term, Meaning(source, "month", f"In {month}", 1.0))
        values, shape = with_ends(found, level), bent.get((found.term, found.output))
        if meaning.kind == "number" and (sign := model.encoding.recipe.roles.monotone.get(meaning.column)):
            values = sign * np.maximum(sign * values, 0.0) + 0.0
        row: dict[str, Any] = {"label": model.output_labels[found.output]} if model.output_labels else {}
        row |= {"term": found.term, "estimate": values[0], "error": found.error, "lower": values[1], "upper": values[2]}
        if name := ratio_name(model):
            row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), bounded_ratios(values), strict=True))
        words = shape_sentence(model, shape, level) if shape else effect_sentence(model, found, meaning, values)
        clearest = [stretch.change for stretch in shape.stretches] if shape else [found]
        rows.append(
            row
            | {"words": words, "column": meaning.column, "kind": "curve" if shape else meaning.kind}
            | {"output": found.output, "p_value": min(map(_p_value, clearest))}
        )
    frame = pd.DataFrame(
        rows, columns=None if rows else ["term", "estimate", "error", "lower", "upper", "words", *INNER]
    )
    return frame[frame["kind"] != "fourier"].reset_index(drop=True)


def _p_value(found: Estimate) -> float:
    return float(2 * scipy.special.stdtr(found.df, -abs(found.value) / max(found.error, 1e-300)))


def headlines(model: Model) -> list[str]:
    """The clearest first. A column has one sentence, but a season or a category one for its highest and its lowest."""
    found: list[tuple[tuple[float, ...], str]] = []
    for (output, column, kind), rows in effect_table(model, 0.95).groupby(["output", "column", "kind"], sort=False):
        # Of many levels, one stands out by chance.
        chances, size = rows["p_value"] * len(rows), (rows["estimate"].abs() / rows["error"]).max()
        ends = list(dict.fromkeys([rows["estimate"].idxmax(), rows["estimate"].idxmin(), chances.fillna(1).idxmin()]))
        if len(rows) > 2 and rows["error"].notna().all():
            ends = [end for end in ends if chances[end] < 0.05][:2]
        rank = (max(np.nan_to_num(chances.min()), 1e-3), -np.inf if kind == "curve" else -np.nan_to_num(size))
        words = rows["words"][ends].tolist() or [no_difference(model, output, column, kind)]
        # Each of the user's own columns has its say before a season has a second, and before the trend.
        is_trend = column == model.encoding.recipe.roles.time and kind in ("number", "curve")
        found += [((rank[0], turn + is_trend, rank[1]), sentence) for turn, sentence in enumerate(words)]
    return [sentence for _, sentence in sorted(found, key=lambda pair: pair[0])]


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
        frame[[name, f"{name}_lower", f"{name}_upper"]] = bounded_ratios(
            frame[["estimate", "lower", "upper"]].to_numpy(float)
        )
    frame = frame.sort_values(["estimate", "task"], ascending=[False, True], ignore_index=True)
    return frame.assign(rank=frame.index + 1)
