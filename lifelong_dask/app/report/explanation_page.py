"""The page on what a model has learned."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Section
from lifelong_dask.app.report.forecast_page import forecast_rows
from lifelong_dask.app.report.learned_sections import effect_sections, level_facts, level_section, support_charts
from lifelong_dask.app.report.models import (
    Explained,
    answer_view,
    details_view,
    further_view,
    method_view,
)
from lifelong_dask.app.report.page import model_page
from lifelong_dask.app.report.row_sections import error_facts, error_section, search_section
from lifelong_dask.core.errors import InputError
from lifelong_dask.predict.forecast.dates import Roster, Schedule
from lifelong_dask.predict.forecast.forecaster import Forecaster, Plan
from lifelong_dask.predict.history import first_tasks, recent_rows
from lifelong_dask.predict.model import Model

_LEVEL = 0.9


def render_explanation(model: Model, result: Explained, scored: pd.DataFrame | None, notes: Sequence[str]) -> str:
    shown = model.only(first_tasks(model))
    facts, rows = level_facts(model, result["task_noun"]), [recent_rows(shown).assign(prediction=np.nan)]
    facts = {task: fact for task, fact in facts.items() if task in shown.known.ids}
    if scored is None:
        # Not every model can forecast: it may have no time, or need the future of a feature.
        with suppress(InputError):
            schedule = Schedule.of(Roster.of_model(model), model.encoding.recipe, None, None)
            rows += forecast_rows(Forecaster(shown, Plan(schedule)), _LEVEL)
    else:
        facts, rows = error_facts(model, scored) | facts, [*rows, scored]
    sections = [
        Section("Further effects", text=list(further_view(result))),
        *effect_sections(model, result),
        search_section(model, facts, pd.concat(rows), _LEVEL),
        level_section(model, result["task_noun"]),
        *([] if scored is None else [error_section(model, scored, _LEVEL, "On the rows that you gave.")]),
        Section(
            "The model in detail",
            text=[*details_view(result), *method_view(result, result["choice"])],
            charts=support_charts(result),
            folded=True,
        ),
    ]
    return model_page(f"What moves {result['target']}", answer_view(result), notes, sections)
