"""`lifelong forecast`: the next periods of every known task, from a prior or straight from a table."""

import json
from typing import Any, TypedDict

import pandas as pd

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.commands.options import ForecastOptions
from lifelong_dask.data.limits import USUAL_HORIZON
from lifelong_dask.data.workers import InProcess
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.dataset import opened
from lifelong_dask.ingestion.future import read_future
from lifelong_dask.model.forecasting import forecast, forecast_totals, future_notes
from lifelong_dask.model.history import rows_of_tables
from lifelong_dask.model.learning import Request
from lifelong_dask.model.model import Model
from lifelong_dask.options import ColumnOptions, FormatOptions, LearningOptions
from lifelong_dask.phrases import number, plural
from lifelong_dask.progress import step
from lifelong_dask.report.view import Grid, View
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output, write_whole
from lifelong_dask.store.spreadsheets import write_table
from lifelong_dask.validation.search import choice_sentence

_OF_FITTING = (ColumnOptions.model_fields | LearningOptions.model_fields).keys() - {
    *FormatOptions.model_fields,
    "horizon",
}
_MOST_SHOWN_TOTALS = 20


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
    check_output(settings.out, settings.future, *settings.source)
    saved = len(settings.source) == 1 and priors.is_prior(settings.source[0])
    model, notes, history = (_loaded(settings), [], None) if saved else _fitted(settings)
    future = read_future(model, settings.future, settings, notes) if settings.future else None
    quantiles, by = tuple(dict.fromkeys(settings.quantiles)), settings.total_by
    horizon = settings.horizon or model.encoding.recipe.roles.horizon or USUAL_HORIZON
    with step("forecasting"):
        notes += future_notes(model, horizon, future) if future else []
        totals = None if by is None else forecast_totals(model, horizon, future, by, settings.level, quantiles)
        if _is_page(settings):
            from lifelong_dask.report.page import render_forecast

            write_whole(settings.out, render_forecast(model, horizon, future, settings.level, history, totals).encode())
        else:
            write_table(
                settings.out,
                forecast(model, horizon, future, settings.level, quantiles) if totals is None else [totals],
            )
    return {
        "out": settings.out,
        "rows": horizon * len(model.known),
        "totals": None if totals is None else len(totals),
        "shown": [] if totals is None or len(totals) > _MOST_SHOWN_TOTALS else _records(totals),
        "level": settings.level,
        "tasks": len(model.known),
        "task_noun": model.form.noun,
        "horizon": horizon,
        "method": model.method,
        "choice": choice_sentence(model.choice) if model.choice and not saved else None,
        "notes": notes,
    }


def _records(totals: pd.DataFrame) -> list[dict[str, Any]]:
    dates = dict.fromkeys(totals.select_dtypes("datetime"), str)
    return json.loads(totals.astype(dates).to_json(orient="records", double_precision=15))


def _loaded(settings: ForecastOptions) -> Model:
    if given := sorted(
        name for name in _OF_FITTING if getattr(settings, name) != ForecastOptions.model_fields[name].default
    ):
        raise InputError(f"--{given[0].replace('_', '-')} is for fitting, but {settings.source[0]} is a fitted prior.")
    return priors.load(settings.source[0])


def _fitted(settings: ForecastOptions) -> tuple[Model, list[str], pd.DataFrame | None]:
    """And for a page, the tasks' rows."""
    request = Request.of(settings)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        if not dataset.recipe.roles.time:
            raise InputError("A forecast needs a time. Name its column with --time.")
        model = dataset.learn(request, cluster, keep_tasks=True)
        history = rows_of_tables(model, dataset.on(InProcess()).tables()) if _is_page(settings) else None
    return model, [*dataset.notes, *model.warnings], history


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
