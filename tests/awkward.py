"""Small awkward panels, drawn from a seed. `python -m tests.awkward 500` says how `auto` does on that many."""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd

from lifelong_dask import InputError, LifelongClassifier, LifelongRegressor

KINDS = ("gaussian", "positive", "heavy", "count", "binary", "multiclass", "ordinal")


def draw(seed):
    """The rows, and the options that a user would give."""
    rng = np.random.default_rng(seed)
    kind, tasks, rows = KINDS[seed % len(KINDS)], rng.integers(2, 14), rng.integers(6, 22)
    ids, t = np.repeat(np.arange(tasks), rows), np.tile(np.arange(rows), tasks)
    x, noise = rng.normal(size=len(ids)), rng.choice([0.0, 0.05, 0.4])
    eta = rng.normal(0, 0.5, tasks)[ids] + rng.choice([0, 0.5]) * x + rng.choice([0, 0.04]) * t
    eta += noise * (rng.standard_t(2, len(ids)) if kind == "heavy" else rng.normal(size=len(ids)))
    sizes = 10 ** (rng.choice([0, 6]) * rng.random(tasks))[ids]
    if kind in KINDS[4:]:
        y = np.digitize(2 * eta, [0.0] if kind == "binary" else [-0.7, 0.7])
    else:
        y = sizes * (np.exp(eta) if kind in ("positive", "count") else eta + 1)
        y = rng.poisson(y) if kind == "count" and noise else np.rint(y) if kind == "count" else y
        if rng.random() < 0.25:
            y[rng.integers(len(y))] = 1000 * np.abs(y).max()
    y = np.where((ids == 0) & (rng.random() < 0.3), y[0], y)
    y = np.where((ids == 1) & (rng.random() < 0.3), 0, y)
    weights = 10 ** (6 * rng.random(len(y))) if rng.random() < 0.2 else np.nan
    frame = pd.DataFrame({"task": ids, "t": t, "x": x, "y": y, "weight": weights, "later": t >= rows - 2})
    options = {"family": kind if rng.random() < 0.3 or kind == "ordinal" else None}
    options |= {"time": "t"} if rng.random() < 0.7 else {}
    return frame[frame["later"] | (t == 0) | (rng.random(len(y)) > rng.choice([0, 0.3]))], kind, options


def outcome(seed):
    """ "refused", or our loss over that of the best naive rule. It asserts that the predictions are sane."""
    frame, kind, options = draw(seed)
    past, later = frame[~frame["later"]], frame[frame["later"]]
    columns, weights = ["task", "x", *["t"] * ("time" in options)], past["weight"].dropna()
    estimator = (LifelongClassifier if kind in KINDS[4:] else LifelongRegressor)(**options)
    try:
        model = estimator.fit(past[columns], past["y"], "task", sample_weight=weights if len(weights) else None)
    except InputError:
        return "refused"
    if kind in KINDS[4:]:
        chances = model.predict_proba(later[columns])
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        truth = later["y"].to_numpy()[:, None] == model.classes_
        shares = pd.get_dummies(past["y"]).groupby(past["task"]).mean().loc[later["task"]].to_numpy()
        return (np.square(chances - truth).mean() + 1e-3) / (np.square(shares - truth).mean() + 1e-3)
    mean, (lower, upper) = model.predict(later[columns]), model.predict_interval(later[columns], level=0.99)
    assert np.isfinite([mean, lower, upper]).all()
    # Limits of counts are whole numbers, and a mean need not be.
    slack = 1.0 if model.family_ == "count" else 1e-9 * np.abs(mean)
    # Under any family, a value beyond a whole limit has the chance of a tail, and moves the mean by as much.
    slack = np.maximum(slack, 0.005 * ((lower % 1 == 0) & (upper % 1 == 0)))
    assert ((lower - slack <= mean) & (mean <= upper + slack)).all()
    by_task = past.groupby("task")["y"]
    sizes = later["task"].map(past["y"].abs().groupby(past["task"]).mean().replace(0, past["y"].abs().mean() or 1))
    guesses = [mean, *(later["task"].map(rule) for rule in (by_task.last(), by_task.mean()))]
    ours, *naive = (((later["y"] - guess).abs() / sizes).mean() + 1e-2 for guess in guesses)
    return ours / min(naive)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tally = Counter()
    for seed in range(int(sys.argv[2]) if len(sys.argv) > 2 else 0, int(sys.argv[1])):
        try:
            found = outcome(seed)
        except Exception as error:
            found = "failed"
            print(seed, repr(error)[:200], flush=True)
        tally[found if isinstance(found, str) else "over twice the best naive rule" if found > 2 else "fine"] += 1
    print(dict(tally))
    sys.exit(bool(tally["failed"]))
