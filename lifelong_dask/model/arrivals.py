"""Which of the rows that a model is to observe count: not those that it has seen, and if asked not late ones."""

import numpy as np

from lifelong_dask.data.repeats import keyed_rows
from lifelong_dask.data.table import Table
from lifelong_dask.model.model import Model
from lifelong_dask.numerics.arrays import Floats, Mask, places_among
from lifelong_dask.phrases import plural


def fresh_rows(model: Model, table: Table, skip_late: bool = False) -> tuple[Table, list[str]]:
    """And a note on each kind of row that was left out."""
    time, notes = model.encoding.recipe.roles.time, []
    seen = _seen(model, table) if model.has_key(table) else np.zeros(table.rows, dtype=bool)
    if seen.any():
        notes.append(f"Left out {plural(int(seen.sum()), 'row')} whose key the model has seen already.")
    late = np.zeros(table.rows, dtype=bool)
    if skip_late and time and (late := (table.columns[time].values < _latest(model, table)) & ~seen).any():
        notes.append(f"Left out {plural(int(late.sum()), 'row')} older than what the model has seen of the same task.")
    return table.select_rows(~seen & ~late), notes


def _seen(model: Model, table: Table) -> Mask:
    seen = places_among(model.seen, keyed_rows(table, model.form.key)) < len(model.seen)
    time = model.encoding.recipe.roles.time
    if time and list(model.form.key) == [time]:
        # The states tell this much even of rows that were given without a key.
        seen |= table.columns[time].values == _latest(model, table)
    return seen


def _latest(model: Model, table: Table) -> Floats:
    return np.repeat(np.append(model.known.states.latest, -np.inf)[model.known.places(table.tasks)], table.sizes)
