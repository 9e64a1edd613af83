"""What the report shows beside the scores: bias against variance, and what was learned."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from lifelong_dask.core.numerics.arrays import owners_of, sum_by_task
from lifelong_dask.data.batch import Batch
from lifelong_dask.data.encoding.raw_tasks import MemoryData
from lifelong_dask.evaluate.experiment.plan import BASELINE
from lifelong_dask.evaluate.experiment.repeat import Repeat
from lifelong_dask.evaluate.monitor.evaluation import score_tasks
from lifelong_dask.models.base import PAPER_C, Prior
from lifelong_dask.models.paper.ridge import Ridge
from lifelong_dask.models.registry import Method
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request, learn
from lifelong_dask.train.validation.folds import Scheme
from lifelong_dask.train.validation.splits import split_table

_REDRAWS = 20


class Diagnostics(NamedTuple):
    # Of the best method, with the observed tasks known.
    model: Model
    rows: pd.DataFrame
    # For ridge and the best method, if that has a C.
    bias_variance: dict[str, dict[str, list[float]]]


def diagnose(repeat: Repeat, method: str) -> Diagnostics:
    """On the repeat's sample of tasks. `method` is auto, or has all its settings."""
    plan, future = repeat.plan, repeat.future_sample
    request = Request(Method.parse(method), Scheme(support=repeat.support, seed=plan.seed))
    model = learn(MemoryData(repeat.sample, plan.recipe.target), repeat.recipe, request)
    encoding, settings = model.encoding, model.settings
    parts = {}
    if "C" in settings.values and encoding.recipe.family.fits_by_least_squares():
        training = encoding.tasks(repeat.sample)
        support, query = split_table(future, encoding, repeat.splitter, *repeat.purpose, "rows")
        rng = np.random.default_rng(repeat.purpose)
        for compared in {BASELINE: cast(Any, Ridge()), settings.method: settings}.values():
            priors = [replace(compared, C=C).fit(training) for C in PAPER_C]
            parts[compared.method] = bias_and_variance(priors, support, query, encoding.unit, rng)
    return Diagnostics(
        model.observe(repeat.sample), score_tasks(future, model, 0.9, share=0.0, plotted=1.0).rows, parts
    )


def bias_and_variance(
    priors: list[Prior], support: Batch, query: Batch, unit: float, rng: np.random.Generator
) -> dict[str, list[float]]:
    """Over bootstrap redraws of each task's support rows: the predictions' variance, and the rest of the squared
    error.
    """
    owners = owners_of(support.sizes)
    scores = np.empty((len(priors), _REDRAWS, len(query.y)))
    for draw in range(_REDRAWS):
        rows = support.starts[owners] + rng.integers(support.sizes[owners])
        redrawn = Batch.of_rows(support.rows.take(rows), support.sizes)
        scores[:, draw] = [prior.scores(prior.adapt(redrawn), query) for prior in priors]
    parts = {"variance": scores.var(axis=1), "rest": np.square(scores.mean(axis=1) - query.y)}
    return {
        name: [float((sum_by_task(row, query.starts) / query.sizes).mean() * unit**2) for row in rows]
        for name, rows in parts.items()
    }
