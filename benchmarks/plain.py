"""The paper's formulas as one would first write them: a loop with one inverse for each task, fold and C.

This is the benchmarks' baseline and the tests' oracle. It shares only the random splits with the package.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr
from scipy.stats import rankdata

from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.hashing import shuffled_positions
from lifelong_dask.data.batch import Batch
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.models.base import PAPER_C
from lifelong_dask.train.validation.splits import positions, row_folds, split_table

Task = tuple[Floats, Floats]
Operator = Callable[[Task, float], tuple[Floats, Floats]]


def tasks_of(batch: Batch) -> list[Task]:
    return list(zip(np.split(batch.X, batch.starts[1:-1]), np.split(batch.y, batch.starts[1:-1]), strict=True))


def operator(task: Task, C: float) -> tuple[Floats, Floats]:
    """A and b."""
    X, y = task
    A = np.linalg.inv(np.eye(X.shape[1]) + C / max(len(y), 1) * X.T @ X)
    return A, C / max(len(y), 1) * A @ (X.T @ y)


def remembering() -> Operator:
    """`operator`, with each inverse kept for all methods and all numbers of observed tasks."""
    kept: dict[tuple[int, float], tuple[Floats, Floats]] = {}

    def remembered(task: Task, C: float) -> tuple[Floats, Floats]:
        if (id(task), C) not in kept:
            kept[id(task), C] = operator(task, C)
        return kept[id(task), C]

    return remembered


def adapt(task: Task, prior: Floats, C: float, invert: Operator = operator) -> Floats:
    A, b = invert(task, C)
    return A @ prior + b


def arr(tasks: Sequence[Task], C: float, invert: Operator = operator) -> Floats:
    return np.mean([invert(task, C)[1] for task in tasks], axis=0)


def pooled(tasks: Sequence[Task], C: float) -> Floats:
    return operator((np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks])), C)[1]


def _constants(tasks: Sequence[Task]) -> tuple[float, float]:
    n = len(tasks)
    kappa = 1 / (n * np.sqrt(n / sum(1 / len(y) for _, y in tasks)))
    return kappa, 1 / np.sqrt(n) + kappa


def pl_g_regression(tasks: Sequence[Task], C: float, sigma: float, invert: Operator = operator) -> Floats:
    (kappa, alpha), identity = _constants(tasks), np.eye(tasks[0][0].shape[1])
    left, right = alpha / sigma * identity, np.zeros(len(identity))
    for task in tasks:
        (X, y), (A, b) = task, invert(task, C)
        XA, weight = X @ A, 2 / (len(tasks) * len(y))
        left = left + weight * XA.T @ XA + kappa * (A - identity).T @ (A - identity)
        right = right + weight * XA.T @ (y - X @ b) - kappa * (A - identity).T @ b
    return np.linalg.solve(left, right)


def pl_g_classification(
    tasks: Sequence[Task], C: float, sigma: float, invert: Operator = operator, tolerance: float = 1e-5
) -> Floats:
    (kappa, alpha), identity = _constants(tasks), np.eye(tasks[0][0].shape[1])
    terms = []
    for task in tasks:
        (X, y), (A, b) = task, invert(task, C)
        XA = X @ A
        scale = y / np.sqrt((X**2).sum(axis=1) + (XA**2).sum(axis=1))
        terms.append((XA * scale[:, None], X @ b * scale, A - identity, b))

    def objective(w: Floats) -> tuple[float, Floats]:
        value, gradient = alpha / (2 * sigma) * w @ w, alpha / sigma * w
        for slopes, offsets, shift, b in terms:
            z, distance = slopes @ w + offsets, shift @ w + b
            density = np.exp(-(np.maximum(z, 0) ** 2) / 2) / np.sqrt(2 * np.pi)
            value += np.where(z > 0, ndtr(-z), 0.5 - z * density).mean() / len(tasks) + kappa / 2 * distance @ distance
            gradient = gradient - density @ slopes / (len(z) * len(tasks)) + kappa * shift.T @ distance
        return float(value), gradient

    return minimize(objective, np.zeros(len(identity)), jac=True, method="CG", options={"gtol": tolerance}).x


def score(task: Task, w: Floats, metric: str, unit: float) -> float:
    X, y = task
    scores = X @ w
    if metric == "mse":
        return float(np.mean((scores - y) ** 2) * unit**2)
    if metric == "error":
        return float(np.mean((scores > 0) != (y > 0)))
    positives, negatives = (y > 0).sum(), (y < 0).sum()
    if not (positives and negatives):
        return np.nan
    return float((rankdata(scores)[y > 0].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def protocol(repeat: Repeat, invert: Operator = operator) -> Floats:
    """The mean score of ridge, arr and pl-g at σ = 1 and 10, by number of observed tasks, on this repeat's splits."""
    plan, encoding, table = repeat.plan, repeat.encoding, repeat.sample
    batch, zero = encoding.batch(table), np.zeros(encoding.dim)
    folds = row_folds(positions(table, *repeat.purpose, "rows"), table.sizes, 3)
    observed, thirds = tasks_of(batch), [tasks_of(batch.select_rows(folds == fold)) for fold in range(3)]
    shown, hidden = split_table(repeat.future_sample, encoding, repeat.splitter, *repeat.purpose, "rows")
    support, query = tasks_of(shown), tasks_of(hidden)
    folds = row_folds(
        shuffled_positions(repeat.future_sample.keys, shown.sizes, *repeat.purpose, "folds"), shown.sizes, 3
    )
    alone = [
        (tasks_of(shown.select_rows(folds != fold)), tasks_of(shown.select_rows(folds == fold))) for fold in range(3)
    ]

    def scores(prior: Floats, C: float, adapted: Sequence[Task], scored: Sequence[Task]) -> list[float]:
        return [
            score(b, adapt(a, prior, C, invert), plan.metric, encoding.unit)
            for a, b in zip(adapted, scored, strict=True)
        ]

    def best(validate: Callable[[float], list[list[float]]]) -> float:
        return PAPER_C[int(np.argmin([repeat.metric.sign * np.nanmean(validate(C)) for C in PAPER_C]))]

    def transfer(learn: Callable[[Sequence[Task], float], Floats], n: int) -> float:
        turns = [[thirds[(turn + step) % 3][:n] for step in range(3)] for turn in range(3)]
        C = best(lambda C: [scores(learn(first, C), C, second, third) for first, second, third in turns])
        return float(np.nanmean(scores(learn(observed[:n], C), C, support, query)))

    pl_g = pl_g_classification if plan.recipe.classes else pl_g_regression
    learners = [
        lambda t, C: arr(t, C, invert),
        lambda t, C: pl_g(t, C, 1, invert),
        lambda t, C: pl_g(t, C, 10, invert),
    ]
    ridge = np.nanmean(scores(zero, best(lambda C: [scores(zero, C, *fold) for fold in alone]), support, query))
    return np.array(
        [[ridge] * len(plan.observed), *([transfer(learn, n) for n in plan.observed] for learn in learners)]
    )
