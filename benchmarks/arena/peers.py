"""What a skilled person would run instead. Each peer is fitted to the observed tasks and all support rows."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gpboost
import lightgbm
import numpy as np
import pandas as pd

from benchmarks.arena.tables import Episode, Problem
from lifelong_dask.core.numerics.arrays import Floats, Ints

_TREES: dict[str, Any] = {
    "learning_rate": 0.05,
    "num_leaves": 15,
    "min_data_in_leaf": 20,
    "num_threads": 1,
    "verbose": -1,
}
_FOLDS = 4


class Prepared:
    """An episode as arrays. The first `known` rows have a target, and the others are the query."""

    def __init__(self, problem: Problem, episode: Episode) -> None:
        rows = pd.concat(episode, ignore_index=True)
        self.problem = problem
        self.observed = len(episode.observed)
        self.known = len(rows) - len(episode.query)
        self.X = self._features(rows)
        self.levels = np.column_stack([pd.factorize(rows[name])[0] for name in (problem.task, *problem.groups)])
        self.tasks = self.levels[:, 0]
        self.time = rows[problem.time].to_numpy(float) if problem.time else np.zeros(len(rows))
        self.size = rows[problem.exposure].to_numpy(float) if problem.exposure else np.ones(len(rows))
        target = rows[problem.target][: self.known]
        self.Y = (pd.get_dummies(target) if problem.kind == "classes" else target.to_frame()).to_numpy(float)

    def _features(self, rows: pd.DataFrame) -> Floats:
        frame = rows[[*self.problem.features, *filter(None, [self.problem.time])]].copy()
        for name in self.problem.dates:
            dates = frame[name].dt
            frame[[name, f"{name} of year", f"{name} of week"]] = np.column_stack(
                [(frame[name] - frame[name].min()).dt.days, dates.day_of_year, dates.day_of_week]
            )
        frame = pd.get_dummies(frame, drop_first=True, dtype=float).astype(float)
        known = frame[: self.known]
        for name in frame.columns[(frame.min() >= 0) & (frame.nunique() > 20) & (known.skew() > 1.5)]:
            frame[name] = np.log(frame[name]) if frame[name].min() else np.log1p(frame[name])
        known = frame[: self.known]
        return ((frame - known.mean()) / known.std()).loc[:, known.std() > 0].fillna(0).to_numpy().copy(order="C")

    def answer(self, columns: Floats) -> Floats:
        return columns / columns.sum(axis=1, keepdims=True) if self.problem.kind == "classes" else columns[:, 0]


def naive(data: Prepared) -> Floats:
    """A series' last value. Otherwise the task's mean, with one made-up row at the mean of all."""
    rates = pd.DataFrame(data.Y / data.size[: data.known, None])
    by_task = rates.groupby(data.tasks[: data.known])
    series = data.problem.time and data.problem.kind == "number"
    levels = by_task.last() if series else (by_task.sum() + rates.mean()) / (by_task.count() + 1)
    return data.answer(levels.loc[data.tasks[data.known :]].to_numpy() * data.size[data.known :, None])


class _Episodes:
    """Rows that describe a query and its task's support, on top of pooled trees that have not seen the task."""

    def __init__(self, data: Prepared) -> None:
        self.data = data
        problem, known = data.problem, data.known
        self.logarithmic = problem.skewed or problem.kind == "count"
        self.Z = (
            np.log((data.Y + (problem.kind == "count") / 2) / data.size[:known, None]) if self.logarithmic else data.Y
        )
        self.folds = data.tasks % _FOLDS
        self.pooled = np.empty((len(data.X), self.Z.shape[1]))
        group_means = np.zeros((len(data.X), len(problem.groups)))
        for fold in range(_FOLDS):
            others, held = np.flatnonzero(self.folds[:known] != fold), self.folds == fold
            for output, z in enumerate(self.Z[others].T):
                self.pooled[held, output] = lightgbm.train(_TREES, lightgbm.Dataset(data.X[others], z.copy())).predict(
                    data.X[held]
                )
            for place, levels in enumerate(data.levels.T[1:]):
                by_level = pd.Series(z - z.mean()).groupby(levels[others])
                group_means[held, place] = (by_level.sum() / (by_level.count() + 5)).reindex(levels[held], fill_value=0)
        self.X = np.hstack([data.X, group_means])

    def describe(self, support: Ints, query: Ints) -> tuple[Floats, Floats]:
        """The features, and a first guess for the trees to correct."""
        problem, last = self.data.problem, support[-1]
        z = self.Z[support]
        errors = z - self.pooled[support]
        summary = np.hstack(
            [z.mean(axis=0), z[-1], z[-1] - z[0], z[-1] - z.mean(axis=0), errors.mean(axis=0), errors[-1], len(z)]
        )
        moves = [
            part[query] - part[last] for part in (self.pooled, self.data.time, *([self.X] if problem.time else []))
        ]
        level = errors[-1, 0] if problem.time and problem.kind == "number" else errors[:, 0].sum() / (len(z) + 1)
        features = np.column_stack([self.X[query], self.pooled[query], *moves, np.tile(summary, (len(query), 1))])
        exposure = np.log(self.data.size[query]) if problem.kind == "count" else 0.0
        return features, self.pooled[query, 0] + level + exposure

    def cuts(self) -> Iterator[tuple[Ints, Ints]]:
        problem, rng = self.data.problem, np.random.default_rng(0)
        by_task = (
            pd.Series(self.data.tasks[: self.data.observed]).groupby(self.data.tasks[: self.data.observed]).indices
        )
        draws = 1 if problem.clock == "own" else min(max(3000 // len(by_task), 3), 40)
        for rows, _ in itertools.product((rows for rows in by_task.values() if len(rows) > 1), range(draws)):
            shown = min(problem.support or 12, len(rows) - 1)
            end = rng.integers(shown if problem.support else 1, len(rows)) if problem.clock == "shared" else shown
            rows = rows if problem.time else rng.permutation(rows)
            yield rows[:end][-shown:], rows[end:][: min(problem.horizon, 12)]


def episodic_lightgbm(data: Prepared) -> Floats:
    episodes, kind = _Episodes(data), data.problem.kind
    cuts = list(episodes.cuts())
    F, start = map(np.concatenate, zip(*itertools.starmap(episodes.describe, cuts), strict=True))
    asked = np.concatenate([query for _, query in cuts])
    rows = np.arange(len(data.tasks))
    queries = [rows[data.tasks == task] for task in pd.unique(data.tasks[data.known :])]
    queries = [
        (query[query < data.known][-(data.problem.support or 12) :], query[query >= data.known]) for query in queries
    ]
    back = np.argsort(np.concatenate([query for _, query in queries]))
    G, guess = (
        np.concatenate(arrays)[back] for arrays in zip(*itertools.starmap(episodes.describe, queries), strict=True)
    )
    y = (data.Y.argmax(axis=1) if kind == "classes" else data.Y[:, 0] if kind == "count" else episodes.Z[:, 0])[asked]
    objective = {"classes": "multiclass", "count": "poisson", "number": "l2"}[kind]
    settings = _TREES | {"objective": objective, "num_class": data.Y.shape[1], "feature_fraction": 0.7}
    answers, errors = [], []
    for fold in range(_FOLDS):
        held = episodes.folds[asked] == fold
        sets = [
            lightgbm.Dataset(F[chosen], y[chosen], init_score=None if kind == "classes" else start[chosen])
            for chosen in (~held, held)
        ]
        booster: Any = lightgbm.train(
            settings, sets[0], 600, sets[1:], callbacks=[lightgbm.early_stopping(30, verbose=False)]
        )
        answers.append(booster.predict(G, raw_score=kind != "classes"))
        errors.append(y[held] - start[held] - booster.predict(F[held]) if kind == "number" else np.zeros(1))
    if kind == "classes":
        return np.mean(answers, axis=0)
    eta = guess + np.mean(answers, axis=0)
    # Duan's smearing takes a mean of logarithms back to a mean.
    return np.exp(eta) * np.exp(np.concatenate(errors)).mean() if episodes.logarithmic else eta


def with_gpboost(data: Prepared, form: str) -> Floats:
    """Random intercepts, alone or with four `slopes`, a process over `time`, or `trees`. Classes go one by one."""
    if data.Y.shape[1] == 2:
        chance = _gpboost_mean(data, data.Y[:, 1].copy(), form)
        return np.column_stack([1 - chance, chance])
    return data.answer(np.column_stack([_gpboost_mean(data, y.copy(), form) for y in data.Y.T]))


def _gpboost_mean(data: Prepared, y: Floats, form: str) -> Floats:
    problem = data.problem
    normal = problem.kind == "number"
    y = np.log(y) if problem.skewed else y
    centre, scale = (y.mean(), y.std()) if normal else (0.0, 1.0)
    y = (y - centre) / scale
    effects = {"group_data": data.levels}
    if form == "time":
        effects = {"gp_coords": data.time[:, None], "cluster_ids": data.tasks}
    constants: dict[str, Any] = {"cov_function": "exponential"} if form == "time" else {}
    if form == "slopes":
        X = pd.DataFrame(data.X[: data.known])
        within = X - X.groupby(data.tasks[: data.known]).transform("mean")
        strongest = (within.T @ (y - y.mean())).abs()[within.std(ddof=0) > 0.05].nlargest(4).index
        effects["group_rand_coef_data"] = data.X[:, strongest]
        constants["ind_effect_group_rand_coef"] = [1] * len(strongest)
    likelihood = {"number": "gaussian", "count": "negative_binomial", "classes": "bernoulli_logit"}[problem.kind]

    def model(rows: Any) -> Any:
        taken = {name: values[rows] for name, values in effects.items()}
        return gpboost.GPModel(likelihood=likelihood, num_parallel_threads=1, **taken, **constants)

    known, query = slice(data.known), slice(data.known, None)
    asked = {f"{name}_pred": values[query] for name, values in effects.items()} | {"predict_var": normal}
    offset = np.log(data.size / data.size[known].mean())
    if form == "trees":
        X = np.column_stack([data.X, offset]) if problem.exposure else data.X
        settings = _TREES | {"learning_rate": 0.05 if normal else 0.1}
        rounds = _boosting_rounds(data, X, y, settings, model)
        result = gpboost.train(settings, gpboost.Dataset(X[known], y), rounds, gp_model=model(known)).predict(
            X[query], **asked
        )
        mean, variance = result["response_mean"], result.get("response_var")
    else:
        X = np.column_stack([np.ones(len(data.X)), data.X])
        offsets = (offset[known], offset[query]) if problem.exposure else (None, None)
        fitted = model(known)
        fitted.fit(y, X[known], offset=offsets[0], params={"maxit": 100})
        result = fitted.predict(
            X_pred=X[query], offset=offsets[0], offset_pred=offsets[1], predict_response=True, **asked
        )
        mean, variance = result["mu"], result["var"]
    mean = centre + scale * mean
    return np.exp(mean + scale**2 * variance / 2) if problem.skewed else mean


def _boosting_rounds(
    data: Prepared, X: Floats, y: Floats, settings: dict[str, Any], model: Callable[[Any], Any]
) -> int:
    """By early stopping on a fifth of the rows, and without a time also on all but the support of some tasks."""
    tasks = pd.Series(data.tasks[: data.known])
    stopping = np.random.default_rng(0).random(len(y)) < 0.2
    if not data.problem.time:
        stopping |= ((tasks % 8 == 0) & (tasks.groupby(tasks).cumcount() >= data.problem.support)).to_numpy()
    fitting, held = np.flatnonzero(~stopping), np.flatnonzero(stopping)
    effects = model(fitting)
    effects.set_prediction_data(group_data_pred=data.levels[held])
    training = gpboost.Dataset(X[fitting], y[fitting])
    watched = gpboost.Dataset(X[held], y[held], reference=training)
    booster = gpboost.train(
        settings, training, 400, gp_model=effects, valid_sets=watched, early_stopping_rounds=20, verbose_eval=False
    )
    return booster.best_iteration or 400


def peers_for(problem: Problem) -> dict[str, Callable[[Prepared], Floats]]:
    forms = ["intercepts", "slopes", "trees", *["time"] * bool(problem.time)]
    return {"naive": naive, "lightgbm": episodic_lightgbm} | {
        f"gpboost-{form}": partial(with_gpboost, form=form) for form in forms
    }
