"""Self-contained HTML pages."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lifelong_dask._version import __version__
from lifelong_dask.data.table import Table
from lifelong_dask.experiment.diagnostics import Diagnostics
from lifelong_dask.experiment.findings import Findings
from lifelong_dask.guarantees.evaluation import Evaluation, TaskScores, all_clusters, in_order_of_arrival
from lifelong_dask.guarantees.watch import WATCH_ALPHA, loss_evidence, shift_evidence
from lifelong_dask.model.explanation import Explanation, describe, task_levels
from lifelong_dask.model.model import Model
from lifelong_dask.phrases import number, with_error
from lifelong_dask.report import figures, model_figures, wording
from lifelong_dask.report.models import evaluation_view, explanation_view
from lifelong_dask.report.text import html
from lifelong_dask.validation.splits import Support


def _inline(image: Figure | bytes | None) -> str | None:
    data = figures.png(image) if isinstance(image, Figure) else image
    return None if data is None else "data:image/png;base64," + base64.b64encode(data).decode()


def _render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.globals |= {"number": number, "with_error": with_error, "version": __version__}
    return pages.get_template(template).render(**values)


def render(findings: Findings, diagnostics: Diagnostics, notes: list[str]) -> str:
    learned = describe(diagnostics.model)
    return _render(
        "run.html.jinja",
        findings=findings,
        plan=findings.plan,
        answer=wording.answer(findings),
        rows=findings.rows(),
        support=Support(findings.plan.support),
        diagnostics=diagnostics,
        notes=notes,
        scores=_inline(figures.scores(findings)),
        validation=_inline(figures.validation_curve(findings)),
        bias_variance=_inline(figures.bias_and_variance(diagnostics.bias_variance))
        if diagnostics.bias_variance
        else None,
        text=html(explanation_view(learned)),
        sections=[
            *_learned(diagnostics.model, learned),
            *_scored(diagnostics.model, diagnostics.rows, diagnostics.future, 0.9),
        ],
    )


def render_reproduction(findings: Mapping[str, Findings], comparison: list[dict[str, Any]], figure: bytes) -> str:
    answers = {name: wording.answer(panel) for name, panel in findings.items()}
    return _render("reproduction.html.jinja", answers=answers, comparison=comparison, figure=_inline(figure))


def _sections(*sections: tuple[str, str, Figure | None]) -> list[tuple[str, str, str | None]]:
    return [(heading, aside, _inline(figure)) for heading, aside, figure in sections if figure]


def _learned(model: Model, result: Explanation) -> list[tuple[str, str, str | None]]:
    scale = repr(result["target"]) if result["link"] == "identity" else f"the {result['link']} of {result['target']!r}"
    scale += f", for the class {model.class_names[-1]!r}" if model.output_labels else ""
    return _sections(
        (
            "Each column's shared effect",
            f"On {scale}, against the average row. The curve of a time includes the common drift. The dark "
            "band is two standard errors of the straight "
            "part, and the light one a standard deviation between tasks.",
            model_figures.effect_curves(result, model.encoding.kinds),
        ),
        (
            "Tasks in order",
            f"Each task's level at the average row, on {scale}.",
            model_figures.tasks_in_order(task_levels(model)),
        ),
        (
            "Error against support",
            "What each further row of a new task is worth.",
            model_figures.loss_by_support(result),
        ),
    )


def _scored(model: Model, rows: pd.DataFrame, table: Table, level: float) -> list[tuple[str, str, str | None]]:
    timed = bool(model.encoding.recipe.roles.time)
    return _sections(
        (
            "Forecasts",
            f"Dots are the actual rows. The band is the {level:.0%} interval.",
            model_figures.forecasts(rows, table, model),
        ),
        (
            "By distance ahead",
            "Counted from a task's last known row.",
            model_figures.by_distance(rows, level) if timed else None,
        ),
        ("Errors", "On rows that the task's model had not been shown.", model_figures.errors(rows, level)),
    )


def render_explanation(model: Model, result: Explanation, scored: tuple[pd.DataFrame, Table] | None) -> str:
    sections = [*_learned(model, result), *(_scored(model, *scored, 0.9) if scored else ())]
    title = f"What the prior knows of {result['target']}"
    return _render("model.html.jinja", title=title, text=html(explanation_view(result)), sections=sections)


def render_evaluation(model: Model, result: Evaluation, parts: Sequence[TaskScores], table: Table) -> str:
    tasks, clusters = in_order_of_arrival(parts), all_clusters(parts)
    by_period = "period" in clusters.index.names and result["alarm_cause"] != "loss"
    by_loss = result["alarm_cause"] == "loss"
    evidence = loss_evidence(tasks) if by_loss else np.logaddexp.reduce(shift_evidence(model, clusters))
    figure = model_figures.alarm(evidence, "periods" if by_period else "tasks in order of arrival", WATCH_ALPHA)
    sections = _sections(("The alarm", "It rings when the evidence first crosses the line.", figure))
    sections += _scored(model, pd.concat([part.rows for part in parts[:4]]), table, result["level"])
    title = f"Is the prior for {model.encoding.recipe.target} still good?"
    return _render("model.html.jinja", title=title, text=html(evaluation_view(result)), sections=sections)
