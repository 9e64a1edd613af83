"""What the report shows beside the scores: bias against variance, and what was learned."""

from typing import Any

import numpy as np

from lifelong_dask.core.arrays import owners_of, sum_by_task
from lifelong_dask.core.block import Block
from lifelong_dask.core.sources import MemoryTasks
from lifelong_dask.evaluation.splits import split_table
from lifelong_dask.methods.base import Prior, Settings
from lifelong_dask.methods.registry import PAPER_C, Method, fit
from lifelong_dask.protocol.repeat import Repeat
from lifelong_dask.selection.learning import weight_summary

_REDRAWS = 20


def diagnose(repeat: Repeat, chosen: str) -> dict[str, Any]:
    """On the repeat's sample of tasks. `chosen` is the method, with all its settings, whose weights are shown."""
    encoding = repeat.encoding
    training = MemoryTasks(encoding.block(repeat.sample), repeat.design)
    support, query = split_table(repeat.future_sample, encoding, repeat.support, *repeat.purpose, "rows")
    priors = {name: [fit(training, Settings(name, C=C)) for C in PAPER_C] for name in ("ridge", "pl-g")}
    rng = np.random.default_rng(repeat.purpose)
    means, deviations = weight_summary(
        fit(training, Method.parse(chosen).candidates(encoding.dim)[0]), encoding, training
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
    priors: list[Prior], support: Block, query: Block, unit: float, rng: np.random.Generator
) -> dict[str, list[float]]:
    """Over bootstrap redraws of each task's support rows: the predictions' variance, and the rest of the squared
    error.
    """
    owners = owners_of(support.sizes)
    scores = np.empty((len(priors), _REDRAWS, len(query.y)))
    for draw in range(_REDRAWS):
        rows = support.starts[owners] + rng.integers(support.sizes[owners])
        redrawn = Block.of(support.X[rows], support.y[rows], support.sizes)
        scores[:, draw] = [prior.adapt(redrawn).scores(query) for prior in priors]
    parts = {"variance": scores.var(axis=1), "rest": np.square(scores.mean(axis=1) - query.y)}
    return {
        name: [float((sum_by_task(row, query.starts) / query.sizes).mean() * unit**2) for row in rows]
        for name, rows in parts.items()
    }
