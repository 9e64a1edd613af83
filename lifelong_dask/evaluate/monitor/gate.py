"""Whether new rows, or the prior that was learned with them, are far from what the published prior expects.

`faults` has the checks that need no model, and `app.updating.intake` sets aside what either finds.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lifelong_dask.core.phrases import number
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.novelty import periods_away
from lifelong_dask.data.encoding.roles import usable_rows
from lifelong_dask.data.families.gaussian import Gaussian
from lifelong_dask.data.summary import Summary
from lifelong_dask.data.table import Table
from lifelong_dask.evaluate.monitor.displacement import displacement, median_scores
from lifelong_dask.evaluate.monitor.evaluation import score_tasks
from lifelong_dask.evaluate.monitor.shifts import now_and_then, shifted_columns
from lifelong_dask.predict.model import Model

# A file is suspect if its loss is this many times the validation loss, and so many standard errors more.
_WORSE = 1.4
_ERRORS = 3.5
# Or if a column is this many times as large or as small as in training.
_OTHER_UNIT = 8.0
# A new prior is clearly worse if its loss is this many times the old one's, and two standard errors more.
_DECLINE = 3.0
_FAR_PERIODS = 10.0
_FEWEST_ROWS = 10
_USUAL_COVERAGE = 0.82
_MOST_SWAPPED = 12


class Suspicion(NamedTuple):
    cause: str
    # Whether known series are just not where they were expected, which the world may have done.
    is_surprise: bool = False


def suspicion(model: Model, table: Table, learned: Table | None = None) -> Suspicion | None:
    """Why the rows of one file should not be learned from unseen, if there is a reason.

    `learned` has the rows of the same tasks that the model was fitted to. A task that has some is judged from those.
    """
    recipe = model.encoding.recipe
    model, table = model.without_tasks(), _usable(model, table)
    if not len(table):
        return None
    if recipe.roles.time and (away := periods_away(model.encoding, table.columns).max()) > _FAR_PERIODS:
        return Suspicion(f"the time {recipe.roles.time!r} lies up to {away:,.0f} times the training period outside it")
    if learned is not None:
        model = model.observe(_before(_usable(model, learned), table, recipe.roles.time))
    is_known = model.known.indices(table.tasks) >= 0
    known, new = (table.take(np.flatnonzero(chosen)) for chosen in (is_known, ~is_known))
    cause, pair, moved = None, None, False
    if len(known) and (cause := displacement(model, median_scores(model, known))):
        moved = bool(recipe.roles.time)
        pair = _swapped(model, known, lambda rows: displacement(model, median_scores(model, rows)) is None)
    elif len(new) and (ratio := _clearly_worse(model, score_tasks(new, model, 0.9).tasks)):
        cause = f"the published prior's loss on it is {number(ratio, 2)} times the validation loss"
        pair = _swapped(model, new, lambda rows: _is_as_validated(score_tasks(rows, model, 0.9).tasks))
    if pair:
        return Suspicion(f"{cause}, and it would be usual if the columns {pair[0]!r} and {pair[1]!r} were swapped")
    summary = Summary.of(table, recipe.target)
    # Known tasks' targets have been judged one by one, which is surer than by the spread between tasks.
    if column := _in_another_unit(model.encoding, table, summary, with_target=bool(len(new) or cause) and not moved):
        return Suspicion(column)
    if cause and (shifts := shifted_columns(model.encoding, summary)):
        cause = f"{cause}, and column {shifts[0]['column']!r} is {shifts[0]['description']}"
    return Suspicion(cause, moved) if cause else None


def _usable(model: Model, table: Table) -> Table:
    recipe = model.encoding.recipe
    table = replace(table, columns=model.encoding.conformed(table.columns))
    if recipe.classes:
        # A new class is for the next fit to take in.
        table = table.select_rows(pd.Index(table.columns[recipe.target].decoded()).isin(recipe.classes))
    return usable_rows(table, recipe.target, recipe.roles)


def _before(learned: Table, table: Table, time: str | None) -> Table:
    """A file may also correct or fill in earlier periods. Each task is then judged from the rows before those."""
    if time is None:
        return learned
    first = pd.Series(table.columns[time].values[table.starts[:-1]], table.tasks).reindex(learned.tasks)
    return learned.select_rows(learned.columns[time].values < np.repeat(first.to_numpy(), learned.sizes))


def _is_as_validated(tasks: pd.DataFrame) -> bool:
    return bool(tasks["loss"].mean() < _WORSE * tasks["bound"].mean())


def _clearly_worse(model: Model, tasks: pd.DataFrame) -> float | None:
    if model.validation_loss is None or not len(tasks):
        return None
    # A task of unusual size has a large loss, but intervals to match.
    if tasks["coverage"].notna().all() and np.average(tasks["coverage"], weights=tasks["rows"]) > _USUAL_COVERAGE:
        return None
    expected = tasks["expected"].clip(lower=1e-300)
    ratios = (tasks["loss"] / expected).to_numpy()
    # A task's loss scatters by the task's nature, and by how few rows are scored.
    error = math.sqrt(np.mean(model.validation_loss.scatter**2 + 2 / tasks["rows"]) / len(ratios))
    # The median guards against one unusual task among many.
    typical = min(ratios.mean(), 2 * float(np.median(ratios)))
    allowance = max(_WORSE, float((tasks["bound"] / expected).mean()))
    return float(ratios.mean()) if typical > allowance + _ERRORS * error * (1 + error) else None


def _in_another_unit(encoding: Encoding, table: Table, summary: Summary, with_target: bool) -> str | None:
    roles = encoding.recipe.roles
    skipped = (roles.time, roles.weight, None if with_target else encoding.recipe.target)
    for name, (mean, deviation) in encoding.moments.items():
        now = summary.columns.get(name)
        if not now or name in skipped or now.present < _FEWEST_ROWS or len(now.values) < 3:
            continue
        values = table.columns[name].values
        size = math.hypot(mean, deviation)
        low, high = (
            (mean - 4 * deviation, mean + 4 * deviation) if name == encoding.recipe.target else encoding.ranges[name]
        )
        outside = np.mean((values < low) | (values > high)) > 0.5
        grown = np.nanmedian(np.abs(values)) > size * _OTHER_UNIT / 2 or abs(now.mean - mean) > _OTHER_UNIT * deviation
        # Small values are ordinary in a skewed column, so there they must be far smaller.
        skewed = now.values[0] >= 0 and deviation > mean / 2
        power = 1
        if skewed:
            power = 2 if len(table) >= 5 else 3
        shrunk = math.hypot(now.mean, now.deviation) < size / _OTHER_UNIT**power
        if deviation and (shrunk or (outside and grown)):
            return f"column {name!r} may be in another unit: it is {now_and_then(now, mean, deviation)}"
    return None


def _swapped(model: Model, table: Table, is_usual: Callable[[Table], bool]) -> tuple[str, str] | None:
    """Two columns whose swap makes the rows usual, if there is just one such pair."""
    recipe = model.encoding.recipe
    names = [name for name in model.encoding.moments if name in recipe.features][:_MOST_SWAPPED]
    if isinstance(recipe.family, Gaussian):
        names.append(recipe.target)
    table = table.between(0, min(len(table), 100))
    if is_usual(table):
        return None
    pairs = []
    for one, other in itertools.combinations(names, 2):
        columns = table.columns | {one: table.columns[other], other: table.columns[one]}
        if len(swapped := replace(table, columns=columns).labelled(recipe.target)) and is_usual(swapped):
            pairs.append((one, other))
    return pairs[0] if len(pairs) == 1 else None


def decline(old: Model, new: Model) -> str | None:
    """Why the new prior is clearly worse than the old one, by the validation loss of each, if it is."""
    before, after = old.validation_loss, new.validation_loss
    if not (before and after) or (before.metric, before.support) != (after.metric, after.support):
        return None
    # As shares of the loss. Where one task decides it, as a promotion in a large one does, the error is all of it.
    error_before, error_after = (each.scatter / math.sqrt(each.tasks) for each in (before, after))
    if after.loss * (1 - 2 * error_after) > _DECLINE * before.loss * (1 + 2 * error_before):
        return f"its validation loss is {number(after.loss)}, and the published prior's {number(before.loss)}"
    return None
