"""Self-contained HTML pages: what all have in common, and those of a run."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lifelong_dask._version import __version__
from lifelong_dask.app.report import wording
from lifelong_dask.app.report.charts import Section
from lifelong_dask.app.report.learned_sections import effect_sections, level_section
from lifelong_dask.app.report.models import (
    answer_view,
    details_view,
    explained,
)
from lifelong_dask.app.report.row_sections import error_facts, error_section, search_section
from lifelong_dask.app.report.run_sections import bias_section, score_section, validation_section
from lifelong_dask.app.report.text import html
from lifelong_dask.app.report.view import Part, folded
from lifelong_dask.core.phrases import number, with_error
from lifelong_dask.evaluate.experiment.diagnostics import Diagnostics
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.train.validation.splits import Support

_LEVEL = 0.9


def filled(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.globals |= {"number": number, "with_error": with_error, "version": __version__, "html": html}
    scripts = [files(__package__).joinpath(name).read_text("utf-8") for name in ("vendor/chart.umd.min.js", "page.js")]
    return pages.get_template(template).render(scripts=scripts, **values)


def model_page(
    title: str, answer: Iterable[Part], notes: Sequence[str], sections: Sequence[Section], alarm: bool = False
) -> str:
    """The notes are those that the terminal shows."""
    return filled("model.html.jinja", title=title, answer=list(answer), notes=notes, sections=sections, alarm=alarm)


def render(findings: Findings, diagnostics: Diagnostics, notes: list[str]) -> str:
    model, learned = diagnostics.model, explained(diagnostics.model)
    aside = "By the best method, on the observed tasks of the first repeat. Errors are those on its future tasks."
    return filled(
        "run.html.jinja",
        findings=findings,
        plan=findings.plan,
        answer=wording.answer(findings),
        rows=findings.rows(),
        support=Support(findings.plan.support),
        notes=notes,
        scores=score_section(findings),
        sections=[
            Section(
                "What was learned", aside, [*answer_view(learned), folded("The model in detail", details_view(learned))]
            ),
            *effect_sections(model, learned),
            level_section(model, learned["task_noun"]),
            search_section(model, error_facts(model, diagnostics.rows), diagnostics.rows, _LEVEL),
            error_section(model, diagnostics.rows, _LEVEL, "On rows that the model had not been shown."),
            validation_section(findings),
            bias_section(diagnostics.bias_variance),
        ],
    )


def render_reproduction(findings: Mapping[str, Findings], comparison: list[dict[str, Any]], figure: bytes) -> str:
    answers = {name: wording.answer(panel) for name, panel in findings.items()}
    image = "data:image/png;base64," + base64.b64encode(figure).decode()
    return filled("reproduction.html.jinja", answers=answers, comparison=comparison, figure=image)
