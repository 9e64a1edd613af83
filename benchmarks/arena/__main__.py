"""Scores `auto` and the peers on each table, on one core."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gpboost
import numpy as np
import pandas as pd

from benchmarks.arena.peers import Prepared, peers_for
from benchmarks.arena.tables import Episode, Problem, problems
from benchmarks.common import one_core, target
from lifelong_dask import LifelongClassifier, LifelongRegressor
from lifelong_dask.numerics.arrays import Floats
from lifelong_dask.validation import auto


def ours(problem: Problem, episode: Episode) -> dict[str, Any]:
    """Told only what a user would say. The prior never sees the support rows."""
    observed, support, query = (rows[problem.columns] for rows in episode)
    model: Any = (LifelongClassifier if problem.kind == "classes" else LifelongRegressor)(
        support=problem.support or None,
        time=problem.time,
        exposure=problem.exposure,
        groups=problem.groups,
        family="count" if problem.kind == "count" else "ordinal" if problem.ordered else None,
    )
    model.fit(observed, episode.observed[problem.target], problem.task)
    model = model.observe(support, episode.support[problem.target]) if len(support) else model
    if problem.kind == "classes":
        return {"loss": problem.loss(episode, model.predict_proba(query))}
    covered = episode.query[problem.target].between(*model.predict_interval(query)).mean()
    validated = model._model.choice.compared[0].loss
    return {"loss": problem.loss(episode, model.predict(query)), "coverage": covered, "validated": validated}


def _theirs(peer: Callable[[Prepared], Floats], problem: Problem, episode: Episode) -> dict[str, Any]:
    try:
        return {"loss": problem.loss(episode, peer(Prepared(problem, episode)))}
    except gpboost.basic.GPBoostError:
        return {"loss": np.nan}


def measure(problem: Problem, splits: range, with_peers: bool) -> pd.DataFrame:
    """A row for each way, with its means over the splits and its CPU seconds in all."""
    peers = peers_for(problem) if with_peers else {}
    ways: dict[str, Any] = {"auto": ours} | {name: partial(_theirs, peer) for name, peer in peers.items()}
    episodes = [problem.episode(split) for split in splits]
    results = {}
    for name, way in ways.items():
        began = time.process_time()
        means = pd.DataFrame([way(problem, episode) for episode in episodes]).mean(skipna=False)
        results[name] = {**means, "seconds": time.process_time() - began}
    return pd.DataFrame(results).T.reindex(columns=["loss", "coverage", "validated", "seconds"])


def _row(results: pd.DataFrame) -> dict[str, Any]:
    own, peers = results.loc["auto"], results.drop("auto")
    row = {**own, "validated": own["validated"] / own["loss"]}
    if len(peers):
        plain = peers["loss"].filter(regex="gpboost-(?!trees)").min()
        row |= {"best peer": peers["loss"].idxmin(), "ratio": own["loss"] / peers["loss"].min()}
        row |= {"to GPBoost without trees": own["loss"] / plain, "peers' seconds": peers["seconds"].sum()}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--further", action="store_true", help="the tables outside the main score")
    parser.add_argument("--first-split", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--without", choices=_PARTS, help="what auto may not use")
    options = parser.parse_args()
    listed = problems()
    names = options.tables or [name for name, problem in listed.items() if problem.further == options.further]
    if options.without:
        vars(auto).update(_PARTS[options.without])
    rows = {}
    with one_core(), warnings.catch_warnings(action="ignore"):
        # Compiles the kernels.
        ours(listed["chicks"], listed["chicks"].episode(9))
        for name in names:
            rows[name] = _row(
                measure(listed[name], range(options.first_split, options.first_split + 3), not options.no_peers)
            )
            print(
                name,
                {key: own if isinstance(own, str) else f"{own:.5g}" for key, own in rows[name].items()},
                flush=True,
            )
    table = pd.DataFrame(rows).T.infer_objects()
    print(f"geometric mean of the losses: {np.exp(np.log(table['loss']).mean()):.5g}")
    numbers = table.loc[[name for name in names if listed[name].kind == "number"]]
    target("coverage of 90% intervals on numbers", numbers["coverage"].mean(), at_least=0.87, at_most=0.93)
    if not options.no_peers:
        target("score", np.exp(np.log(table["ratio"]).mean()), at_most=0.97)
        target("worst ratio", table["ratio"].max(), at_most=1.10)
        target("CPU time over the peers' together", table["seconds"].sum() / table["peers' seconds"].sum(), at_most=2)


# Stand-ins for steps of `auto`, which show what each is worth.
_PARTS: dict[str, dict[str, Any]] = {
    "trend": {"_best_trend": lambda race, straight: straight},
    "covariance": {"_best_covariance": lambda race, plain: plain},
    "blend": {"_blended": lambda race, best, _: best},
    "transforms": {
        "families": lambda recipe, *_: [recipe],
        "with_logarithms": lambda recipe, _: recipe,
        "with_seasons": lambda *_: [],
        "with_levels": lambda recipe, _: recipe,
    },
}

if __name__ == "__main__":
    main()
