"""Self-contained HTML pages."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lifelong_dask._version import __version__
from lifelong_dask.experiment.findings import Findings
from lifelong_dask.phrases import number, with_error
from lifelong_dask.report import figures, wording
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


def render(findings: Findings, diagnostics: Mapping[str, Any], notes: list[str]) -> str:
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
        bias_variance=_inline(figures.bias_and_variance(diagnostics)),
    )


def render_reproduction(findings: Mapping[str, Findings], comparison: list[dict[str, Any]], figure: bytes) -> str:
    answers = {name: wording.answer(own) for name, own in findings.items()}
    return _render("reproduction.html.jinja", answers=answers, comparison=comparison, figure=_inline(figure))
