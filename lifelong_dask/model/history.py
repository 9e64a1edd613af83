"""The known tasks' recent targets, for pages."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from lifelong_dask.data.limits import MOST_SHOWN_TASKS
from lifelong_dask.data.table import Table
from lifelong_dask.methods.series.window import Windows
from lifelong_dask.methods.states import States
from lifelong_dask.model.model import Model
from lifelong_dask.numerics.arrays import Texts

_MOST_ROWS = 120


def _windows(states: States) -> Iterator[Windows]:
    if isinstance(states, Windows):
        yield states
    for parts in (value for value in vars(states).values() if isinstance(value, tuple)):
        for part in parts:
            yield from _windows(part)


def recent_rows(model: Model) -> pd.DataFrame:
    """With task, time and y. Regimes and trees on episodes keep such rows, and other methods none."""
    clock, windows = model.encoding.recipe.clock, next(_windows(model.known.states), None)
    if windows is None or clock is None:
        return pd.DataFrame({"task": np.empty(0, dtype=object), "time": np.empty(0), "y": np.empty(0)})
    kept = ~np.isnan(windows.periods)
    tasks = model.known.ids.to_numpy()[np.nonzero(kept)[0]]
    return pd.DataFrame({"task": tasks, "time": clock.times(windows.periods[kept]), "y": windows.targets[kept]})


def rows_of_tables(model: Model, tables: Iterable[Table]) -> pd.DataFrame:
    """The same from the rows themselves: each task's last ones, of the tasks that come first by their ids."""
    recipe, frames, wanted = model.encoding.recipe, [], first_tasks(model)
    for table in tables:
        frame = pd.DataFrame({"task": np.repeat(table.tasks, table.sizes)}, dtype=object)
        frame["time"], target = table.columns[recipe.roles.time or ""].values, table.columns[recipe.target]
        frame["is_last" if recipe.classes else "y"] = (
            (target.decoded() == recipe.classes[-1]) * 1.0 if recipe.classes else target.values
        )
        frames.append(frame[frame["task"].isin(wanted)].groupby("task").tail(_MOST_ROWS))
    return pd.concat(frames, ignore_index=True)


def first_tasks(model: Model) -> Texts:
    """Those that a page has room for."""
    return np.sort(model.known.ids.to_numpy())[:MOST_SHOWN_TASKS]
