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
from lifelong_dask.core.numerics.arrays import Floats

_SPLITS = 3
_PEER_SECONDS = "peers' seconds"


def ours(problem: Problem, episode: Episode) -> dict[str, Any]:
    """Told only what a user would say. The prior never sees the support rows."""
    observed, support, query = (rows[problem.columns] for rows in episode)
    model: Any = (LifelongClassifier if problem.kind == "classes" else LifelongRegressor)(
        support=problem.support or None,
        time=problem.time,
        horizon=problem.horizon if problem.time else None,
        exposure=problem.exposure,
        groups=problem.groups,
        family="count" if problem.kind == "count" else "ordinal" if problem.ordered else None,
    )
    model.fit(observed, episode.observed[problem.target], problem.task)
    model = model.observe(support, episode.support[problem.target]) if len(support) else model
    if problem.kind == "classes":
        return {"loss": problem.loss(episode, model.predict_proba(query))}
    covered = episode.query[problem.target].between(*model.predict_interval(query))
    sizes = pd.Series(model.predict(query), episode.query.index)
    thirds = sizes.groupby(episode.query[problem.task]).transform("mean").rank(pct=True)
    coverages = {
        "coverage": covered.mean(),
        "small": covered[thirds <= 1 / 3].mean(),
        "large": covered[thirds > 2 / 3].mean(),
    }
    validated = model._model.choice.compared[0].loss
    return {"loss": problem.loss(episode, model.predict(query)), **coverages, "validated": validated}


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
    return pd.DataFrame(results).T.reindex(columns=["loss", "coverage", "small", "large", "validated", "seconds"])


def _row(results: pd.DataFrame) -> dict[str, Any]:
    auto, peers = results.loc["auto"], results.drop("auto")
    row = {**auto, "validated": auto["validated"] / auto["loss"]}
    if len(peers):
        plain = peers["loss"].filter(regex="gpboost-(?!trees)").min()
        row |= {"best peer": peers["loss"].idxmin(), "ratio": auto["loss"] / peers["loss"].min()}
        row |= {"to GPBoost without trees": auto["loss"] / plain, _PEER_SECONDS: peers["seconds"].sum()}
        row["time over its limit"] = auto["seconds"] / max(10 * peers.loc["lightgbm", "seconds"], 10 * _SPLITS)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--group", choices=["main", "further", "unseen"], default="main")
    parser.add_argument("--first-split", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    listed = problems()
    names = options.tables or [name for name, problem in listed.items() if problem.group == options.group]
    rows = {}
    with one_core(), warnings.catch_warnings(action="ignore"):
        # Compiles the kernels.
        ours(listed["chicks"], listed["chicks"].episode(9))
        for name in names:
            rows[name] = _row(
                measure(listed[name], range(options.first_split, options.first_split + _SPLITS), not options.no_peers)
            )
            print(
                name,
                {key: figure if isinstance(figure, str) else f"{figure:.5g}" for key, figure in rows[name].items()},
                flush=True,
            )
    table = pd.DataFrame(rows).T.infer_objects()
    print(f"geometric mean of the losses: {np.exp(np.log(table['loss']).mean()):.5g}")
    numbers = table.loc[[name for name in names if listed[name].kind == "number"]]
    for column, tasks in (
        ("coverage", "all"),
        ("small", "the smallest third of the"),
        ("large", "the largest third of the"),
    ):
        target(f"coverage of 90% intervals on {tasks} tasks", numbers[column].mean(), at_least=0.87, at_most=0.93)
    if not options.no_peers:
        target("score", np.exp(np.log(table["ratio"]).mean()), at_most=0.90)
        target("worst ratio", table["ratio"].max(), at_most=1.10)
        target("worst time over 10 × LightGBM's, or 10 s a split", table["time over its limit"].max(), at_most=1)
        print(f"CPU time over the peers' together: {table['seconds'].sum() / table[_PEER_SECONDS].sum():.2f}")


if __name__ == "__main__":
    main()
