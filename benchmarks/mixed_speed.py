"""PL-F against mixedlm-rs on 10,000 tasks × 30 rows × 10 random slopes, from arrays to a fitted model."""

import warnings

import mixedlm_rs
import numpy as np

from benchmarks.common import one_core, target, timed
from lifelong_dask import LifelongRegressor
from lifelong_dask.io.catalogue.synthetic import Environment


def main() -> None:
    environment = Environment(tasks=10_000)
    *features, y = (column.values for column in environment.table().columns.values())
    tasks = np.repeat(np.arange(environment.tasks), environment.rows)
    X, y = np.column_stack(features), y + 0.5 * np.random.default_rng(0).normal(size=environment.tasks)[tasks]
    design = np.column_stack([np.ones(len(X)), X])
    ways = {
        "pl-f": lambda: LifelongRegressor("pl-f").fit(X, y, tasks=tasks).log_likelihood_,
        "pl-f:hyperprior=flat": lambda: (
            LifelongRegressor("pl-f:hyperprior=flat").fit(X, y, tasks=tasks).log_likelihood_
        ),
        "mixedlm-rs": lambda: mixedlm_rs.MixedLM(y, design, tasks, exog_re=design).fit(reml=False).llf,
    }
    with one_core(), warnings.catch_warnings(action="ignore"):
        rounds = [{way: timed(fit) for way, fit in ways.items()} for _ in range(4)]
    best = {way: min(results[way] for results in rounds) for way in ways}
    for way, (seconds, likelihood) in best.items():
        print(f"{way}: {seconds:.2f} s (best of 4), log likelihood {likelihood:.3f}")
    target("mixedlm-rs / pl-f", best["mixedlm-rs"][0] / best["pl-f"][0], at_least=5)


if __name__ == "__main__":
    main()
