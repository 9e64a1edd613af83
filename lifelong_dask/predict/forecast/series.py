"""The next periods of every known task, with no query from the user."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import MAX_HORIZON, USUAL_HORIZON
from lifelong_dask.core.numerics.arrays import Floats, Ints
from lifelong_dask.core.numerics.sums import total
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.data.panel.frequency import Clock
from lifelong_dask.data.table import Column, spelled
from lifelong_dask.data.task_names import split_ids
from lifelong_dask.predict.model import Model
from lifelong_dask.predict.outputs import output_columns
from lifelong_dask.predict.totals import Sums, total_keys, totals_frame

_ROWS_AT_ONCE = 200_000


class Future(NamedTuple):
    """What the user knows of the periods to come. Without tasks, a row holds for all of them."""

    tasks: Column | None
    columns: Mapping[str, Column]


class _Run(NamedTuple):
    """Some known tasks. For each row to come: its task's place among them, and its time."""

    places: Ints
    owners: Ints
    times: Floats


def clock_of(model: Model) -> Clock:
    recipe = model.encoding.recipe
    if not recipe.roles.time:
        raise InputError("A forecast needs a time. Fit with --time (time= in Python).")
    if recipe.clock is None:
        raise InputError(
            "This prior was saved without the step of its time. Fit it again, or use predict with a query."
        )
    return recipe.clock


def _periods_ahead(model: Model, horizon: int | None) -> Iterator[_Run]:
    """In the order of the tasks' ids."""
    clock, roles, known = clock_of(model), model.encoding.recipe.roles, model.known
    horizon = (roles.horizon or USUAL_HORIZON) if horizon is None else horizon
    if not isinstance(horizon, int | np.integer) or not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"The horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon!r}.")
    if not len(known):
        raise InputError(
            "This prior knows no tasks. Save it with --keep-tasks, or give their rows with --history (in Python, to "
            "observe)."
        )
    order = np.argsort(known.ids.to_numpy())
    return (
        _Run(
            places,
            np.arange(len(places)).repeat(horizon),
            clock.following(known.states.latest[places], horizon).ravel(),
        )
        for places in np.array_split(order, -(-len(order) * horizon // _ROWS_AT_ONCE))
    )


def queries(model: Model, horizon: int | None, future: Future | None) -> Iterator[tuple[Column, dict[str, Column]]]:
    """Runs of whole tasks, in the order of their ids. Each task goes on from its own last row."""
    roles, known = model.encoding.recipe.roles, model.known
    runs = _periods_ahead(model, horizon)
    time = roles.time or ""
    needed = [name for name in model.encoding.kinds if name != time]
    given = future.columns if future else {}
    if absent := [
        name for name in needed if name not in given and (name not in known.profiles or known.profiles[name].varies)
    ]:
        raise InputError(
            f"The forecast needs the future values of {listing(absent)}, which change within a task. Give them with "
            "--future (future= in Python); an empty cell takes the task's usual value. Or fit without them."
        )
    planned = _Planned(model, future) if future else None
    for places, owners, times in runs:
        columns = {time: Column(model.encoding.kinds[time], times)}
        rows = planned.rows(places[owners], times) if planned else None
        for name in needed:
            if rows is not None and name in given:
                blank = Column.blank(given[name].kind, 1)
                columns[name] = Column.concatenate([given[name], blank]).take(rows)
            else:
                columns[name] = known.profiles[name].latest.take(places[owners])
        tasks = Column("text", owners, known.ids.to_numpy()[places])
        if roles.exposure and (empty := model.with_usual_values(tasks, columns)[0][roles.exposure].missing).any():
            raise InputError(f"Task {tasks.decoded()[empty.argmax()]!r} has no {roles.exposure!r} in a period to come.")
        yield tasks, columns


def check_future(model: Model, horizon: int | None, future: Future) -> Iterator[str]:
    """Refuses one that is of no use. Notes its rows of no known task, and the rows to forecast that it leaves out.

    Of the known tasks it needs only the ids and the last times.
    """
    runs, planned = _periods_ahead(model, horizon), _Planned(model, future)
    planned.check()
    if unknown := planned.unknown:
        yield (
            f"The future names {plural(len(unknown), model.form.noun)} that the model does not know, whose "
            f"rows are not used: {listing(unknown, 5)}."
        )
    names = [name for name in future.columns if name != model.encoding.recipe.roles.time]
    absent = sum(int((planned.rows(places[owners], times) < 0).sum()) for places, owners, times in runs)
    if absent and names:
        yield (
            f"The future has no row for {plural(absent, 'row')} of the forecast. They get the usual values of "
            f"{listing(names)}, or are treated as empty cells were in training."
        )


def forecast(
    model: Model, horizon: int | None, future: Future | None, level: float, quantiles: Sequence[float]
) -> Iterator[pd.DataFrame]:
    """Frames of whole tasks, in the order of their ids."""
    time = model.encoding.recipe.roles.time or ""
    for tasks, columns in queries(model, horizon, future):
        added = output_columns(model, model.predict(tasks, columns), level, quantiles)
        if model.class_names:
            added["prediction"] = np.array(model.class_names)[added["prediction"]]
        if clash := [name for name in added if name in (*model.form.task_names, time)]:
            raise InputError(f"The column {clash[0]!r} has the name of one that the forecast adds. Rename it.")
        yield pd.DataFrame(
            split_ids(tasks.decoded(), model.form.task_names) | {time: shown_times(columns[time])} | added
        )


def forecast_totals(
    model: Model,
    horizon: int | None,
    future: Future | None,
    by: Sequence[str],
    level: float,
    quantiles: Sequence[float],
) -> pd.DataFrame:
    """By the columns that name a task, the time, and the model's other columns."""
    return totals_of_sums(model, forecast_sums(model, horizon, future, by), by, level, quantiles)


def _total_columns(model: Model, by: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(spelled(name, [*model.form.task_names, *model.encoding.kinds]) for name in by))


def forecast_sums(model: Model, horizon: int | None, future: Future | None, by: Sequence[str]) -> Sums:
    """Those of models that know different tasks add up."""
    by = _total_columns(model, by)

    def sums(tasks: Column, columns: dict[str, Column]) -> Sums:
        named = split_ids(tasks.decoded(), model.form.task_names)
        texts = [pa.array(named[name], pa.string()) if name in named else _as_text(columns[name]) for name in by]
        return Sums.of(model, tasks, columns, total_keys(texts, len(tasks.values)))

    return total(itertools.starmap(sums, queries(model, horizon, future)))


def totals_of_sums(
    model: Model, sums: Sums, by: Sequence[str], level: float, quantiles: Sequence[float]
) -> pd.DataFrame:
    kinds, by = model.encoding.kinds, _total_columns(model, by)
    frame = totals_frame(model, sums, by, level, quantiles)
    for name in (name for name in by if kinds.get(name, "text") != "text"):
        frame[name] = shown_times(Column(kinds[name], pd.to_numeric(frame[name]).to_numpy(np.float64)))
    return frame.sort_values(by, kind="stable", ignore_index=True)


def _as_text(column: Column) -> pa.Array:
    return pa.array(column.decoded(), from_pandas=True).cast(pa.string())


def shown_times(column: Column) -> np.ndarray:
    """Dates as dates, and whole numbers as integers."""
    if column.kind == "date":
        return np.rint(column.values * 1e6).astype("datetime64[us]")
    return column.values.astype(np.int64) if not (column.values % 1).any() else column.values


class _Planned:
    """Finds the row of the future for a task and a time."""

    def __init__(self, model: Model, future: Future) -> None:
        self._model, self._future, self._clock = model, future, clock_of(model)
        periods = self._clock.periods(future.columns[model.encoding.recipe.roles.time or ""].values).round(6)
        places = (
            model.known.places(future.tasks.labels)[future.tasks.values]
            if future.tasks
            else np.zeros(len(periods), dtype=np.int64)
        )
        self._is_known = places >= 0
        self._rows = np.flatnonzero(self._is_known)
        self._periods = periods[self._rows]
        self._index = pd.MultiIndex.from_arrays([places[self._rows], self._periods])

    @property
    def unknown(self) -> list[str]:
        tasks = self._future.tasks
        return pd.unique(tasks.decoded()[~self._is_known]).tolist() if tasks else []

    def check(self) -> None:
        """For a model that knows all tasks."""
        tasks, known = self._future.tasks, self._model.known
        if not self._index.is_unique:
            row = self._rows[self._index.duplicated().argmax()]
            whose = f"task {tasks.decoded()[row]!r}" if tasks else "all tasks, since it names none,"
            raise InputError(f"The future has two rows for {whose} in the period of its row {row + 1}.")
        if not len(self._rows) and self.unknown:
            raise InputError(
                f"No row of the future is of a known task. It names {listing(self.unknown, 3)}, and the model knows "
                f"{listing(known.ids.to_numpy(), 3)}."
            )
        if not (self._periods > self._clock.periods(known.states.latest).min()).any():
            raise InputError("No row of the future is of a known task and later than the rows that the model has seen.")

    def rows(self, tasks: Ints, times: Floats) -> Ints:
        """−1 where there is none."""
        asked = pd.MultiIndex.from_arrays([tasks * bool(self._future.tasks), self._clock.periods(times).round(6)])
        return np.append(self._rows, -1)[self._index.get_indexer(asked)]
