"""What a model's own predictions make of a change in one column, averaged over rows (Gelman and Pardoe 2007)."""

import numpy as np
import scipy

from lifelong_dask.core.numerics.arrays import Floats, owners_of
from lifelong_dask.data.table import Column, Table
from lifelong_dask.models.prediction.predictive import Predictive
from lifelong_dask.predict.model import Model

_MOST_TASKS, _ROWS_A_TASK, _MOST_SHOWN_ROWS = 20, 7, 5_000


class Comparer:
    """With a time, the rows are the tasks' latest ones, moved to the periods to come."""

    def __init__(self, model: Model, sample: Table) -> None:
        recipe = model.encoding.recipe
        some = sample.between(0, min(len(sample), _MOST_TASKS))
        some = some.last_rows(_MOST_SHOWN_ROWS // len(some))
        self._model, query = model.observe(some), some.last_rows(_ROWS_A_TASK)
        self._tasks = Column("text", owners_of(query.sizes), query.tasks)
        self._columns = {name: query.columns[name] for name in model.encoding.kinds}
        if recipe.roles.time and recipe.frequency:
            time = self._columns[recipe.roles.time]
            later = recipe.frequency.times(recipe.frequency.periods(time.values) + _ROWS_A_TASK)
            self._columns[recipe.roles.time] = Column(time.kind, later)

    def changes(self, name: str, values: Column) -> Floats:
        """On the scale of the link, from each value to the next. Of shape (values − 1, outputs)."""
        count, size = len(values.values), len(self._tasks.values)
        rows = np.tile(np.arange(size), count)
        columns = {other: column.take(rows) for other, column in self._columns.items()}
        columns[name] = values.take(np.repeat(np.arange(count), size))
        predictive = self._model.predict(self._tasks.take(rows), columns)
        return np.diff(_on_link(predictive, count), axis=0)


def _on_link(predictive: Predictive, count: int) -> Floats:
    family, chances = predictive.family, predictive.probabilities
    if (trials := predictive.encoded.trials) is not None:
        chances = (predictive.mean / trials)[:, None]
    elif chances is None:
        means = predictive.mean.reshape(count, -1, 1).mean(axis=1)
        return np.log(np.maximum(means, 1e-300)) if family.link == "log" else means
    elif family.outputs == 1:
        chances = 1 - chances[:, :1]
    return scipy.special.logit(chances.clip(1e-9, 1 - 1e-9)).reshape(count, -1, chances.shape[1]).mean(axis=1)
