"""The charts of a run's report."""

from collections.abc import Mapping, Sequence

import numpy as np

from lifelong_dask.app.report.charts import Scale, Section, chart, series
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.evaluate.experiment.plan import BASELINE
from lifelong_dask.models.base import PAPER_C


def method_label(label: str) -> str:
    return "ridge (no transfer)" if label == BASELINE else label


def score_title(findings: Findings) -> str:
    return f"{findings.metric.title} on future tasks ({'lower' if findings.metric.sign > 0 else 'higher'} is better)"


def needs_log_scale(counts: Sequence[int]) -> bool:
    return bool(len(counts) > 3 and counts[-1] > 3 * np.median(counts))


def score_section(findings: Findings) -> Section:
    counts, drawn = findings.plan.observed, []
    for label in findings.plan.labels:
        means, errors = findings.curve(label)
        band = means - errors, means + errors
        drawn.append(series(method_label(label), counts, means, band, grey=label == BASELINE))
    scale: Scale = "log" if needs_log_scale(counts) else "linear"
    return Section(
        "With more and more tasks",
        f"The mean over {len(findings.scores)} repeats, with a band of one standard error.",
        charts=[chart("", "observed tasks", score_title(findings), *drawn, scale=scale)],
    )


def validation_section(findings: Findings) -> Section:
    curves = findings.validation_curves()
    drawn = [
        series(method_label(label), list(curve), list(curve.values()), grey=label == BASELINE)
        for label, curve in curves.items()
    ]
    return Section(
        "Validation over C",
        "A small C holds a task close to the prior, and a large one trusts its own rows. Ridge is validated on the "
        "future tasks' support rows and the others on observed tasks, so compare shapes and not heights.",
        charts=[chart("", "C", findings.metric.title, *drawn, scale="log")] if drawn else [],
    )


def bias_section(by_method: Mapping[str, Mapping[str, list[float]]]) -> Section:
    charts = []
    for name, parts in by_method.items():
        whole = series("squared error", PAPER_C, np.add(parts["rest"], parts["variance"]), grey=True)
        drawn = whole, series("bias² + noise", PAPER_C, parts["rest"]), series("variance", PAPER_C, parts["variance"])
        charts.append(chart(method_label(name), "C", "squared error", *drawn, scale="log"))
    return Section(
        "Bias against variance",
        "The squared error on the first repeat's future tasks, over bootstrap redraws of their support rows. Two "
        "classes count as ±1. A good prior lowers the bias at small C, where the variance is low.",
        charts=charts,
    )
