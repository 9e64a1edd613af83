"""Tables at the edges of what can be fitted. Each function makes one from a seed, and says whether the fit is sane."""

import sys
import warnings

import numpy as np
import pandas as pd

from lifelong_dask import LifelongClassifier, LifelongRegressor

QUERY = pd.DataFrame({"x": [-1.0, 1.0]})


def _table(seed, tasks=20, rows=12):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({"x": rng.normal(size=tasks * rows)}), np.repeat(np.arange(tasks), rows)


def separated(seed):
    _, X, ids = _table(seed)
    low, high = LifelongClassifier().fit(X, X["x"].to_numpy() > 0, ids).predict_proba(QUERY)[:, 1]
    return low < 0.1 and high > 0.9


def constant_within_tasks(seed):
    rng, X, ids = _table(seed)
    model = LifelongClassifier().fit(X, (rng.permutation(20) < 8)[ids], ids)
    before = model.predict_proba(QUERY)[:, 1]
    after = model.adapt(X[:4], [True] * 4).predict_proba(QUERY)[:, 1]
    return before.min() > 0.15 and before.max() < 0.65 and after.min() > 0.8


def two_positives(seed):
    rng, X, ids = _table(seed, 100, 20)
    model = LifelongClassifier().fit(X, rng.permutation(2000) < 2, ids)
    return model.predict_proba(QUERY)[:, 1].max() < 0.02


def all_zero_tasks(seed):
    rng, X, ids = _table(seed)
    model = LifelongRegressor(family="count").fit(X, rng.poisson(4, len(ids)) * (ids % 2), ids)
    zero, busy = (model.adapt(X[:6], [count] * 6).predict(QUERY) for count in (0, 4))
    return (
        zero.max() < 0.5
        and np.abs(busy - 4).max() < 2
        and 0.5 < model.predict(QUERY).min() <= model.predict(QUERY).max() < 20
    )


def class_of_one_task(seed):
    rng, X, ids = _table(seed)
    y = np.where(
        (ids == 0) & (rng.random(len(ids)) < 0.8), "rare", np.where(X["x"] + rng.normal(size=len(ids)) > 0, "a", "b")
    )
    model = LifelongClassifier().fit(X, y, ids)
    usual = model.predict_proba(QUERY)
    return (
        0 < usual[:, 2].max() < 0.25
        and usual[1, 0] > 0.6
        and model.adapt(X[:6], ["rare"] * 6).predict_proba(QUERY)[:, 2].min() > 0.4
    )


def wild_targets(seed):
    rng, X, ids = _table(seed)
    y = 10 + 4 * X["x"].to_numpy() + rng.normal(size=len(ids))
    rows = rng.choice(len(y), 1 + seed % 3, replace=False)
    y[rows] = rng.choice([-999.0, 9999.0, 1e6], len(rows))
    model = LifelongRegressor().fit(X, y, ids)
    named = all(f"row {row + 1} " in " ".join(model.notes_) for row in rows)
    return named and np.abs(model.predict(QUERY) - [6, 14]).max() < 0.5


EDGES = [separated, constant_within_tasks, two_positives, all_zero_tasks, class_of_one_task, wild_targets]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for edge in EDGES:
        print(
            edge.__name__,
            "fails for the seeds",
            [seed for seed in range(int(sys.argv[1])) if not edge(seed)],
            flush=True,
        )
