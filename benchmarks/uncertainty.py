"""Whether intervals cover, probabilities are calibrated, and `auto` is safe with few or unrelated tasks."""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import target
from benchmarks.splits import FEW_ROWS, Data, Split
from lifelong_dask.core.numerics.means import mean_and_error
from lifelong_dask.io.catalogue.synthetic import Environment

_SEEDS = range(30)


def intervals() -> None:
    for name in ("schools", "exam", "hsb"):
        covered: dict[int | None, list[float]] = {0: [], 10: [], None: []}
        for seed in _SEEDS:
            model = Split.draw(name, seed, None).fit()
            for rows, shares in covered.items():
                split = Split.draw(name, seed, rows)
                lower, upper = split.predict(model, lambda task, X: np.column_stack(task.predict_interval(X))).T
                y = split.data.y[split.query]
                shares.append(100 * ((lower <= y) & (y <= upper)).mean())
        for rows, shares in covered.items():
            print(
                f"{name}, support {'half' if rows is None else rows}: 90% intervals cover "
                f"{np.mean(shares):.1f}% (target 88 to 92)",
                flush=True,
            )


def probabilities() -> None:
    for name in ("landmine", "contraception"):
        splits = [Split.draw(name, seed, FEW_ROWS[name]) for seed in _SEEDS]
        chances = [split.predict(split.fit("pl-f"), lambda task, X: task.predict_proba(X)[:, 1]) for split in splits]
        frame = pd.DataFrame(
            {"said": np.concatenate(chances), "seen": np.concatenate([s.data.y[s.query] for s in splits])}
        )
        fifths = frame.groupby(pd.qcut(frame["said"], 5), observed=True).mean()
        print(
            f"{name}, by fifths of the probability: said {fifths['said'].round(3).tolist()}, seen "
            f"{fifths['seen'].round(3).tolist()}",
            flush=True,
        )


def _with_observed(split: Split, count: int, seed: int) -> Split:
    kept = np.random.default_rng(seed).permutation(np.unique(split.data.tasks[split.observed]))[:count]
    return replace(split, observed=np.isin(split.data.tasks, kept))


def _unrelated(seed: int) -> Split:
    rows = Environment(tasks=140, shared=0.0, spread=1.0, seed=seed).table()
    X = pd.DataFrame({name: column.values for name, column in rows.columns.items()})
    y, (tasks, places) = X.pop("y").to_numpy(), np.divmod(np.arange(len(X)), 30)
    return Split(Data(X, y, tasks, False, 40), tasks >= 40, (tasks < 40) & (places < 15), (tasks < 40) & (places >= 15))


def safety() -> None:
    cases = {
        f"landmine, {n} observed": [_with_observed(Split.draw("landmine", s, None), n, s) for s in _SEEDS]
        for n in (1, 2, 4)
    }
    cases |= {f"unrelated, {n} observed": [_with_observed(_unrelated(s), n, s) for s in _SEEDS] for n in (2, 4, 100)}
    for name, splits in cases.items():
        models = [[split.fit(method) for method in ("auto", "ridge")] for split in splits]
        scores = np.array(
            [[split.score(split.predict(model)) for model in pair] for split, pair in zip(splits, models, strict=True)]
        )
        gain, error = mean_and_error((scores[:, 0] - scores[:, 1]) * (1 if splits[0].data.classification else -1))
        alone = sum(auto.method_.startswith("ridge") for auto, _ in models)
        print(
            f"{name}: auto {scores[:, 0].mean():.4f}, ridge {scores[:, 1].mean():.4f}; auto chose ridge "
            f"{alone} times of {len(splits)}"
        )
        target("    gain in standard errors", gain / error if error else 0.0, at_least=-2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["intervals", "probabilities", "safety"]:
        {"intervals": intervals, "probabilities": probabilities, "safety": safety}[part]()
