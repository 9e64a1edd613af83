"""The settings of the paper's Figure 1, and its values as read off its plots."""

import math
from typing import Any

PARAMETER_METHODS = ("ridge", "arr", "pl-g:sigma=1", "pl-g:sigma=10")
SUBSPACE_METHODS = (
    "ella:k=3",
    "ella:k=5",
    "pl-l:k=3:sigma=1",
    "pl-l:k=5:sigma=1",
    "pl-l:k=3:sigma=10",
    "pl-l:k=5:sigma=10",
)
METHODS = {
    "landmine": PARAMETER_METHODS + SUBSPACE_METHODS,
    "schools": PARAMETER_METHODS + SUBSPACE_METHODS,
    "animals": (*PARAMETER_METHODS, "pl-l:k=3:sigma=10"),
}

# By data set and number of observed tasks, in the order of METHODS.
VALUES = {
    ("landmine", 6): (0.745, 0.745, 0.746, 0.750),
    ("landmine", 20): (0.745, 0.745, 0.750, 0.755, 0.758, 0.759, 0.757, 0.760, 0.756, 0.757),
    ("schools", 10): (109.3, 104.7, 110.4, 104.0),
    ("schools", 100): (109.3, 103.8, 104.8, 101.4, 104.4, 105.0, 108.1, 108.5, 105.4, 106.3),
    ("animals", 40): (0.279, 0.253, 0.260, 0.241),
}
_ERRORS = {"landmine": 0.004, "schools": 0.6, "animals": 0.004}


def value(dataset: str, observed: int, method: str) -> float | None:
    return dict(zip(METHODS[dataset], VALUES.get((dataset, observed), ()), strict=False)).get(method)


def compare(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Our rows beside the paper's.

    `errors_better` is the difference in its standard errors, positive where we do better.
    """
    table = []
    for row in rows:
        dataset, count = row["dataset"], row["observed_tasks"]
        theirs = value(dataset, count, row["method"])
        if theirs is not None or count == max(n for name, n in VALUES if name == dataset):
            better = (1 if row["metric"] == "auc" else -1) * (row["mean"] - (math.nan if theirs is None else theirs))
            keys = {key: row[key] for key in ("dataset", "observed_tasks", "method", "metric", "mean", "sem")}
            table.append(keys | {"paper": theirs, "errors_better": better / math.hypot(row["sem"], _ERRORS[dataset])})
    return sorted(table, key=lambda row: (list(METHODS).index(row["dataset"]), row["observed_tasks"]))
