"""Fits with times, groupings, trees and blends, whose results were recorded from release 8e284d6.

To record a new case, run `python -m tests.golden.terms NAME...` with that release first on the path.
"""

import json
import sys
import warnings
from functools import partial

import numpy as np

from tests.golden.cases import HERE, plain
from tests.helpers import FAMILIES, estimator_for, fit_panel, outputs, panel

RESULTS = HERE / "results-8e284d6.jsonl"
ATTRIBUTES = ("coef_", "intercept_", "coef_std_", "log_likelihood_", "prior_covariance_")


def fitted(family, method, ties=True, **options):
    frame, new = panel(family, tasks=24, curve=2.0), panel(family, tasks=2, seed=1, curve=2.0)
    if not ties:
        # In that release, a column that is constant in a task had a say in the order of its tied rows.
        frame = frame.drop_duplicates(["task", "t"])
    model = fit_panel(estimator_for(family, method, folds=2, **options), frame)
    query = new.groupby("task").tail(2).assign(t=[13, 30, 13, 30])
    model = model.observe(shown := new[new["t"] < 9], shown["y"])
    predicted = outputs(model, query)
    result = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    # That release never scaled the limits of counts by its backtests.
    result["predicted"] = predicted[:, :1] if family == "count" and "time" in options else predicted
    result["parts"] = {str(name): np.asarray(part) for name, part in model.explain(query).items()}
    return result


CASES = {f"{family} time": partial(fitted, family, "pl-f", time="t") for family in FAMILIES}
CASES |= {f"{family} groups": partial(fitted, family, "pl-f", groups=["item", "region"]) for family in FAMILIES}
CASES |= {
    "every term": partial(
        fitted, "gaussian", "pl-f:smooth=true:trees=true", ties=False, time="t", groups=["item", "region"]
    ),
    "no drift": partial(fitted, "positive", "pl-f:drift=false:covariance=diagonal", time="t"),
    "trees": partial(fitted, "binary", "pl-f:trees=true:ep=true"),
    "blend": partial(fitted, "gaussian", "pl-f:smooth=true:covariance=intercept+pl-f", time="t"),
    "ridge": partial(fitted, "count", "ridge"),
    "pl-g time": partial(fitted, "binary", "pl-g", ties=False, time="t"),
}


def recorded():
    return dict(map(json.loads, RESULTS.read_text().splitlines()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or CASES:
        with RESULTS.open("a") as file:
            print(json.dumps([name, plain(CASES[name]())]), file=file)
