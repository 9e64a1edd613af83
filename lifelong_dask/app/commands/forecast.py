"""`lifelong forecast`: the next periods of every known task, from a prior or straight from a table."""

import json
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from lifelong_dask.app.commands.options import ForecastOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.inputs.future import future_chunks, planned
from lifelong_dask.app.inputs.later import later_rows
from lifelong_dask.app.report.forecasts import answer, rounded, totals_grids
from lifelong_dask.app.report.view import Folded, View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.numerics.arrays import Ints
from lifelong_dask.core.numerics.compiling import interpreted
from lifelong_dask.core.options import ColumnOptions, FormatOptions, LearningOptions
from lifelong_dask.core.phrases import listing, plural
from lifelong_dask.core.progress import step
from lifelong_dask.core.records.prior import Form
from lifelong_dask.data.encoding.encoder import Encoding
from lifelong_dask.data.encoding.raw_tasks import TaskData, learn_encoding
from lifelong_dask.data.encoding.recipe import Recipe
from lifelong_dask.data.panel.reading import Read, varying_covariates, with_past
from lifelong_dask.data.table import Table
from lifelong_dask.data.workers import InProcess
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.cluster.outputs import Sink, check_table_output, check_writable_by, table_output
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, write_whole
from lifelong_dask.io.store.history import History
from lifelong_dask.io.store.spreadsheets import write_table, write_workbook
from lifelong_dask.models.series.pretrained.fit import Pretrained
from lifelong_dask.predict.arrivals import with_known_tasks
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.forecast.dates import Roster, frequency_of
from lifelong_dask.predict.forecast.forecaster import Forecaster, Plan
from lifelong_dask.train.learning import Request

_OF_FITTING = (ColumnOptions.model_fields | LearningOptions.model_fields).keys() - {
    *FormatOptions.model_fields,
    "horizon",
}
_MOST_SHOWN_TOTALS = 20
_MOST_SUMMED_ROWS = 20_000
# With the series' rows, unless the model knows them.
_Prepared = tuple[Forecaster, Roster, TaskData | None]


class Forecast(TypedDict):
    answer: str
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
    as_page = _is_page(settings.out)
    inputs = settings.future, settings.compare, settings.history, *settings.source
    (check_output if as_page else check_table_output)(settings.out, *inputs)
    saved, notes = len(settings.source) == 1 and priors.is_prior(settings.source[0]), list[str]()
    # The shipped prior's kernels pass over the rows only a few times.
    kernels = interpreted() if settings.method == Pretrained.method else nullcontext()
    with Cluster(settings) as cluster, kernels:
        forecaster, roster, data = (_loaded if saved else _fitted)(settings, cluster, notes)
        model, schedule, sizes = forecaster.model, forecaster.schedule, _sizes(forecaster.plan, roster)
        series, level, quantiles = (
            int(np.count_nonzero(sizes)),
            settings.level,
            tuple(dict.fromkeys(settings.quantiles)),
        )
        with step("forecasting"):
            # Drawing more rows would take longer than forecasting them.
            is_summed = model.has_uncertainty and (as_page or sizes.sum() <= _MOST_SUMMED_ROWS)
            history, by = data, settings.total_by
            if data is not None and (is_summed or as_page):
                # These are asked several times, so their states are made once.
                forecaster, data = replace(forecaster, model=with_known_tasks(model, data)), None
            totals = None if by is None else forecaster.shown(forecaster.totals(data, by, level, quantiles))
            whole = forecaster.totals(data, [], level, ()) if is_summed else None
            sentences = list(answer(model, series, schedule.ends(roster), whole, level))
            choice = choice_sentence(model.choice, model.tasks) if model.choice else None
            if as_page:
                from lifelong_dask.app.report.forecast_page import render_forecast

                page = render_forecast(forecaster, history, level, totals, sentences, list(dict.fromkeys(notes)))
                write_whole(settings.out, page.encode())
            else:
                write = partial(_write, forecaster=forecaster, whole=whole, level=level)
                workers = data.workers if data and totals is None else InProcess()
                with table_output(settings.out, cluster, workers, write) as sink:
                    if totals is None:
                        _put_rows(forecaster, data, sink, level, quantiles)
                    else:
                        sink.put(totals, np.arange(len(totals)))
    return {
        "answer": " ".join(sentences),
        "out": settings.out,
        "rows": int(sizes.sum()),
        "totals": None if totals is None else len(totals),
        "shown": [] if totals is None or len(totals) > _MOST_SHOWN_TOTALS else _records(totals),
        "level": level,
        "tasks": series,
        "task_noun": model.form.noun,
        "horizon": schedule.horizon,
        "method": model.method,
        "choice": None if saved else choice,
        "notes": list(dict.fromkeys(notes)),
    }


def _is_page(out: str) -> bool:
    return out.lower().endswith((".html", ".htm"))


def _sizes(plan: Plan, roster: Roster) -> Ints:
    """The rows that each series gets, new series last."""
    new = np.bincount(plan.new[0].values) if plan.new else np.empty(0, dtype=np.int64)
    return np.append(plan.schedule.sizes(roster), new)


def _write(
    out: str,
    frames: Iterable[pd.DataFrame],
    forecaster: Forecaster,
    whole: pd.DataFrame | None,
    level: float,
) -> None:
    """Files for programs keep all digits. A workbook also has the total of each period, and of all."""
    if out.lower().endswith((".parquet", ".json")):
        write_table(out, frames)
    elif out.lower().endswith(".xlsx") and whole is not None:
        time = forecaster.model.encoding.recipe.roles.time or ""
        by_time = forecaster.shown(forecaster.totals(None, [time], level, ()))
        write_workbook(out, map(rounded, frames), {"Totals by period": rounded(by_time), "Total": rounded(whole)})
    else:
        write_table(out, map(rounded, frames))


def _put_rows(
    forecaster: Forecaster, data: TaskData | None, sink: Sink, level: float, quantiles: Sequence[float]
) -> None:
    """In the order of the tasks' ids, new series last."""
    asked = forecaster, sink, level, quantiles
    if data is None:
        _put_known(None, *asked)
    else:
        data.map(_put_known, *asked)
    for frame in forecaster.rows(forecaster.new_queries(), level, quantiles, with_plan=True):
        sink.put(frame, "1" + frame.index)


def _put_known(
    table: Table | None, forecaster: Forecaster, sink: Sink, level: float, quantiles: Sequence[float]
) -> None:
    for frame in forecaster.rows(forecaster.queries(table), level, quantiles, with_plan=True):
        sink.put(frame, "0" + frame.index)


def _records(totals: pd.DataFrame) -> list[dict[str, Any]]:
    dates = dict.fromkeys(totals.select_dtypes("datetime"), str)
    return json.loads(totals.astype(dates).to_json(orient="records", double_precision=15))


def _loaded(settings: ForecastOptions, cluster: Cluster, notes: list[str]) -> _Prepared:
    if given := sorted(
        name for name in _OF_FITTING if getattr(settings, name) != ForecastOptions.model_fields[name].default
    ):
        raise InputError(f"--{given[0].replace('_', '-')} is for fitting, but {settings.source[0]} is a fitted prior.")
    model, data = priors.load(settings.source[0], with_tasks=not settings.history), None
    frequency_of(recipe := model.encoding.recipe)
    notes += filter(None, [History(settings.source[0]).held_back()])
    if settings.history:
        data, found = later_rows(model, [settings.history], None, settings, cluster, scored=False)
        notes += found
    roster = Roster.of_model(model) if data is None else Roster.of_data(data, recipe)
    return Forecaster(model, _planned(model.encoding, model.form, roster, settings, notes)), roster, data


def _fitted(settings: ForecastOptions, cluster: Cluster, notes: list[str]) -> _Prepared:
    """Whatever can be refused is refused before the fit."""
    if settings.history:
        raise InputError(f"--history goes with a saved prior, and {settings.source[0]} is none.")
    request, dataset = Request.of(settings), Dataset.open(settings, cluster)
    form, read = Form.of(dataset.source.schema), dataset.read(cluster, request)
    notes += dataset.notes
    roster = Roster.of_data(read.data, read.recipe)
    read = read._replace(recipe=_without_unplanned(read, form, settings, notes))
    plan = _planned(learn_encoding(read.data, read.recipe), form, roster, settings, notes)
    if not _is_page(settings.out) and settings.total_by is None and _sizes(plan, roster).sum() > _MOST_SUMMED_ROWS:
        check_writable_by(read.data.workers, settings.out, cluster)
    model = dataset.learn(read, request, reports=bool(settings.compare))
    notes += model.warnings
    return Forecaster(model, plan), roster, read.data


def _without_unplanned(read: Read, form: Form, settings: ForecastOptions, notes: list[str]) -> Recipe:
    """A column that varies, and that the future lacks, is a past covariate."""
    names = varying_covariates(read.data, read.recipe)
    if settings.future:
        header = next(future_chunks(read.recipe, form, settings.future, settings, [])).sheet
        names = [name for name in names if not header.has(name)]
    if names:
        notes.append(
            f"Taken as known only afterwards, since no --future has {'it' if len(names) == 1 else 'them'}: "
            f"{listing(names)}. If you have planned values, give them there."
        )
    return with_past(read.recipe, names, "Give it with --future.")


def _planned(encoding: Encoding, form: Form, roster: Roster, settings: ForecastOptions, notes: list[str]) -> Plan:
    future, other = (
        future_chunks(encoding.recipe, form, location, settings, notes) if location else None
        for location in (settings.future, settings.compare)
    )
    plan = planned(encoding, form, roster, settings.horizon, settings.start, (future, other), notes)
    plan.columns_to_total(settings.total_by or (), encoding, form)
    return plan


def view(result: Forecast) -> View:
    totals = "" if result["totals"] is None else f"{plural(result['totals'], 'total')} over "
    periods, tasks = plural(result["horizon"], "period"), plural(result["tasks"], result["task_noun"])
    yield result["answer"]
    yield f"{result['out']}: {totals}the next {periods} of {tasks}."
    if shown := result["shown"]:
        yield from totals_grids(f"Totals, with {100 * result['level']:g}% prediction intervals", pd.DataFrame(shown))
    if result["choice"]:
        yield Folded("How the model was chosen", [result["choice"]])
