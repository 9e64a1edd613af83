"""Episodes from a panel's recent history: a past origin's context, and some of the rows that followed it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifelong_dask.core.numerics.arrays import Floats, Ints, owners_of
from lifelong_dask.data.batch import Batch
from lifelong_dask.models.series.contexts.cycles import Cycles
from lifelong_dask.models.series.contexts.question import Question
from lifelong_dask.models.series.contexts.reader import ContextReader

# Bounds the grid of all series, and the cells of all contexts for each row that is asked about.
_MOST_CELLS, _CELLS_A_ROW = 2_000_000, 70
_FEWEST_STEPS = 6
# The higher, the more of the origins are recent ones.
_RECENCY = 1.5
# The share of contexts that are cut short, as new series' are: if the user has said how short, and if not.
_SHORT_SHARES = (0.7, 0.1)


class Episodes(NamedTuple):
    question: Question
    # The indices of the rows that are asked about, and their values.
    rows: Ints
    values: Floats


def cut_episodes(batch: Batch, reader: ContextReader, horizon: int, support: int | None, most_rows: int) -> Episodes:
    rng, cycles, owners = np.random.default_rng(0), Cycles(*reader.cycles), owners_of(batch.sizes)
    ages, values = reader.ages(batch, batch.last_times(np.zeros(len(batch)))), reader.values(batch)
    reach = int(min(ages.max() + 1, max(_MOST_CELLS // len(batch), 2 * reader.length)))
    grid, width = reader.update(reader.start(len(batch), reach), batch), min(reader.length, reach)
    steps = min(horizon, max(_FEWEST_STEPS, width // _CELLS_A_ROW))
    # An origin is a row with a later period after it.
    possible = np.flatnonzero((ages > 0) & (ages < reach) & (np.diff(ages, append=0) < 0))
    oldest = np.minimum(ages[batch.starts[:-1]], reach)[owners[possible]]
    chances = (ages[possible] / oldest + 0.03) ** (1 / _RECENCY - 1)
    if cycles.is_fast:
        # Forecasts are often made at the same time of the day or the week.
        chances *= np.where(ages[possible] % cycles.first, 1, cycles.first / 2)
    count = min(most_rows // steps, len(possible))
    origins = np.sort(possible[np.argsort(rng.exponential(size=len(possible)) / chances)[:count]])
    # Few origins are each asked about more rows.
    steps = int(np.clip(most_rows // max(count, 1), steps, horizon))
    later = ((np.arange(steps) + rng.random((count, steps))) * horizon / steps).astype(np.int64) + 1
    asked, by_origin = (origins[:, None] + later).ravel(), np.repeat(np.arange(count), steps)
    inside = asked < batch.starts[1:][owners[origins]][by_origin]
    inside[inside] = ~np.isnan(values[asked[inside]])
    asked, by_origin = asked[inside], by_origin[inside]
    cells = owners[origins, None], np.minimum(ages[origins, None] + np.arange(width), reach - 1)
    shown = np.minimum(reach - ages[origins], width)
    short = rng.random(count) < _SHORT_SHARES[support is None]
    shown[short] = np.minimum(shown, support or np.rint(width ** rng.random(count)))[short]
    hidden = np.arange(width) >= shown[:, None]
    y, x = grid.values[cells], grid.covariates.astype(np.float32)[cells]
    y[hidden], x[hidden] = np.nan, np.nan
    ahead = ages[origins][by_origin] - ages[asked]
    question = Question(y, x, by_origin, ahead, reader.covariates(batch)[asked])
    return Episodes(reader.prepared(question)[0], asked, values[asked])


def cut_contexts(batch: Batch, reader: ContextReader, count: int) -> Iterator[tuple[Floats, Floats]]:
    """The values and covariates of up to so many contexts that do not overlap, the latest first."""
    batch = batch.between(0, min(count, len(batch)))
    turns = -(-count // len(batch))
    grid = reader.update(reader.start(len(batch), turns * reader.length), batch)
    y, x = (
        each.reshape(len(batch), turns, reader.length, *each.shape[2:]).swapaxes(0, 1)
        for each in (grid.values, grid.covariates)
    )
    filled, nothing = ~np.isnan(y).all(axis=2), np.empty(0, dtype=np.int64)
    question = Question(y[filled][:count], x[filled][:count], nothing, nothing, np.empty((0, x.shape[3])))
    return zip(*reader.prepared(question)[0][:2], strict=True)
