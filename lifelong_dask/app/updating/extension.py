"""Whether a published prior still serves, so that an update need only extend its tasks' states."""

from collections.abc import Collection

import numpy as np

from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.core.limits import DEFAULT_HORIZON
from lifelong_dask.data.encoding.raw_tasks import TaskData, random_sample
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.evaluation import evaluation, score_tasks
from lifelong_dask.predict.arrivals import checked_table
from lifelong_dask.predict.model import Model
from lifelong_dask.train.validation.folds import SAMPLE_ROWS, SAMPLE_TASKS


def still_serves(published: Model, dataset: Dataset, data: TaskData) -> bool:
    """If the rows that it was fitted to are as they were, the others lie within its horizon, and no alarm rings."""
    recipe = published.encoding.recipe
    time, frequency = recipe.roles.time, recipe.frequency
    if not (time and frequency and published.reference_scores) or recipe.roles.censored:
        return False
    if not set(published.files) <= set(dataset.files):
        return False
    end = published.encoding.end
    known = [source.number for source in dataset.source.sources if source.short_hash in published.files]
    earlier, unchanged, latest = np.array(data.map(_census, time, end, known)).T
    ahead = np.diff(frequency.periods(np.array([end, latest.max()]))).item()
    as_they_were = earlier.sum() == unchanged.sum() == published.rows
    if not as_they_were or round(ahead) > (recipe.roles.horizon or DEFAULT_HORIZON):
        return False
    sample = checked_table(random_sample(data, SAMPLE_TASKS, SAMPLE_ROWS, "extension"), published)
    model = published.observe(sample.select_rows(sample.columns[time].values <= end))
    scores = score_tasks(sample, model, 0.9)
    return bool(scores.sums["tasks"]) and not evaluation(model, [scores], 0.9)["alarm"]


def _census(table: Table, time: str, end: float, known: Collection[int]) -> tuple[int, int, float]:
    """The rows up to the end, those of them that came from the known files, and the latest time."""
    times = table.columns[time].values
    sources = table.sources[times <= end]
    return len(sources), int(np.isin(sources, list(known)).sum()), times.max(initial=end)
