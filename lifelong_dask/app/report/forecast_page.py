"""The page of a forecast."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Section
from lifelong_dask.app.report.forecasts import total_sentences, totals_grids
from lifelong_dask.app.report.models import (
    method_in_words,
)
from lifelong_dask.app.report.page import model_page
from lifelong_dask.app.report.row_sections import by_period, search_section, total_section
from lifelong_dask.core.phrases import amount, plural
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.evaluate.monitor.evaluation import class_chances
from lifelong_dask.predict.explain.choice import choice_sentence
from lifelong_dask.predict.forecast.dates import Roster
from lifelong_dask.predict.forecast.forecaster import Forecaster
from lifelong_dask.predict.history import first_tasks, last_rows, recent_rows

_MOST_TOTALS, _MOST_DRAWN_ROWS = 500, 20_000
_CURRENT = (
    "This forecast knows nothing of what happened after the last row. `lifelong backtest` says how far off such "
    "forecasts have been, and `lifelong evaluate` says from later rows whether the model is still good."
)


def render_forecast(
    forecaster: Forecaster,
    data: TaskData | None,
    level: float,
    totals: pd.DataFrame | None,
    answer: Sequence[str],
    notes: Sequence[str],
) -> str:
    """The model knows its tasks. `data` has their rows so far, if those are at hand."""
    model = forecaster.model
    living = Roster.of_model(model)
    model = model.only(living.ids[forecaster.schedule.sizes(living) > 0])
    recipe, forecaster, shown = model.encoding.recipe, replace(forecaster, model=model), model.only(first_tasks(model))
    rows = pd.concat(forecast_rows(replace(forecaster, model=shown), level), ignore_index=True)
    history = (
        recent_rows(shown)
        if data is None
        else pd.concat(data.map(last_rows, recipe, first_tasks(model)), ignore_index=True)
    )
    facts, sections = dict.fromkeys(rows["task"], ""), []
    if not recipe.classes:
        ahead = f"Over the next {plural(forecaster.schedule.horizon, 'period')}"
        sums = rows.groupby("task")["prediction"].sum().sort_values(ascending=False)
        facts = {
            task: f"{ahead}, the total of {recipe.target} is about {amount(value)}." for task, value in sums.items()
        }
    if not recipe.classes and model.has_uncertainty:
        if len(rows) <= _MOST_DRAWN_ROWS:
            by_task = replace(forecaster, model=shown).totals_by_task(level)
            facts |= {
                task: " ".join(total_sentences(f"{ahead}, the total of {recipe.target}", total, level))
                for task, total in by_task.iterrows()
            }
        time = recipe.roles.time or ""
        by_time = forecaster.totals(None, [time], level, ()).rename(columns={time: "time"})
        past = by_period(model, history)["y"].agg(["sum", "size"])
        # A period that lacks some of the tasks would look like a slump.
        past = past[past["size"] == len(model.known)]["sum"].rename("y").reset_index()
        aside = f"The band, from lower to upper, holds the total with a chance of {level:.0%}."
        sections.append(total_section(model, pd.concat([past, by_time]), aside))
    sections.append(search_section(model, facts, pd.concat([history, rows]), level))
    if totals is not None:
        title = f"The first {_MOST_TOTALS} of {len(totals):,}" if len(totals) > _MOST_TOTALS else ""
        sections.insert(0, Section("Totals", text=list(totals_grids(title, totals.head(_MOST_TOTALS)))))
    choice = [choice_sentence(model.choice, model.tasks)] if model.choice else []
    sections.append(Section("How it was made", text=[method_in_words(model), *choice], folded=True))
    return model_page(
        f"Forecast of {recipe.target}", answer, notes, [*sections, Section("Keeping it current", text=[_CURRENT])]
    )


def forecast_rows(forecaster: Forecaster, level: float) -> list[pd.DataFrame]:
    frames = []
    for model, tasks, columns in itertools.chain(forecaster.queries(), forecaster.new_queries()):
        predictive = model.predict(tasks, columns)
        frame = pd.DataFrame({"task": tasks.decoded(), "time": columns[model.encoding.recipe.roles.time or ""].values})
        if predictive.probabilities is not None:
            frames.append(frame.assign(**class_chances(predictive.probabilities)))
        else:
            lower, upper = predictive.interval(level) or (np.nan, np.nan)
            frames.append(frame.assign(prediction=predictive.mean, lower=lower, upper=upper))
    return frames
