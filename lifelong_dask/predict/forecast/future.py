"""The known covariates of the periods to come."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.phrases import listing
from lifelong_dask.data.table import Column
from lifelong_dask.data.task_names import find_ids
from lifelong_dask.predict.forecast.dates import frequency_of
from lifelong_dask.predict.model import Model


class FutureTable:
    """Without tasks, a row holds for all of them."""

    def __init__(self, model: Model, tasks: Column | None, columns: Mapping[str, Column]) -> None:
        self.tasks, self.columns, self._frequency = tasks, columns, frequency_of(model)
        self._periods = self._frequency.periods(columns[model.encoding.recipe.roles.time or ""].values).round(6)
        self._ids = pd.Index(tasks.labels if tasks else [], dtype=object)
        self._index = pd.MultiIndex.from_arrays([tasks.values if tasks else 0 * self._periods, self._periods])
        if not self._index.is_unique:
            row = self._index.duplicated().argmax()
            whose = f"task {tasks.decoded()[row]!r}" if tasks else "all tasks, since it names none,"
            raise InputError(f"The future has two rows for {whose} in the period of its row {row + 1}.")

    def rows(self, tasks: Column, times: Floats) -> Ints:
        """−1 where there is none."""
        codes = find_ids(self._ids, tasks.labels)[tasks.values] if self.tasks else np.zeros(len(times))
        return self._index.get_indexer(pd.MultiIndex.from_arrays([codes, self._frequency.periods(times).round(6)]))

    def unknown_tasks(self, ids: pd.Index, latest: Floats) -> list[str]:
        """Given all known tasks and their last times. Refuses a table that is of no use."""
        is_known = find_ids(ids, self._ids.to_numpy()) >= 0
        unknown = self._ids[~is_known].tolist()
        if unknown and not is_known.any():
            raise InputError(
                f"No row of the future is of a known task. It names {listing(unknown, 3)}, and the model knows "
                f"{listing(ids, 3)}."
            )
        periods = self._periods[is_known[self.tasks.values]] if self.tasks else self._periods
        if not (periods > self._frequency.periods(latest).min()).any():
            raise InputError("No row of the future is of a known task and later than the rows that the model has seen.")
        return unknown
