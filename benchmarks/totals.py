"""How often the limits of totals hold at each level of two hierarchies, and what a direction for the price costs."""

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import one_core, target
from benchmarks.panels import DECILES, FOLDER, Panel, Split, measure, panels
from lifelong_dask import LifelongRegressor

_ORIGINS = 10
_LEVELS = {
    "regions": [[], ["state"], ["purpose"], ["state", "purpose"], ["region"], ["series"]],
    "juice": [[], ["store"], ["brand"], ["series"]],
}


def _fitted(panel: Panel, rows: pd.DataFrame, **options: Any) -> Any:
    model = LifelongRegressor(time="date", horizon=panel.horizon, groups=panel.groups, **options)
    return model.fit(rows[["series", "date", *panel.groups, *panel.features]], rows["y"], "series")


def coverage(name: str) -> None:
    panel = replace(panels()[name], horizon=4)
    rows = panel.table(FOLDER)
    held: dict[str, list[bool]] = defaultdict(list)
    back = rows["date"].rank(method="dense", ascending=False)
    for origin in range(1, _ORIGINS + 1):
        model = _fitted(panel, past := rows[back > origin * panel.horizon])
        query = rows[
            back.between((origin - 1) * panel.horizon + 1, origin * panel.horizon) & rows["series"].isin(past["series"])
        ]
        for level in _LEVELS[name]:
            totals = model.predict_total(query, by := [*level, "date"])
            actual = query.groupby(by)["y"].sum().to_numpy()
            held[" × ".join(by)] += ((totals["lower"] <= actual) & (actual <= totals["upper"])).tolist()
            assert np.isclose(totals["prediction"].sum(), model.predict(query).sum())
    for label, hits in held.items():
        target(f"{name} by {label}, {len(hits):,} totals", float(np.mean(hits)), at_least=0.83, at_most=0.96)


def direction() -> None:
    def forecaster(monotone: dict[str, int]) -> Any:
        def quantiles(panel: Panel, split: Split) -> Any:
            return _fitted(panel, split.observed, monotone=monotone).predict_quantiles(split.query, DECILES)

        return quantiles

    panel = panels()["juice"]
    free, bound = (measure(panel, panel.split(FOLDER), forecaster(each))["pinball"] for each in ({}, {"price": -1}))
    target("juice's pinball loss with a falling price effect, over that without", bound / free, at_most=1.01)


if __name__ == "__main__":
    with one_core(), warnings.catch_warnings(action="ignore"):
        coverage("regions")
        coverage("juice")
        direction()
