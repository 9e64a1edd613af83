"""The page on whether a model is still good."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lifelong_dask.app.report.charts import Chart, Section, chart, series
from lifelong_dask.app.report.page import model_page
from lifelong_dask.app.report.row_sections import by_period, error_facts, error_section, search_section, total_section
from lifelong_dask.app.report.verdicts import findings_view, verdict_view
from lifelong_dask.app.report.view import Grid, unfolded
from lifelong_dask.core.phrases import amount, several
from lifelong_dask.evaluate.monitor.evaluation import Evaluation, TaskScores, all_clusters, in_order_of_arrival
from lifelong_dask.evaluate.monitor.issued import Issued
from lifelong_dask.evaluate.monitor.watch import WATCH_ALPHA, loss_evidence, shift_evidence
from lifelong_dask.predict.history import recent_rows
from lifelong_dask.predict.model import Model


def render_evaluation(
    model: Model,
    result: Evaluation,
    parts: Sequence[TaskScores],
    issued: Issued | None,
    issued_rows: pd.DataFrame | None,
) -> str:
    """Below the answer, all is of one set of rows: the issued forecasts if there are any, and otherwise the model's."""
    rows = pd.concat([part.rows for part in parts], ignore_index=True) if issued_rows is None else issued_rows
    scored, timed = rows.dropna(subset="prediction"), model.encoding.recipe.roles.time
    source = "The forecasts are those that were issued."
    if issued_rows is None:
        source = (
            "They are forecast a horizon at a time, from the rows before."
            if timed
            else "Each prediction is for a row that its task had not shown."
        )
        if scored["task"].nunique() < result["tasks"]:
            source += f" This page holds a random {scored['task'].nunique():,} of the {several(model.form.noun)}."
    worst = [task["task"] for task in (issued or result)["worst_tasks"]]
    facts = error_facts(model, rows)
    worst = [task for task in worst if task in facts]
    facts = dict.fromkeys(worst, "") | facts
    history = recent_rows(model.only(np.array(list(facts), dtype=object)))
    sections = [
        Section(
            f"The {several(model.form.noun)} that are furthest off for the width of their intervals",
            source,
            [_worst_grid(model, scored, worst)],
        ),
        search_section(model, facts, pd.concat([history, rows]), result["level"]),
    ]
    if timed and not model.class_names:
        totals = by_period(model, scored)[["y", "prediction"]].sum().reset_index()
        sections.append(total_section(model, totals, source))
    findings = list(findings_view(result))
    sections += [
        Section("What else has changed", text=findings[:-1]),
        error_section(model, rows, result["level"], "On the rows that you gave."),
        Section(
            "The loss and the alarm",
            "The alarm rings when the evidence first crosses the line.",
            list(unfolded(findings[-1:])),
            [_alarm(model, result, parts)],
            folded=True,
        ),
    ]
    title = f"Is the model of {model.encoding.recipe.target} still good?"
    return model_page(title, verdict_view(result, issued), result["notes"], sections, result["alarm"])


def _worst_grid(model: Model, rows: pd.DataFrame, tasks: list[str]) -> Grid:
    noun, by_task = (
        model.form.noun,
        rows.assign(error=(rows["y"] - rows["prediction"]).abs(), size=rows["y"].abs()).groupby("task"),
    )
    if model.class_names:
        return Grid(
            "", [noun, "likeliest class was right"], [[task, f"{by_task['y'].mean()[task]:.0%}"] for task in tasks]
        )
    lines = [
        [task, amount(y, 4), amount(prediction, 4), f"{error / size:.0%}" if size else ""]
        for task, y, prediction, error, size in by_task[["y", "prediction", "error", "size"]]
        .sum()
        .loc[tasks]
        .itertuples()
    ]
    return Grid("", [noun, "actual total", "predicted total", "errors / actual"], lines)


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
