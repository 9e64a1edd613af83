"""A backtest's errors. They come from sums by the distance ahead, which add up over any parts of the rows."""

from typing import Any, TypedDict

import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.evaluate.backtest.naive_rules import NAIVE_RULES


class Figures(TypedDict):
    # None where nothing can be divided by: all targets are zero, or no task has ever changed.
    mase: float | None
    wape: float | None
    pinball: float | None
    coverage: float | None


class Backtest(Figures):
    level: float
    rows: int
    tasks: int
    # MASE and WAPE of each naive rule.
    naive: dict[str, dict[str, float | None]]
    # The same of the median, and of the user's own forecasts beside ours on the rows that have one.
    median: dict[str, float | None]
    baseline: dict[str, Any] | None
    by_distance: list[dict[str, Any]]


def sums_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns are pairs of a forecast and a sum. Each forecast is scored on the rows that have it."""
    forecasts = {name: rows[name] for name in ("prediction", "median", "baseline", *NAIVE_RULES) if name in rows}
    forecasts |= {"beside": rows["prediction"].where(rows["baseline"].notna())} if "baseline" in rows else {}
    losses = {name: (rows["actual"] - forecast).abs() for name, forecast in forecasts.items()}
    inside = rows["actual"].between(rows["lower"], rows["upper"]).astype(float).where(rows["lower"].notna())
    sums: dict[tuple[str, str], pd.Series] = {}
    for name, loss in (losses | {"pinball": rows["pinball"], "inside": inside}).items():
        scaled = loss / rows["scale"].where(rows["scale"] > 0)
        parts = {"rows": loss.notna(), "loss": loss, "sold": rows["actual"].abs() * loss.notna(), "scaled": scaled}
        sums |= {(name, part): values for part, values in (parts | {"scaled rows": scaled.notna()}).items()}
    return pd.DataFrame(sums).astype(float).groupby(rows["ahead"]).sum()


def summarised(parts: list[pd.DataFrame], tasks: int, level: float) -> Backtest:
    by_distance = pd.concat(parts).groupby(level=0).sum()
    whole = by_distance.sum()
    rules, baseline = [rule for rule in NAIVE_RULES if rule in whole], None
    if "baseline" in whole:
        if not (count := int(whole["baseline", "rows"])):
            raise InputError("The baseline is empty in all rows that the backtest scores.")
        baseline = {**_errors(whole["baseline"]), "rows": count, "ours": _errors(whole["beside"])}
    return {
        **_figures(whole),
        "level": level,
        "rows": int(whole["prediction", "rows"]),
        "tasks": tasks,
        "naive": {rule: _errors(whole[rule]) for rule in rules},
        "median": _errors(whole["median"]),
        "baseline": baseline,
        "by_distance": [
            {"ahead": int(ahead), **_figures(sums), "naive": {rule: _errors(sums[rule]) for rule in rules}}
            for ahead, sums in by_distance.iterrows()
        ],
    }


def _ratio(sums: pd.Series, part: str, whole: str) -> float | None:
    return float(sums[part] / sums[whole]) if sums[whole] else None


def _errors(sums: pd.Series) -> dict[str, float | None]:
    return {"mase": _ratio(sums, "scaled", "scaled rows"), "wape": _ratio(sums, "loss", "sold")}


def _figures(sums: pd.Series) -> Figures:
    errors = _errors(sums["prediction"])
    return {
        "mase": errors["mase"],
        "wape": errors["wape"],
        "pinball": _ratio(sums["pinball"], "scaled", "scaled rows"),
        "coverage": _ratio(sums["inside"], "loss", "rows"),
    }
