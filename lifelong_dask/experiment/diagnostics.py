"""What the report shows beside the scores: bias against variance, and what was learned."""

from typing import Any

import numpy as np

from lifelong_dask.data.batch import Batch
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.experiment.repeat import Repeat
from lifelong_dask.methods.base import PAPER_C, Prior
from lifelong_dask.methods.registry import Method, settings_of
from lifelong_dask.model.learning import weight_summary
from lifelong_dask.numerics.arrays import owners_of, sum_by_task
from lifelong_dask.validation.splits import split_table

_REDRAWS = 20


def diagnose(repeat: Repeat, chosen: str) -> dict[str, Any]:
    """On the repeat's sample of tasks. `chosen` is the method, with all its settings, whose weights are shown."""
    encoding = repeat.encoding
    training = MemoryTasks(encoding.batch(repeat.sample), repeat.design)
    support, query = split_table(repeat.future_sample, encoding, repeat.splitter, *repeat.purpose, "rows")
    priors = {name: [settings_of(name, C=C).fit(training) for C in PAPER_C] for name in ("ridge", "pl-g")}
    rng = np.random.default_rng(repeat.purpose)
    means, deviations = weight_summary(
        Method.parse(chosen).candidates(encoding.dim)[0].fit(training), encoding, training
    )
    return {
        "C": list(PAPER_C),
        "bias_variance": {
            name: bias_and_variance(own, support, query, encoding.unit, rng) for name, own in priors.items()
        },
        "method": chosen,
        "tasks": len(repeat.sample),
        "weights": list(zip([*encoding.term_names, "(intercept)"], means.tolist(), deviations.tolist(), strict=True)),
    }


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
