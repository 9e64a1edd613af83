"""Rows on their way into a model: which of them count, and what they say of the other tasks."""

from dataclasses import replace

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Mask, indices_among
from lifelong_dask.core.phrases import plural
from lifelong_dask.core.records.prior import Shock
from lifelong_dask.data.duplicates import keyed_rows
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.encoding.roles import row_of_task, usable_rows
from lifelong_dask.data.panel.periods import Tidier
from lifelong_dask.data.table import Table
from lifelong_dask.models.prediction.ranks import normal_scores
from lifelong_dask.predict.dependence import FARTHEST_SCORE
from lifelong_dask.predict.known_tasks import KnownTasks
from lifelong_dask.predict.model import Model

_MOST_SHOCKS = 24


def checked_table(table: Table, model: Model) -> Table:
    columns = model.encoding.checked(table.columns, lambda name, row: f"Column {name!r}, {row_of_task(table, row)}")
    return replace(table, columns=columns)


def tidied(model: Model, table: Table, tidier: Tidier | None) -> Table:
    """Later rows in order of time, as periods that follow those which the model knows."""
    if tidier is None:
        return table
    table = usable_rows(table, model.encoding.recipe.target, model.encoding.recipe.roles)
    return tidier(table, model.known.latest_of(table.tasks))


def with_known_tasks(model: Model, data: TaskData) -> Model:
    return replace(model, known=KnownTasks.concatenate(data.map(_known_tasks, model)))


def _known_tasks(table: Table, model: Model) -> KnownTasks:
    return model.observe(checked_table(table, model)).known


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
    seen = indices_among(model.seen, keyed_rows(table, model.form.key)) < len(model.seen)
    time = model.encoding.recipe.roles.time
    if time and list(model.form.key) == [time]:
        # The states tell this much even of rows that were given without a key.
        seen |= table.columns[time].values == _latest(model, table)
    return seen


def _latest(model: Model, table: Table) -> Floats:
    return np.repeat(model.known.latest_of(table.tasks), table.sizes)


def with_shared_shock(model: Model, table: Table) -> Model:
    """Noting how the newest period's rows fell, before the model has seen them. Other tasks then move with them."""
    recipe = model.encoding.recipe
    if not (recipe.frequency and recipe.roles.time) or recipe.classes or model.dependence is None:
        raise InputError("To share a shock, fit a quantity with a time and enough rows to measure what tasks share.")
    if not len(table):
        return model
    periods = np.rint(recipe.frequency.periods(table.columns[recipe.roles.time].values))
    table = table.select_rows(periods == periods.max())
    query = model.encoding.batch(table)
    scores = normal_scores(model.predictor.predict(model.known.states_of(table.tasks, model.prior), query), query)
    # A period may arrive in several calls.
    same = [shock for shock in model.shocks if shock.period == periods.max()]
    tasks = len(table) + sum(shock.tasks for shock in same)
    total = np.clip(scores, -FARTHEST_SCORE, FARTHEST_SCORE).mean() * len(table) + sum(
        each.score * each.tasks for each in same
    )
    kept = [shock for shock in model.shocks if shock not in same][-_MOST_SHOCKS:]
    return replace(model, shocks=(*kept, Shock(period=periods.max(), score=total / tasks, tasks=tasks)))
