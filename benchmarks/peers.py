"""Accuracy on new tasks against the packages that people use today.

The peers have no call that adapts to a new task, so they are fitted on the observed tasks together with
the support rows of all future tasks. Collinear columns are removed for them, and their slopes are picked.
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import gpboost
import mixedlm_rs
import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.splits import DATASETS, FEW_ROWS, Split
from lifelong_dask.core.numerics.arrays import Floats

_OURS = ("auto", "pl-f")


def _design(split: Split) -> tuple[Floats, list[int]]:
    """Independent standardised columns after a constant, and those that vary within tasks, the strongest first."""
    seen = split.observed | split.support
    raw = pd.get_dummies(split.data.X, dtype=float).to_numpy()
    X = np.ones((len(raw), 1))
    for column in raw.T:
        left = column[seen] - X[seen] @ np.linalg.lstsq(X[seen], column[seen])[0]
        if left.std() > 1e-6:
            X = np.column_stack([X, (column - column[seen].mean()) / column[seen].std()])
    strength = np.abs(sm.OLS(split.data.y[seen], X[seen]).fit().tvalues)
    within = pd.DataFrame(X[seen]).groupby(split.data.tasks[seen]).var().mean().to_numpy()
    return X, [int(column) for column in np.argsort(-strength) if within[column] > 0.2]


def _mixed_model(package: Any, slopes: int, split: Split) -> Floats:
    (X, varying), data, seen = _design(split), split.data, split.observed | split.support
    Z = X[:, [0, *varying[:slopes]]]
    fit = package.MixedLM(data.y[seen], X[seen], data.tasks[seen], exog_re=Z[seen]).fit()
    effects = {task: np.asarray(effect) for task, effect in fit.random_effects.items()}
    own = np.array([effects.get(task, np.zeros(Z.shape[1])) for task in data.tasks[split.query]])
    return X[split.query] @ np.asarray(fit.fe_params) + (Z[split.query] * own).sum(axis=1)


def _gpboost(split: Split) -> Floats:
    (X, varying), data, seen = _design(split), split.data, split.observed | split.support
    Z = X[:, varying[:9]]
    model = gpboost.GPModel(
        group_data=data.tasks[seen],
        group_rand_coef_data=Z[seen],
        ind_effect_group_rand_coef=[1] * Z.shape[1],
        likelihood="bernoulli_logit" if data.classification else "gaussian",
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
    )
    model.fit(y=data.y[seen], X=X[seen])
    query = split.query
    return model.predict(
        group_data_pred=data.tasks[query],
        group_rand_coef_data_pred=Z[query],
        X_pred=X[query],
        predict_response=False,
    )["mu"]


def _boosting(split: Split) -> Floats:
    data, seen = split.data, split.observed | split.support
    X = np.column_stack([data.tasks, pd.get_dummies(data.X, dtype=float)])
    kind = HistGradientBoostingClassifier if data.classification else HistGradientBoostingRegressor
    model = kind(
        categorical_features=[0],
        learning_rate=0.05,
        max_iter=300,
        max_depth=4,
        early_stopping=True,
        random_state=0,
    )
    model.fit(X[seen], data.y[seen])
    return model.decision_function(X[split.query]) if data.classification else model.predict(X[split.query])


def _peers(classification: bool) -> dict[str, Callable[[Split], Floats]]:
    peers: dict[str, Callable[[Split], Floats]] = {"gpboost": _gpboost, "boosting": _boosting}
    if not classification:
        peers |= {
            "mixedlm-rs": partial(_mixed_model, mixedlm_rs, 6),
            "statsmodels": partial(_mixed_model, sm, 0),
        }
    return peers


def _one_seed(name: str, seed: int, with_peers: bool) -> list[dict[str, Any]]:
    rows = []
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        splits = {"half": Split.draw(name, seed, None), "few": Split.draw(name, seed, FEW_ROWS[name])}
        # With default settings, so the same fit serves both supports.
        models = {method: splits["half"].fit(method) for method in _OURS}
        for support, split in splits.items():
            ways = {method: partial(Split.predict, model=model) for method, model in models.items()}
            for way, predict in (ways | (_peers(split.data.classification) if with_peers else {})).items():
                try:
                    score = split.score(predict(split))
                except (np.linalg.LinAlgError, ValueError):
                    if way in _OURS:
                        raise
                    score = np.nan
                rows.append(
                    {
                        "dataset": name,
                        "support": support,
                        "seed": seed,
                        "way": way,
                        "score": score,
                        "higher": split.data.classification,
                    }
                )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    seeds, gains = range(options.first_seed, options.first_seed + options.seeds), []
    print("data set, support: mean score, and for the others auto's paired gain ± its standard error")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in options.datasets:
            results = pool.map(partial(_one_seed, name, with_peers=not options.no_peers), seeds)
            for support, frame in pd.DataFrame([row for rows in results for row in rows]).groupby("support"):
                scores = frame.pivot(index="seed", columns="way", values="score")
                print(f"{name}, {support!s}: auto {scores['auto'].mean():.5g}")
                for way in scores.columns.drop("auto"):
                    gain = (scores["auto"] - scores[way]) * (1 if frame["higher"].all() else -1)
                    failures = f", failed on {failed} seeds" if (failed := gain.isna().sum()) else ""
                    print(
                        f"    {way} {scores[way].mean():.5g}, gain {gain.mean():+.2g} ± {gain.sem():.2g}{failures}",
                        flush=True,
                    )
                    gains.append(
                        {
                            "way": way,
                            "percent": 100 * gain.mean() / scores[way].mean(),
                            "errors": gain.mean() / (gain.sem() or np.inf),
                        }
                    )
    summary = (
        pd.DataFrame(gains).groupby("way").agg(mean_gain_percent=("percent", "mean"), worst_in_errors=("errors", "min"))
    )
    print(summary.round(2))


if __name__ == "__main__":
    main()
