"""`lifelong forecast`: the next periods of every known task, from a prior or straight from a table."""

from collections.abc import Iterator
from typing import TypedDict

import pandas as pd

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.commands.options import ForecastOptions
from lifelong_dask.errors import InputError
from lifelong_dask.ingestion.dataset import opened
from lifelong_dask.ingestion.future import read_future
from lifelong_dask.model.forecasting import forecast
from lifelong_dask.model.learning import Request
from lifelong_dask.model.model import Model
from lifelong_dask.options import ColumnOptions, FormatOptions, LearningOptions
from lifelong_dask.phrases import plural
from lifelong_dask.progress import step
from lifelong_dask.report.view import View
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output
from lifelong_dask.store.spreadsheets import write_table
from lifelong_dask.validation.search import choice_sentence

_OF_FITTING = (ColumnOptions.model_fields | LearningOptions.model_fields).keys() - {
    *FormatOptions.model_fields,
    "horizon",
}


class Forecast(TypedDict):
    out: str
    rows: int
    tasks: int
    horizon: int
    method: str
    # How the model was chosen, if it was fitted for this forecast.
    choice: str | None
    notes: list[str]


def execute(settings: ForecastOptions) -> Forecast:
    check_output(settings.out, settings.future, *settings.source)
    saved = len(settings.source) == 1 and priors.is_prior(settings.source[0])
    model, notes = (_loaded(settings), []) if saved else _fitted(settings)
    future = read_future(model, settings.future, settings, notes) if settings.future else None
    counts = []

    def frames() -> Iterator[pd.DataFrame]:
        for frame in forecast(
            model, settings.horizon, future, settings.level, tuple(dict.fromkeys(settings.quantiles))
        ):
            counts.append(len(frame))
            yield frame

    with step("forecasting"):
        write_table(settings.out, frames())
    return {
        "out": settings.out,
        "rows": sum(counts),
        "tasks": len(model.known),
        "horizon": sum(counts) // len(model.known),
        "method": model.method,
        "choice": choice_sentence(model.choice) if model.choice and not saved else None,
        "notes": notes,
    }


def _loaded(settings: ForecastOptions) -> Model:
    if given := sorted(
        name for name in _OF_FITTING if getattr(settings, name) != ForecastOptions.model_fields[name].default
    ):
        raise InputError(f"--{given[0].replace('_', '-')} is for fitting, but {settings.source[0]} is a fitted prior.")
    return priors.load(settings.source[0])


def _fitted(settings: ForecastOptions) -> tuple[Model, list[str]]:
    request = Request.of(settings)
    with Cluster(settings) as cluster, opened(settings, cluster) as dataset:
        if not dataset.recipe.roles.time:
            raise InputError("A forecast needs a time. Name its column with --time.")
        model = dataset.learn(request, cluster, keep_tasks=True)
    return model, [*dataset.notes, *model.warnings]


def view(result: Forecast) -> View:
    yield f"{result['out']}: the next {plural(result['horizon'], 'period')} of {plural(result['tasks'], 'task')}."
    if result["choice"]:
        yield result["choice"]
