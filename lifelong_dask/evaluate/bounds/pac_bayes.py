"""Applying Theorem 1 with its conditions met: a fixed encoding, the support size, and a union over a grid."""

from dataclasses import asdict
from typing import Any, cast

import numpy as np

from lifelong_dask.data.encoding.raw_tasks import TaskData, random_sample
from lifelong_dask.data.sources import MemoryTasks
from lifelong_dask.evaluate.bounds.theorem_1 import BoundTerms, pl_g_bound, pl_l_estimate
from lifelong_dask.models.base import Settings
from lifelong_dask.models.paper.pl_l.fit import PLL
from lifelong_dask.models.registry import Method
from lifelong_dask.predict.model import Model
from lifelong_dask.train.validation.splits import Support, positions

# The theorem holds for any random sample of the tasks, so its cost can be bounded.
_MOST_TASKS = 20_000
_MOST_ROWS = 500_000


def pac_bayes_section(
    data: TaskData, model: Model, method: Method, support: Support | None, delta: float, seed: int, fixed_encoding: bool
) -> dict[str, Any]:
    """`data` holds tasks that did not shape the model's encoding. Other methods than PL-G and PL-L get nothing."""
    if method.name not in ("pl-g", "pl-l"):
        return {}
    table = random_sample(data, _MOST_TASKS, _MOST_ROWS, seed, "theorem")
    batch = model.encoding.batch(table)
    if support is not None:
        kept = np.maximum(support.sizes(table.sizes), 1)
        batch = batch.select_rows(positions(table, seed, "theorem") < np.repeat(kept, table.sizes))
    tasks = MemoryTasks(batch, model.encoding.design)
    grid: list[Any] = method.candidates(batch.dim)
    if method.name == "pl-g":
        means = [settings.fit(tasks).mean for settings in grid]
        bounds = [pl_g_bound(tasks, w, s.C, s.sigma, delta / len(grid)) for w, s in zip(means, grid, strict=True)]
        best = int(np.argmin([bound.total for bound in bounds]))
        section = _described(bounds[best], grid[best], tasks, len(grid), delta) | {"prior_mean": means[best].tolist()}
    else:
        chosen = cast(PLL, model.settings)
        prior = chosen.fit(tasks)
        rng = np.random.default_rng(seed)
        terms = pl_l_estimate(tasks, prior.subspace, prior.C, chosen.sigma, delta / len(grid), rng)
        section = _described(terms, model.settings, tasks, len(grid), delta) | {"estimate": True}
    section["tasks_used"] = "all" if fixed_encoding else "held-out"
    if not model.encoding.recipe.classes:
        section["target_unit"] = model.encoding.unit
    cut = "" if support is None else " after they were cut to the support"
    section["rows_a_task"] = f"as many rows as these tasks{cut} (harmonic mean {tasks.census.harmonic_rows:.3g})"
    return {"theorem_1" if method.name == "pl-g" else "theorem_1_estimate": section}


def _described(terms: BoundTerms, settings: Settings, tasks: MemoryTasks, grid: int, delta: float) -> dict[str, Any]:
    return asdict(terms) | {
        "total": terms.total,
        "vacuous": terms.total >= 1,
        "deterministic": 2 * terms.total,
        "method": str(settings),
        "delta": delta,
        "grid_size": grid,
        "grid_cost": tasks.census.alpha * float(np.log(grid)),
        "observed_tasks": tasks.census.tasks,
        "harmonic_mean_rows": tasks.census.harmonic_rows,
    }
