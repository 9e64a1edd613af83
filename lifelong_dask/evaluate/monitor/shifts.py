"""Columns whose later values are not like those of training."""

import math
from typing import TypedDict

from lifelong_dask.core.phrases import number
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.summary import ColumnSummary, Summary

_FEWEST_ROWS = 10


class Shift(TypedDict):
    column: str
    # Of the mean, in the training rows' standard deviations. For categories, the share of rows that moved.
    shift: float
    # The later standard deviation over that of training.
    spread: float | None
    description: str


def now_and_then(now: ColumnSummary, mean: float, deviation: float) -> str:
    return f"{number(now.mean)} ± {number(now.deviation, 3)}, and in training {number(mean)} ± {number(deviation, 3)}"


def shifted_columns(encoding: Encoding, later: Summary) -> list[Shift]:
    """The largest shift first. Dates and the time are meant to move on."""
    shifts: list[Shift] = []
    # A column that is constant within tasks is only as steady as their number lets it be.
    error = 3 / math.sqrt(later.tasks)
    for name, (mean, deviation) in encoding.moments.items():
        now = later.columns.get(name)
        if now is None or now.present < _FEWEST_ROWS or name == encoding.recipe.roles.time:
            continue
        shift = (now.mean - mean) / (deviation or abs(mean) or 1.0)
        spread = now.deviation / (deviation or 1.0)
        if abs(shift) > 0.3 + error or spread > 1.5 + error or (deviation and spread < 0.5 - error / 2):
            words = now_and_then(now, mean, deviation)
            shifts.append({"column": name, "shift": shift, "spread": spread, "description": words})
    for feature in encoding.features:
        if (now := later.columns.get(feature.name)) and feature.kind == "text" and now.present >= _FEWEST_ROWS:
            counts = now.counts or {}
            shares = {term.level: term.mean for term in feature.terms}
            shares |= {level: 1 - sum(shares.values()) for level in feature.levels if level not in shares}
            moved = 1 - sum(min(count / now.present, shares.get(level, 0.0)) for level, count in counts.items())
            if moved > 0.2 + math.sqrt(len(feature.levels) / later.tasks) / 2:
                words = f"unlike training in the categories of {moved:.0%} of the rows"
                shifts.append({"column": feature.name, "shift": moved, "spread": None, "description": words})
    return sorted(shifts, key=lambda shift: -max(abs(shift["shift"]), abs(math.log(shift["spread"] or 1.0))))
