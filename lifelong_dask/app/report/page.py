"""Self-contained HTML pages."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from lifelong_dask._version import __version__
from lifelong_dask.app.report import wording
from lifelong_dask.app.report.charts import Chart, Section, chart, series
from lifelong_dask.app.report.learned_sections import effect_sections, level_facts, level_section, support_charts
from lifelong_dask.app.report.models import (
    Explained,
    answer_view,
    details_view,
    explained,
    explanation_view,
    method_in_words,
)
from lifelong_dask.app.report.row_sections import error_section, search_section, total_section
from lifelong_dask.app.report.run_sections import bias_section, score_section, validation_section
from lifelong_dask.app.report.text import html
from lifelong_dask.app.report.verdicts import findings_view, verdict_view
from lifelong_dask.app.report.view import Grid
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.phrases import amount, number, plural, several, with_error
from lifelong_dask.data.encoding.raw_tasks import TaskData
from lifelong_dask.evaluate.experiment.diagnostics import Diagnostics
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.evaluate.monitor.evaluation import Evaluation, TaskScores, all_clusters, in_order_of_arrival
from lifelong_dask.evaluate.monitor.issued import Issued
from lifelong_dask.evaluate.monitor.watch import WATCH_ALPHA, loss_evidence, shift_evidence
from lifelong_dask.predict.arrivals import with_known_tasks
from lifelong_dask.predict.forecast.dates import Roster, Schedule
from lifelong_dask.predict.forecast.forecaster import Forecaster
from lifelong_dask.predict.history import first_tasks, recent_rows, rows_of_tables
from lifelong_dask.predict.model import Model
from lifelong_dask.train.validation.splits import Support

_LEVEL = 0.9
_MOST_TOTALS = 500


def _render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.globals |= {"number": number, "with_error": with_error, "version": __version__, "html": html}
    scripts = [files(__package__).joinpath(name).read_text("utf-8") for name in ("vendor/chart.umd.min.js", "page.js")]
    return pages.get_template(template).render(scripts=scripts, **values)


def render(findings: Findings, diagnostics: Diagnostics, notes: list[str]) -> str:
    model, learned = diagnostics.model, explained(diagnostics.model)
    aside = "By the best method, on the observed tasks of the first repeat. Errors are those on its future tasks."
    return _render(
        "run.html.jinja",
        findings=findings,
        plan=findings.plan,
        answer=wording.answer(findings),
        rows=findings.rows(),
        support=Support(findings.plan.support),
        notes=notes,
        scores=score_section(findings),
        sections=[
            Section("What was learned", aside, list(explanation_view(learned)), support_charts(learned)),
            *effect_sections(model, learned),
            level_section(model, learned["task_noun"]),
            search_section(model, _error_facts(model, diagnostics.rows), diagnostics.rows, _LEVEL),
            error_section(model, diagnostics.rows, _LEVEL),
            validation_section(findings),
            bias_section(diagnostics.bias_variance),
        ],
    )


def render_reproduction(findings: Mapping[str, Findings], comparison: list[dict[str, Any]], figure: bytes) -> str:
    answers = {name: wording.answer(panel) for name, panel in findings.items()}
    image = "data:image/png;base64," + base64.b64encode(figure).decode()
    return _render("reproduction.html.jinja", answers=answers, comparison=comparison, figure=image)


def render_explanation(model: Model, result: Explained, scored: pd.DataFrame | None) -> str:
    shown = model.only(first_tasks(model))
    facts, rows = level_facts(model, result["task_noun"]), [recent_rows(shown).assign(prediction=np.nan)]
    facts = {task: fact for task, fact in facts.items() if task in shown.known.ids}
    if scored is None:
        # Not every model can forecast: it may have no time, or need the future of a feature.
        with suppress(InputError):
            schedule = Schedule.of(Roster.of_model(model), model.encoding.recipe, None, None)
            rows += _forecast_rows(Forecaster(shown, schedule), _LEVEL)
    else:
        facts, rows = _error_facts(model, scored) | facts, [*rows, scored]
    sections = [
        *effect_sections(model, result),
        search_section(model, facts, pd.concat(rows), _LEVEL),
        level_section(model, result["task_noun"]),
        *([] if scored is None else [error_section(model, scored, _LEVEL)]),
        Section("The model in detail", text=list(details_view(result)), charts=support_charts(result)),
    ]
    title = f"What moves {result['target']}"
    return _render("model.html.jinja", title=title, answer=list(answer_view(result)), sections=sections)


def render_evaluation(
    model: Model,
    result: Evaluation,
    parts: Sequence[TaskScores],
    issued: Issued | None,
    issued_rows: pd.DataFrame | None,
) -> str:
    rows = pd.concat([part.rows for part in parts], ignore_index=True) if issued_rows is None else issued_rows
    facts = _error_facts(model, rows)
    facts = {task["task"]: "" for task in result["worst_tasks"] if task["task"] in facts} | facts
    history = recent_rows(model.only(np.array(list(facts), dtype=object)))
    sections = [search_section(model, facts, pd.concat([history, rows]), result["level"])]
    if model.encoding.recipe.roles.time and not model.class_names:
        totals = _by_period(model, rows.dropna(subset="prediction"))[["y", "prediction"]].sum().reset_index()
        sections.append(total_section(model, totals, "Of the rows on this page."))
    sections += [
        Section("The figures", text=list(findings_view(result))),
        error_section(model, rows, result["level"]),
        Section(
            "The alarm", "It rings when the evidence first crosses the line.", charts=[_alarm(model, result, parts)]
        ),
    ]
    title = f"Is the model of {model.encoding.recipe.target} still good?"
    return _render("model.html.jinja", title=title, answer=list(verdict_view(result, issued)), sections=sections)


def render_forecast(forecaster: Forecaster, data: TaskData | None, level: float, totals: pd.DataFrame | None) -> str:
    model = forecaster.model if data is None else with_known_tasks(forecaster.model, data)
    living = Roster.of_model(model)
    model = model.only(living.ids[forecaster.schedule.sizes(living) > 0])
    recipe, noun, horizon = model.encoding.recipe, model.form.noun, forecaster.schedule.horizon
    forecaster, shown = replace(forecaster, model=model), model.only(first_tasks(model))
    rows = pd.concat(_forecast_rows(replace(forecaster, model=shown), level), ignore_index=True)
    history = recent_rows(shown) if data is None else rows_of_tables(model, data.tables())
    ahead = f"the next {plural(horizon, 'period')}"
    answer, facts = f"{plural(len(model.known), noun)}, for {ahead}.", dict.fromkeys(rows["task"], "")
    sections = []
    if not recipe.classes:
        sums = rows.groupby("task")["prediction"].sum().sort_values(ascending=False)
        facts = {
            task: f"Over {ahead}, the total of {recipe.target} is about {amount(value)}."
            for task, value in sums.items()
        }
    if not recipe.classes and model.has_uncertainty:
        time = recipe.roles.time or ""
        (whole,) = forecaster.totals(None, [], level, ()).itertuples()
        answer = f"Over {ahead}, the total of {recipe.target} in {plural(len(model.known), noun)} is about "
        answer += f"{amount(whole.prediction)}. With a chance of {level:.0%} it lies between {amount(whole.lower)} and "
        answer += f"{amount(whole.upper)}."
        by_time = forecaster.totals(None, [time], level, ()).rename(columns={time: "time"})
        past = _by_period(model, history)["y"].agg(["sum", "size"])
        # A period that lacks some of the tasks would look like a slump.
        past = past[past["size"] == len(model.known)]["sum"].rename("y").reset_index()
        sections.append(
            total_section(model, pd.concat([past, by_time]), f"The band holds the total with a chance of {level:.0%}.")
        )
    sections.append(search_section(model, facts, pd.concat([history, rows]), level))
    if totals is not None:
        sections.append(Section("Totals", text=[_totals_grid(totals)]))
    sections.append(Section("How it was made", text=[method_in_words(model)]))
    return _render("model.html.jinja", title=f"Forecast of {recipe.target}", answer=[answer], sections=sections)


def _totals_grid(totals: pd.DataFrame) -> Grid:
    first, shown = list(totals).index("prediction"), totals.head(_MOST_TOTALS)
    cells = [shown[name].astype(str) if index < first else shown[name].map(amount) for index, name in enumerate(shown)]
    title = f"The first {_MOST_TOTALS} of {len(totals):,}" if len(totals) > _MOST_TOTALS else ""
    return Grid(title, list(totals), list(zip(*cells, strict=True)), range(first))


def _by_period(model: Model, rows: pd.DataFrame) -> Any:
    frequency, times = model.encoding.recipe.frequency, rows["time"].to_numpy(float)
    assert frequency
    return rows.assign(time=frequency.times(np.rint(frequency.periods(times)))).groupby("time")


def _forecast_rows(forecaster: Forecaster, level: float) -> list[pd.DataFrame]:
    frames = []
    for model, tasks, columns in forecaster.queries():
        predictive = model.predict(tasks, columns)
        frame = pd.DataFrame({"task": tasks.decoded(), "time": columns[model.encoding.recipe.roles.time or ""].values})
        if predictive.probabilities is not None:
            frames.append(frame.assign(chance=predictive.probabilities[:, -1]))
        else:
            lower, upper = predictive.interval(level) or (np.nan, np.nan)
            frames.append(frame.assign(prediction=predictive.mean, lower=lower, upper=upper))
    return frames


def _error_facts(model: Model, rows: pd.DataFrame) -> dict[str, str]:
    """A sentence on each task that has scored rows."""
    rows, target = rows.dropna(subset="prediction"), model.encoding.recipe.target
    if model.class_names:
        shares = rows.groupby("task")["y"].mean()
        return {task: f"The likeliest {target} was right in {share:.0%} of its rows." for task, share in shares.items()}
    sums = (
        rows.assign(error=(rows["y"] - rows["prediction"]).abs(), size=rows["y"].abs())
        .groupby("task")[["error", "size"]]
        .sum()
    )
    return {
        task: f"Errors are {error / size:.0%} of its {target}." if size else f"Its {target} was always zero."
        for task, error, size in sums.itertuples()
    }


def _alarm(model: Model, result: Evaluation, parts: Sequence[TaskScores]) -> Chart:
    clusters, by_loss = all_clusters(parts), result["alarm_cause"] == "loss"
    evidence = (
        loss_evidence(in_order_of_arrival(parts)) if by_loss else np.logaddexp.reduce(shift_evidence(model, clusters))
    )
    steps = np.unique(np.linspace(1, len(evidence), min(len(evidence), 500)).round().astype(np.int64))
    by_period = "period" in clusters.index.names and not by_loss
    return chart(
        "",
        "periods" if by_period else f"{several(model.form.noun)} in order of arrival",
        "evidence (powers of ten)",
        series("evidence", steps, evidence[steps - 1] / np.log(10)),
        series("alarm", steps, np.full(len(steps), -np.log10(WATCH_ALPHA)), kind="dashes", grey=True),
    )
