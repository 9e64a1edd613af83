"""`lifelong forecast`: the next periods of every known task, from a prior or straight from a table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import pandas as pd

from lifelong_dask.app.commands.options import ForecastOptions
from lifelong_dask.app.inputs.dataset import opened, with_known_tasks
from lifelong_dask.app.inputs.forecasts import Forecaster
from lifelong_dask.app.inputs.future import read_future
from lifelong_dask.app.inputs.later import later_rows
from lifelong_dask.app.report.view import Grid, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.limits import USUAL_HORIZON
from lifelong_dask.core.options import ColumnOptions, FormatOptions, LearningOptions
from lifelong_dask.core.phrases import number, plural
from lifelong_dask.core.progress import step
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.io.cluster.connection import Cluster, check_visible
from lifelong_dask.io.cluster.scratch import scratch_folder
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, write_whole
from lifelong_dask.io.store.spreadsheets import write_table
from lifelong_dask.predict.forecast.series import Future, check_future, clock_of, forecast, forecast_totals
from lifelong_dask.predict.history import rows_of_tables
from lifelong_dask.predict.model import Model
from lifelong_dask.train.learning import Request
from lifelong_dask.train.search import choice_sentence

_OF_FITTING = (ColumnOptions.model_fields | LearningOptions.model_fields).keys() - {
    *FormatOptions.model_fields,
    "horizon",
}
_MOST_SHOWN_TOTALS = 20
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
    with Cluster(settings) as cluster, (_loaded if saved else _fitted)(settings, cluster) as (model, data, notes):
        future = read_future(model, settings.future, settings, notes) if settings.future else None
        horizon = settings.horizon or model.encoding.recipe.roles.horizon or USUAL_HORIZON
        with step("forecasting"):
            if data is None or _is_page(settings):
                model, history = (model, None) if data is None else _knowing_all(model, data)
                notes += check_future(model, horizon, future) if future else []
                totals = _write_from_states(model, horizon, future, history, settings)
            else:
                forecaster = Forecaster(model, horizon, future)
                notes += forecaster.check_future(data)
                totals = _write_from_rows(forecaster, data, cluster, settings)
        tasks = len(model.known) if data is None else data.summary.tasks
    return {
        "out": settings.out,
        "rows": horizon * tasks,
        "totals": None if totals is None else len(totals),
        "shown": [] if totals is None or len(totals) > _MOST_SHOWN_TOTALS else _records(totals),
        "level": settings.level,
        "tasks": tasks,
        "task_noun": model.form.noun,
        "horizon": horizon,
        "method": model.method,
        "choice": choice_sentence(model.choice, model.tasks) if model.choice and not saved else None,
        "notes": notes,
    }


def _knowing_all(model: Model, data: TaskData) -> tuple[Model, pd.DataFrame]:
    """And the tasks' rows, for a page."""
    model = with_known_tasks(model, data)
    return model, rows_of_tables(model, data.tables())


def _write_from_states(
    model: Model, horizon: int, future: Future | None, history: pd.DataFrame | None, settings: ForecastOptions
) -> pd.DataFrame | None:
    """Gives the totals, if any were asked for."""
    quantiles, by, level = tuple(dict.fromkeys(settings.quantiles)), settings.total_by, settings.level
    totals = None if by is None else forecast_totals(model, horizon, future, by, level, quantiles)
    if _is_page(settings):
        from lifelong_dask.app.report.page import render_forecast

        write_whole(settings.out, render_forecast(model, horizon, future, level, history, totals).encode())
    else:
        write_table(settings.out, forecast(model, horizon, future, level, quantiles) if totals is None else [totals])
    return totals


def _write_from_rows(
    forecaster: Forecaster, data: TaskData, cluster: Cluster, settings: ForecastOptions
) -> pd.DataFrame | None:
    quantiles = tuple(dict.fromkeys(settings.quantiles))
    if settings.total_by is not None:
        write_table(settings.out, [totals := forecaster.totals(data, settings.total_by, settings.level, quantiles)])
        return totals
    with scratch_folder(cluster) as folder:
        check_visible(data.workers, folder)
        write_table(settings.out, forecaster.rows(data, folder, settings.level, quantiles))
    return None


def _records(totals: pd.DataFrame) -> list[dict[str, Any]]:
    dates = dict.fromkeys(totals.select_dtypes("datetime"), str)
    return json.loads(totals.astype(dates).to_json(orient="records", double_precision=15))


@contextmanager
def _loaded(settings: ForecastOptions, cluster: Cluster) -> Iterator[_Inputs]:
    if given := sorted(
        name for name in _OF_FITTING if getattr(settings, name) != ForecastOptions.model_fields[name].default
    ):
        raise InputError(f"--{given[0].replace('_', '-')} is for fitting, but {settings.source[0]} is a fitted prior.")
    model = priors.load(settings.source[0], with_tasks=not settings.history)
    if settings.history:
        clock_of(model)
        with later_rows(model, [settings.history], None, settings, cluster) as (data, notes):
            yield model, data, notes
    else:
        yield model, None, []


@contextmanager
def _fitted(settings: ForecastOptions, cluster: Cluster) -> Iterator[_Inputs]:
    if settings.history:
        raise InputError(f"--history goes with a saved prior, and {settings.source[0]} is none.")
    request = Request.of(settings)
    with opened(settings, cluster) as dataset:
        if not dataset.recipe.roles.time:
            raise InputError("A forecast needs a time. Name its column with --time.")
        model = dataset.learn(request, cluster)
        yield model, dataset.data(cluster, request), [*dataset.notes, *model.warnings]


def _is_page(settings: ForecastOptions) -> bool:
    return settings.out.lower().endswith((".html", ".htm"))


def view(result: Forecast) -> View:
    totals = "" if result["totals"] is None else f"{plural(result['totals'], 'total')} over "
    periods, tasks = plural(result["horizon"], "period"), plural(result["tasks"], result["task_noun"])
    yield f"{result['out']}: {totals}the next {periods} of {tasks}."
    if shown := result["shown"]:
        rows = [[number(cell) if isinstance(cell, float) else str(cell) for cell in row.values()] for row in shown]
        text = [place for place, cell in enumerate(shown[0].values()) if not isinstance(cell, float)]
        yield Grid(f"Totals, with {100 * result['level']:g}% limits", list(shown[0]), rows, text)
    if result["choice"]:
        yield result["choice"]
