"""Feature selection: forward search, backward search and a mutual-information filter.

A subset is scored on held-out tasks by PL-G with squared loss, from columns of the statistics alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, get_args

import numpy as np

from lifelong_dask.core.errors import InputError, unknown
from lifelong_dask.core.numerics.arrays import Floats, scores_by_task, sum_by_task
from lifelong_dask.core.numerics.means import known_mean, mean_and_error
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.raw_tasks import TaskData, random_sample
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.data.statistics import Statistics
from lifelong_dask.data.table import Table
from lifelong_dask.models.base import PAPER_C
from lifelong_dask.models.paper.pl_g import PLG
from lifelong_dask.train.validation.folds import SAMPLE_ROWS, SAMPLE_TASKS, Fold, Scheme, Validation

Search = Literal["forward", "backward", "mutual-information"]
_FEWEST_TASKS = 4
# Forward search goes on this many steps past its best subset, in case features help only together.
_PATIENCE = 3


class Selection(TypedDict):
    search: str
    features: list[str]
    loss: str
    path: list[dict[str, Any]]
    mutual_information: dict[str, float]
    test: dict[str, Any]


@dataclass(frozen=True)
class _Subset:
    names: tuple[str, ...]
    C: float
    losses: Floats

    @property
    def loss(self) -> float:
        return float(known_mean(self.losses))


def select_features(data: TaskData, recipe: Recipe, search: Search, count: int | None, scheme: Scheme) -> Selection:
    """Without `count`, the smallest subset on the path that is within two standard errors of the best."""
    if search not in get_args(Search):
        raise unknown("search", search, get_args(Search))
    if count is not None and not 1 <= count <= len(recipe.features):
        raise InputError(f"The number of features to keep must be between 1 and {len(recipe.features)}, not {count}.")
    if data.summary.tasks < _FEWEST_TASKS:
        raise InputError(f"Feature selection scores on held-out tasks and needs at least {_FEWEST_TASKS} tasks.")
    sample = random_sample(data, SAMPLE_TASKS, SAMPLE_ROWS, scheme.seed, "features")
    # The scores that guide a search flatter its result, so some tasks take no part in it.
    test = Validation(sample, recipe, replace(scheme, kind="holdout"))
    searched = Validation(sample.take(np.arange(len(test.folds[0].scored), len(sample))), recipe, scheme)
    information = mutual_information(searched.sample, recipe, scheme.seed) if search == "mutual-information" else {}
    if search == "backward":
        path = _backward(searched)
    else:
        path = _forward(searched, count, sorted(information, key=lambda name: -information[name]))
    chosen = next(s for s in path if len(s.names) == count) if count else _smallest_good(path)
    everything = _score(searched, recipe.features)
    kept, whole = (_score(test, subset.names, (subset.C,)) for subset in (chosen, everything))
    difference, error = mean_and_error(whole.losses - kept.losses)
    return {
        "search": search,
        "features": [name for name in recipe.features if name in chosen.names],
        "loss": "squared error of ±1 labels" if recipe.classes else "MSE",
        "path": [{"features": list(subset.names), "loss": subset.loss} for subset in path],
        "mutual_information": information,
        "test": {
            "tasks": len(test.folds[0].scored),
            "selected": kept.loss,
            "all": whole.loss,
            "gain": difference,
            "error": None if np.isnan(error) else error,
        },
    }


def _forward(validation: Validation, count: int | None, ranking: Sequence[str]) -> list[_Subset]:
    """Each step adds the feature that scores best, or with a ranking the next of that."""
    path = [_score(validation, ())] if validation.recipe.intercept else []
    names: tuple[str, ...] = ()
    while len(names) < (count or len(validation.recipe.features)):
        options = [ranking[len(names)]] if ranking else [n for n in validation.recipe.features if n not in names]
        path.append(min((_score(validation, (*names, name)) for name in options), key=lambda subset: subset.loss))
        names = path[-1].names
        if not (count or ranking) and len(names) - len(min(path, key=lambda s: s.loss).names) >= _PATIENCE:
            break
    return path


def _backward(validation: Validation) -> list[_Subset]:
    path = [_score(validation, validation.recipe.features)]
    fewest = 0 if validation.recipe.intercept else 1
    while len(names := path[-1].names) > fewest:
        smaller = (_score(validation, tuple(n for n in names if n != name)) for name in names)
        path.append(min(smaller, key=lambda subset: subset.loss))
    return path


def _smallest_good(path: list[_Subset]) -> _Subset:
    best = min(path, key=lambda subset: subset.loss)

    def good(subset: _Subset) -> bool:
        excess, error = mean_and_error(subset.losses - best.losses)
        return subset is best or excess <= 2 * error

    return min(filter(good, path), key=lambda subset: len(subset.names))


def _score(validation: Validation, names: tuple[str, ...], grid: Sequence[float] = PAPER_C) -> _Subset:
    losses = np.full((len(grid), len(validation.sample)), np.nan)
    for fold in validation.folds:
        losses[:, fold.scored] = _fold_losses(fold, names, grid)
    best = int(np.argmin(known_mean(losses, axis=1)))
    return _Subset(names, grid[best], losses[best])


def _fold_losses(fold: Fold, names: tuple[str, ...], grid: Sequence[float]) -> Floats:
    encoding = fold.encoding
    owners = [feature.name for feature in encoding.features for _ in feature.terms]
    columns = [column for column in range(encoding.dim) if column >= len(owners) or owners[column] in names]
    if not columns:
        return np.full((len(grid), len(fold.scored)), np.nan)
    design = replace(encoding.design, family=Gaussian(), means=encoding.design.means[columns])
    training = MemoryTasks(_narrowed(fold.training.batch, columns), design)
    priors = [PLG(C).fit(training) for C in grid]
    losses = np.zeros((len(grid), len(fold.scored)))
    for support, query in fold.trials:
        shown, scored = _narrowed(support, columns), query.statistics
        features = np.ascontiguousarray(scored.rows[:, columns])
        for step, prior in enumerate(priors):
            errors = scores_by_task(features, scored.starts, prior.adapt(shown).weights) - scored.rows[:, -1]
            losses[step] += sum_by_task(np.square(errors), scored.starts)
    return losses * encoding.unit**2 / len(fold.trials)


def _narrowed(batch: Batch, columns: list[int]) -> Batch:
    whole = batch.statistics
    # Fewer columns need fewer rows. Compressing divides by their number, which is undone beforehand.
    rows = whole.rows[:, [*columns, -1]] * np.repeat(np.sqrt(whole.ranks), whole.ranks)[:, None]
    narrow = Statistics.of(np.ascontiguousarray(rows[:, :-1]), rows[:, -1], whole.starts)
    return Batch.of_statistics(narrow, batch.sizes)


def mutual_information(table: Table, recipe: Recipe, seed: int) -> dict[str, float]:
    """In nats, between each raw column and the target, over the pooled rows."""
    from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

    estimate = mutual_info_classif if recipe.classes else mutual_info_regression
    target = table.columns[recipe.target].values
    target = target == target.max() if recipe.classes else target - target.mean()
    information = {}
    for name in recipe.features:
        column = table.columns[name]
        values = column.values if column.kind == "text" else np.nan_to_num(column.values - known_mean(column.values))
        levels, codes = np.unique(values, return_inverse=True)
        discrete = (column.kind == "text" or len(levels) <= 2) and len(levels) < len(values)
        points = (codes if discrete else values)[:, None]
        information[name] = float(estimate(points, target, discrete_features=discrete, random_state=seed % 2**32)[0])
    return information
