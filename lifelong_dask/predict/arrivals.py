"""Rows on their way into a model: which of them count, and what they say of the other tasks."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Floats, Mask, indices_among
from lifelong_dask.core.numerics.hashing import text_keys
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


def without_forgotten(model: Model, keys: Collection[int]) -> Model:
    """Without the tasks of these hashes, and the notes that name them. The model itself, if it has neither."""
    gone = np.array(list(keys), dtype=np.uint64)
    kept = np.flatnonzero(~np.isin(text_keys(model.known.ids.to_numpy()), gone))
    quoted = ([text for _, text in re.findall(r"""(?<!\w)(['"])(.+?)\1(?!\w)""", note)] for note in model.notes)
    notes = tuple(
        note for note, names in zip(model.notes, quoted, strict=True) if not np.isin(text_keys(names), gone).any()
    )
    if len(kept) == len(model.known) and notes == model.notes:
        return model
    return replace(model, known=model.known.take(kept), notes=notes)


def fresh_rows(model: Model, table: Table, skip_late: bool = False) -> tuple[Table, list[str]]:
    """And a note on each kind of row that was left out."""
    time, notes = model.encoding.recipe.roles.time, []
    seen = _seen(model, table)
    _refuse_corrections(model, table, seen)
    if seen.any():
        notes.append(f"Left out {plural(int(seen.sum()), 'row')} whose key the model has seen already.")
    late = np.zeros(table.rows, dtype=bool)
    if skip_late and time and (late := (table.columns[time].values < _latest(model, table)) & ~seen).any():
        notes.append(f"Left out {plural(int(late.sum()), 'row')} older than what the model has seen of the same task.")
    return table.select_rows(~seen & ~late), notes


def row_key(model: Model, table: Table) -> list[str]:
    """What names a row within its task. With a time that is its period, unless a task has had several rows in one."""
    time, lives = model.encoding.recipe.roles.time, model.known.lives
    if model.has_key(table):
        return list(model.form.key)
    if not time or lives is None or lives.repeated.any() or len(np.unique(keyed_rows(table, [time]))) < table.rows:
        return []
    return [time]


def with_corrections(model: Model, earlier: Table, table: Table) -> Table | None:
    """The rows of both with the later values, if the later rows change any of the earlier ones."""
    key = row_key(model, table)
    if not key or earlier.columns.keys() != table.columns.keys():
        return None
    again = np.isin(keyed_rows(table, key), keyed_rows(earlier, key))
    if np.isin(keyed_rows(table, table.columns)[again], keyed_rows(earlier, table.columns)).all():
        return None
    replaced = np.isin(keyed_rows(earlier, key), keyed_rows(table, key))
    recipe = model.encoding.recipe
    return usable_rows(Table.merge([earlier.select_rows(~replaced), table]), recipe.target, recipe.roles)


def _seen(model: Model, table: Table) -> Mask:
    key, time = row_key(model, table), model.encoding.recipe.roles.time
    seen = np.zeros(table.rows, dtype=bool)
    if model.has_key(table):
        seen = indices_among(model.seen, keyed_rows(table, key)) < len(model.seen)
    if key == [time]:
        seen |= table.columns[time or ""].values == _latest(model, table)
    return seen


def _refuse_corrections(model: Model, table: Table, seen: Mask) -> None:
    """As far as the model's last rows show them. A state cannot give back a row that went into it long ago."""
    recipe, recent = model.encoding.recipe, model.known.recent
    if recent is None or recipe.classes or not seen.any() or row_key(model, table) != [recipe.roles.time]:
        return
    rows = np.flatnonzero(seen)
    kept = recent[np.repeat(model.known.indices(table.tasks), table.sizes)[rows]]
    time, y = (table.columns[name or ""].values[rows, None] for name in (recipe.roles.time, recipe.target))
    if (differs := ((kept[..., 0] == time) & ~np.isclose(kept[..., 1], y, rtol=1e-9, atol=0)).any(axis=1)).any():
        raise InputError(
            f"There is {row_of_task(table, int(rows[differs.argmax()]))} that corrects a value that the model has "
            "learned from. "
            "Fit again with the corrected rows, or give all of the task's rows to a prior that was saved without its "
            "tasks."
        )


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
