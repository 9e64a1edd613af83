"""Measuring in backtests how the errors of forecasts go together, over tasks and periods."""

import itertools
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.hashing import mix
from lifelong_dask.core.records.prior import SharedShare
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import id_parts
from lifelong_dask.predict.dependence import FARTHEST_SCORE, MOST_SHARED, cluster_keys
from lifelong_dask.train.calibration.held_out_scores import Scored


def learn_dependence(
    encoding: Encoding, tasks: Column, columns: Mapping[str, Column], scored: Scored
) -> tuple[SharedShare, ...]:
    """By least squares of the products of two rows' scores, among the rows that were forecast from one origin.

    `columns` are those with a role, and the static categories.
    """
    counts = {len(found) for found in id_parts(tasks.labels)}
    scopes = [("all", 0), *(("group", index) for index in range(len(encoding.recipe.roles.groups)))]
    scopes += [("part", index) for index in range(max(counts)) if len(counts) == 1 and max(counts) > 1]
    categories = [name for name in columns if name not in encoding.recipe.roles.columns]
    scopes += [("category", index) for index in range(len(categories))]
    kinds = [*itertools.product(scopes, (True, False)), (("task", 0), True)]
    shares = [
        SharedShare.model_validate(
            {
                "scope": scope,
                "index": index,
                "lasting": lasting,
                "share": 0,
                "column": categories[index] if scope == "category" else None,
            }
        )
        for (scope, index), lasting in kinds
    ]
    by_origin = mix((scored.clusters + 0.5).view(np.uint64))
    clusters = [pd.factorize(mix(keys + by_origin))[0] for keys in cluster_keys(shares, encoding, tasks, columns)]
    z = np.clip(scored.scores, -FARTHEST_SCORE, FARTHEST_SCORE)
    # A total's error is mostly that of its most uncertain rows, so those count most.
    weights = scored.widths / scored.widths.mean() if scored.widths.any() else np.ones(len(z))

    def over_pairs(codes: Ints, values: Floats) -> Floats:
        """For each cluster, the sum of the products of two of its rows."""
        return np.square(np.bincount(codes, values), dtype=np.float64) - np.bincount(codes, values**2)

    products = np.array([over_pairs(codes, weights * z).sum() for codes in clusters])
    pairs = np.array(
        [[over_pairs(pd.factorize(one * len(z) + other)[0], weights).sum() for other in clusters] for one in clusters]
    )
    root = np.linalg.cholesky(pairs + np.diag(1e-6 * np.diag(pairs) + 1.0))
    found = scipy.optimize.nnls(root.T, np.linalg.solve(root, products))[0]
    found *= MOST_SHARED / max(found.sum(), MOST_SHARED)
    # Clusters count by their pairs, so that one large backtest is not taken for many errors.
    dfs = [(sizes := over_pairs(codes, weights)).sum() ** 2 / max(sizes @ sizes, 1e-300) for codes in clusters]
    return tuple(
        each.model_copy(update={"share": float(share), "df": max(float(df), 1.0)})
        for each, share, df in zip(shares, found, dfs, strict=True)
        if share
    )
