"""From what was asked for and the data at hand to a plan that can be carried out."""

from dataclasses import replace

import numpy as np

from lifelong_dask.app.commands.options import RunOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.report.paper import PARAMETER_METHODS
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import plural
from lifelong_dask.data.panel.frequency import Frequency
from lifelong_dask.data.workers import InProcess
from lifelong_dask.evaluate.experiment.plan import Plan
from lifelong_dask.models.prediction.scores import find_score
from lifelong_dask.models.registry import Method
from lifelong_dask.predict.censoring import refuse_censored
from lifelong_dask.train.validation.splits import Support

_DEFAULT_METHODS = ("ridge", "pooled", "pl-g", "auto")


def make_plan(dataset: Dataset, settings: RunOptions) -> tuple[Plan, list[str]]:
    """The plan, and remarks on it for the user."""
    paper, recipe, dim = dataset.paper, dataset.recipe, dataset.encoding.dim
    refuse_censored(recipe, "A comparison of methods")
    contrast, sizes = paper.contrast if paper else None, dataset.on(InProcess()).roster[1]
    if contrast:
        sizes = np.full(len(sizes) - 1, 2 * contrast.rows)
    future = settings.future or (paper.future if paper else max(1, round(0.3 * len(sizes))))
    pool = len(sizes) - future
    if pool < 1:
        raise InputError(
            f"{dataset.name} has {plural(len(sizes), 'task')}, so {future:,} future ones leave none to observe."
        )
    usual = [n for n in paper.observed if n <= pool] if paper else np.geomspace(1, pool, 6).round().astype(int).tolist()
    observed = sorted(set(settings.observed or usual))
    if observed[-1] > pool:
        raise InputError(
            f"Cannot observe {observed[-1]:,} tasks: {dataset.name} has {len(sizes):,}, and {future:,} future "
            f"ones leave {pool:,}."
        )
    # A repeat learns the frequency from its own tasks. Here it only matters whether there will be one.
    design = replace(
        dataset.encoding.design, frequency=Frequency(unit="number", step=1, origin=0) if recipe.roles.time else None
    )
    usual_methods = _DEFAULT_METHODS if Method("pl-g").serves(design) else ("ridge", "pl-f", "auto")
    methods = settings.methods or (PARAMETER_METHODS if paper else usual_methods)
    for label in methods:
        Method.parse(label).check(design)
    usual_metric = paper.metric if paper and paper.metric in recipe.family.metrics else recipe.family.metrics[0]
    validation = settings.validation or ("paper" if paper else "held-out")
    if validation == "paper" and recipe.roles.time:
        raise InputError("The paper's validation shuffles each task's rows. With a time, use --validation held-out.")
    if validation == "paper" and sizes.min() < 3:
        raise InputError(
            "The paper's validation cuts every task into thirds, so each needs 3 rows. Use --validation held-out."
        )
    support = settings.support if settings.support is not None else paper.support if paper else 0.5
    adapting = Support(support).among(sizes)
    remarks = [] if adapting == str(Support(support)) else [f"A task adapts on {adapting}."]
    return Plan(
        recipe=recipe,
        dim=dim,
        methods=methods,
        observed=tuple(observed),
        future=future,
        support=support,
        metric=find_score(settings.metric or usual_metric, recipe.family).name,
        seed=settings.seed,
        validation=validation,
        contrast=contrast,
    ), remarks
