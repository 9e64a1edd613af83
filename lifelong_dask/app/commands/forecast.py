"""`lifelong forecast`: the next periods of every known task, from a prior or straight from a table."""

import json
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.app.commands.options import ForecastOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.inputs.future import future_chunks, read_future
from lifelong_dask.app.inputs.later import later_rows
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ColumnOptions, FormatOptions, LearningOptions
from lifelong_dask.core.phrases import number, plural
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.data.table import Table
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.shards import StoredData
from lifelong_dask.io.cluster.spill import spill, spilled
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, write_whole
from lifelong_dask.io.store.spreadsheets import write_table
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.forecast.dates import frequency_of
from lifelong_dask.predict.forecast.forecaster import Forecaster
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request

_OF_FITTING = (ColumnOptions.model_fields | LearningOptions.model_fields).keys() - {
    *FormatOptions.model_fields,
    "horizon",
}
_MOST_SHOWN_TOTALS = 20
_ROWS_AT_ONCE = 500_000
# The model, the rows to forecast from unless it knows its tasks, and notes.
_Inputs = tuple[Model, TaskData | None, list[str]]


class Forecast(TypedDict):
    out: str
    rows: int
    totals: int | None
    # The rows of the totals, if they are few.
    shown: list[dict[str, Any]]
    level: float
    tasks: int
    task_noun: str
    horizon: int
    method: str
    # How the model was chosen, if it was fitted for this forecast.
    choice: str | None
    notes: list[str]


def execute(settings: ForecastOptions) -> Forecast:
    check_output(settings.out, settings.future, settings.history, *settings.source)
    saved = len(settings.source) == 1 and priors.is_prior(settings.source[0])
    with Cluster(settings) as cluster:
        model, data, notes = (_loaded if saved else _fitted)(settings, cluster)
        future = (
            read_future(model, future_chunks(model, settings.future, settings, notes), notes)
            if settings.future
            else None
        )
        forecaster = Forecaster(model, settings.horizon, future)
        with step("forecasting"):
            latest = forecaster.last_times() if data is None else pd.concat(data.map(forecaster.last_times))
            notes += forecaster.notes(latest)
            by, quantiles = settings.total_by, tuple(dict.fromkeys(settings.quantiles))
            totals = None if by is None else forecaster.totals(data, by, settings.level, quantiles)
            if settings.out.lower().endswith((".html", ".htm")):
                from lifelong_dask.app.report.page import render_forecast

                write_whole(settings.out, render_forecast(forecaster, data, settings.level, totals).encode())
            else:
                rows = _rows(forecaster, data, latest.index, cluster, settings.level, quantiles)
                write_table(settings.out, rows if totals is None else [totals])
    return {
        "out": settings.out,
        "rows": forecaster.horizon * len(latest),
        "totals": None if totals is None else len(totals),
        "shown": [] if totals is None or len(totals) > _MOST_SHOWN_TOTALS else _records(totals),
        "level": settings.level,
        "tasks": len(latest),
        "task_noun": model.form.noun,
        "horizon": forecaster.horizon,
        "method": model.method,
        "choice": choice_sentence(model.choice, model.tasks) if model.choice and not saved else None,
        "notes": notes,
    }


def _rows(
    forecaster: Forecaster, data: TaskData | None, ids: pd.Index, cluster: Cluster, *asked: Any
) -> Iterator[pd.DataFrame]:
    """In the order of the tasks' ids. Those of a store's blocks wait on the disk until all are there."""
    if not isinstance(data, StoredData):
        yield from forecaster.rows(None if data is None else data.collect(), *asked)
        return
    check_visible(data.workers, folder := cluster.scratch())
    data.map(_spill_rows, forecaster, folder, *asked)
    for run in np.array_split(np.sort(ids), -(-len(ids) // max(_ROWS_AT_ONCE // forecaster.horizon, 1))):
        yield spilled(folder, run[0], run[-1])


def _spill_rows(table: Table, forecaster: Forecaster, folder: str, *asked: Any) -> None:
    for frame in forecaster.rows(table, *asked):
        spill(folder, frame.index, frame)


def _records(totals: pd.DataFrame) -> list[dict[str, Any]]:
    dates = dict.fromkeys(totals.select_dtypes("datetime"), str)
    return json.loads(totals.astype(dates).to_json(orient="records", double_precision=15))


def _loaded(settings: ForecastOptions, cluster: Cluster) -> _Inputs:
    if given := sorted(
        name for name in _OF_FITTING if getattr(settings, name) != ForecastOptions.model_fields[name].default
    ):
        raise InputError(f"--{given[0].replace('_', '-')} is for fitting, but {settings.source[0]} is a fitted prior.")
    model = priors.load(settings.source[0], with_tasks=not settings.history)
    frequency_of(model)
    return (
        (model, *later_rows(model, [settings.history], None, settings, cluster))
        if settings.history
        else (model, None, [])
    )


def _fitted(settings: ForecastOptions, cluster: Cluster) -> _Inputs:
    if settings.history:
        raise InputError(f"--history goes with a saved prior, and {settings.source[0]} is none.")
    request, dataset = Request.of(settings), Dataset.open(settings, cluster)
    if not dataset.recipe.roles.time:
        raise InputError("A forecast needs a time. Name its column with --time.")
    model = dataset.learn(data := dataset.data(cluster, request), request)
    return model, data, [*dataset.notes, *model.warnings]


def view(result: Forecast) -> View:
    totals = "" if result["totals"] is None else f"{plural(result['totals'], 'total')} over "
    periods, tasks = plural(result["horizon"], "period"), plural(result["tasks"], result["task_noun"])
    yield f"{result['out']}: {totals}the next {periods} of {tasks}."
    if shown := result["shown"]:
        rows = [[number(cell) if isinstance(cell, float) else str(cell) for cell in row.values()] for row in shown]
        text = [index for index, cell in enumerate(shown[0].values()) if not isinstance(cell, float)]
        yield Grid(f"Totals, with {100 * result['level']:g}% prediction intervals", list(shown[0]), rows, text)
    if result["choice"]:
        yield result["choice"]
