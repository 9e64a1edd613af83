"""`lifelong evaluate`: score a prior on rows that came later."""

from lifelong_dask.cluster.connection import Cluster
from lifelong_dask.commands.options import EvaluateOptions
from lifelong_dask.errors import CheckFailed, LifelongError
from lifelong_dask.guarantees.evaluation import MOST_FOLLOWED_TASKS, Evaluation, evaluation
from lifelong_dask.ingestion.later import later_rows, score_table
from lifelong_dask.report.models import evaluation_view
from lifelong_dask.report.view import View
from lifelong_dask.store import priors
from lifelong_dask.store.files import check_output, write_whole


class Evaluated(Evaluation):
    out: str | None
    failed: bool


def execute(settings: EvaluateOptions) -> Evaluated:
    model = priors.load(settings.prior)
    if settings.out:
        check_output(settings.out, settings.prior, *settings.source)
    with Cluster(settings) as cluster, later_rows(model, settings.source, settings.task, settings, cluster) as later:
        data, notes = later
        parts = data.map(score_table, model, settings.level, min(1.0, MOST_FOLLOWED_TASKS / data.summary.tasks))
        result = evaluation(model, parts, settings.level)
        if settings.out:
            from lifelong_dask.report.page import render_evaluation

            write_whole(settings.out, render_evaluation(model, result, parts, next(data.tables())).encode())
    return {
        **result,
        "notes": [*notes, *result["notes"]],
        "out": settings.out,
        "failed": settings.check and result["alarm"],
    }


def view(result: Evaluated) -> View:
    yield from evaluation_view(result)
    if result["out"]:
        yield f"The plots are in {result['out']}"


def failure(result: Evaluated) -> LifelongError | None:
    return CheckFailed("The alarm rang: the prior is clearly worse than it promised.") if result["failed"] else None
