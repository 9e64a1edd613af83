"""How often the certificates fail where the truth is known, what they say on Schools, and the perceptron on Animals."""

import math
import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

import lifelong_dask
from benchmarks.common import catalogued, target
from lifelong_dask.core.computing import computing
from lifelong_dask.core.numerics.arrays import Floats
from lifelong_dask.core.numerics.concentration import capped_mean
from lifelong_dask.core.records.base import TaskKind
from lifelong_dask.core.records.schema import Roles
from lifelong_dask.data.encoding.raw_tasks import MemoryData, Shuffle
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.reading import read_panel
from lifelong_dask.data.table import Column, Table
from lifelong_dask.evaluate.bounds.certification import held_out_losses
from lifelong_dask.evaluate.bounds.online import OnlineLearner
from lifelong_dask.evaluate.bounds.sections import gain_section, loss_section
from lifelong_dask.evaluate.experiment.plan import draw_contrast
from lifelong_dask.io.catalogue.synthetic import Environment
from lifelong_dask.models.prediction.scores import MSE, proper_loss
from lifelong_dask.models.registry import Method
from lifelong_dask.train.learning import Learner, Request, learn
from lifelong_dask.train.validation.folds import Scheme
from lifelong_dask.train.validation.splits import FirstRows, RandomRows, Support, splitter_for


def population(kind: TaskKind, tasks: int) -> tuple[Floats, Floats]:
    """The losses of a PL-F prior and of ridge on many tasks.

    Taken as the environment, they make its risk known exactly.
    """
    environment = Environment(tasks=40 + tasks, rows=12, dim=3, kind=kind)
    recipe = Recipe(target="y", features=("x1", "x2", "x3"), classes=(0.0, 1.0) if kind == "classification" else None)
    learner = Learner(MemoryData(environment.table(0, 40).group(), "y"), recipe, Scheme())
    models = tuple(learner.learn(Method(name)) for name in ("pl-f", "ridge"))
    losses = held_out_losses(
        environment.table(40).group(), models, (proper_loss(recipe.family),), RandomRows(Support()), 0
    )
    return losses[0, 0], losses[1, 0]


def failure_rates(
    losses: Floats,
    alone: Floats,
    tasks: int,
    delta: float,
    draws: int,
    tighten: Callable[[float, float], float] = lambda measured, bound: bound,
) -> dict[str, float]:
    """`tighten` alters each bound, to show that a wrong one is caught."""
    rng, metric, gains = np.random.default_rng(0), MSE, alone - losses
    cap, clip = float(np.quantile(losses, 0.95)), float(gains.std())
    risk, gain = np.minimum(losses, cap).mean(), np.clip(gains, -clip, clip).mean()
    failures = []
    for _ in range(draws):
        held = rng.integers(len(losses), size=tasks)
        loss, helps = (
            loss_section(losses[held], losses[held], metric, cap, delta),
            gain_section(gains[held], metric, clip, delta),
        )
        failed = {name: risk > tighten(loss["measured"], loss[name]) for name in ("bound", "hoeffding", "bernoulli_kl")}
        # The chance over all new tasks, which is steadier than one draw of it.
        failed["one_task_limit"] = (losses > tighten(loss["measured"], loss["one_task_limit"] or math.inf)).mean()
        failures.append(failed | {"gain": gain < tighten(helps["measured"], helps["bound"])})
    return {str(name): float(rate) for name, rate in pd.DataFrame(failures).mean().items()}


def coverage() -> None:
    kinds: tuple[TaskKind, ...] = ("regression", "classification")
    for kind in kinds:
        losses, alone = population(kind, 50_000)
        for tasks, delta in ((30, 0.05), (70, 0.05), (300, 0.05), (70, 0.2)):
            rates = {name: round(rate, 4) for name, rate in failure_rates(losses, alone, tasks, delta, 2_000).items()}
            print(
                f"{kind}, {tasks} held-out tasks, δ = {delta}: failure rates over 2,000 draws {rates}",
                flush=True,
            )
        print(
            "    with a quarter of each margin:",
            failure_rates(losses, alone, 70, 0.05, 2_000, lambda m, b: m + (b - m) / 4),
        )


def drifting(method: str = "pl-f", tasks: int = 20_000, draws: int = 1_000) -> tuple[float, float]:
    """How often a certificate from first rows fails for a new task's next rows, and how often one from random rows."""
    rng = np.random.default_rng(0)
    shape = (100 + tasks, 16)
    x, steps, noise = rng.normal(size=(3, *shape))
    y = x + rng.normal(size=(shape[0], 1)) + 0.4 * steps.cumsum(axis=1) + np.sin(np.arange(16) / 2) + 0.3 * noise
    columns = {"x": x, "t": np.broadcast_to(np.arange(16.0), shape), "y": y}
    ids = Column.of_text(pa.array(np.repeat(np.arange(shape[0]), 16).astype(str)))
    table = Table.group(ids, {name: Column("number", column.ravel()) for name, column in columns.items()}).in_order_of(
        "t"
    )
    support = Support(4)
    losses = []
    for roles, features in ((Roles(time="t"), ("x",)), (Roles(), ("x", "t"))):
        recipe = Recipe(target="y", features=features, roles=roles)
        model = learn(
            *read_panel(MemoryData(table.between(0, 100), "y"), recipe)[:2],
            Request(Method(method), Scheme(support=support)),
        )
        splitters = (splitter_for(roles, support), FirstRows(support))
        losses.append(
            [
                held_out_losses(table.between(100, len(table)), (model,), (MSE,), splitter, 0)[0, 0]
                for splitter in splitters
            ]
        )
    rates = []
    for certified, met in losses:
        cap = 3 * certified.mean()
        bounds = [capped_mean(rng.choice(certified, 300), cap, 0.05) for _ in range(draws)]
        rates.append(float(np.mean(np.minimum(met, cap).mean() > np.array(bounds))))
    return rates[0], rates[1]


def time() -> None:
    for method in ("pl-f", "episodes", "auto"):
        first, random = drifting(method)
        target(f"{method} on drifting tasks, failures of the certificate from first rows", first, at_most=0.05)
        print(f"{method} on drifting tasks, failures of the certificate from random rows: {random:.3f}")


def schools() -> None:
    results = [lifelong_dask.certify("schools", support=0.5, cap=324, delta=0.05, seed=seed) for seed in range(10)]
    losses, gains = (pd.DataFrame([result[key] for result in results]) for key in ("held_out", "gain"))
    print(
        losses[["measured", "bound", "bernoulli_kl", "hoeffding", "one_task_limit", "constant_predictor"]]
        .mean()
        .round(1)
        .to_dict()
    )
    print(gains[["measured", "bound", "clip"]].mean().round(1).to_dict())
    target("certified / measured", (losses["bound"] / losses["measured"]).mean(), at_most=1.2)
    target("seeds with a certified gain", gains["certified"].sum(), at_least=8)


def perceptron() -> None:
    mistakes = []
    with catalogued("animals") as (dataset, plan), computing():
        assert plan.contrast
        pool, label = dataset.in_memory.collect(), plan.recipe.target
        for seed in range(20):
            shuffle = Shuffle(MemoryData(draw_contrast(plan.contrast, pool, seed), label), seed)
            model = Learner(shuffle.between(9, 49), plan.recipe, Scheme(seed=seed)).learn(Method.parse("pl-g:sigma=10"))
            future = shuffle.between(0, 9).collect()
            for table in (future.between(task, task + 1) for task in range(9)):
                order = np.random.default_rng(seed).permutation(table.rows)
                columns = {name: column.take(order) for name, column in table.columns.items()}
                for learner in (OnlineLearner(model, from_zero=True), OnlineLearner(model)):
                    learner.feed(columns, model.encoding.labels(columns))
                    mistakes.append(learner.summary() | {"seed": seed})
    by_seed = pd.DataFrame(mistakes).groupby(["start", "seed"])[["mistakes", "mistake_bound"]].mean()
    print(
        "Animals, 46 rows a task, 20 seeds × 9 new tasks",
        by_seed.groupby("start").agg(["mean", "sem"]).round(2),
        sep="\n",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["coverage", "time", "schools", "perceptron"]:
        {"coverage": coverage, "time": time, "schools": schools, "perceptron": perceptron}[part]()
