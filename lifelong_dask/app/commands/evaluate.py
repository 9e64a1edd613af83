"""`lifelong evaluate`: score a prior on rows that came later."""

import pandas as pd

from lifelong_dask.app.commands.options import EvaluateOptions
from lifelong_dask.app.inputs.future import read_forecasts
from lifelong_dask.app.inputs.later import later_rows, score_table
from lifelong_dask.app.report.verdicts import evaluation_view
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import CheckFailed, LifelongError
from lifelong_dask.core.limits import MOST_SHOWN_TASKS
from lifelong_dask.evaluate.monitor.evaluation import MOST_FOLLOWED_TASKS, Evaluation, evaluation
from lifelong_dask.evaluate.monitor.issued import Issued, issued_figures, matched
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, write_whole


class Evaluated(Evaluation):
    issued: Issued | None
    out: str | None
    failed: bool


def execute(settings: EvaluateOptions) -> Evaluated:
    model = priors.load(settings.prior)
    if settings.out:
        check_output(settings.out, settings.prior, settings.forecasts, *settings.source)
    with Cluster(settings) as cluster:
        data, notes = later_rows(model, settings.source, settings.task, settings, cluster)
        followed, plotted = (min(1.0, most / data.summary.tasks) for most in (MOST_FOLLOWED_TASKS, MOST_SHOWN_TASKS))
        parts = data.map(score_table, model, settings.level, followed, plotted * bool(settings.out))
        result, rows, issued = evaluation(model, parts, settings.level), None, None
        if settings.forecasts:
            forecasts = read_forecasts(model, settings.forecasts, settings, notes)
            rows = pd.concat(data.map(matched, model.without_tasks(), forecasts), ignore_index=True)
            issued = issued_figures(rows, len(forecasts))
        result["notes"] = [*notes, *result["notes"]]
        if settings.out:
            from lifelong_dask.app.report.evaluation_page import render_evaluation

            write_whole(settings.out, render_evaluation(model, result, parts, issued, rows).encode())
    return {
        **result,
        "issued": issued,
        "out": settings.out,
        "failed": settings.check and result["alarm"],
    }


def view(result: Evaluated) -> View:
    yield from evaluation_view(result, result["issued"])
    if result["out"]:
        yield f"The plots are in {result['out']}"


def failure(result: Evaluated) -> LifelongError | None:
    return (
        CheckFailed("The alarm rang: the prior is clearly worse than it was in validation.")
        if result["failed"]
        else None
    )
