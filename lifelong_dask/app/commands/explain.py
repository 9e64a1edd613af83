"""`lifelong explain`: what a prior has learned."""

import pandas as pd

from lifelong_dask.app.commands.options import ExplainOptions
from lifelong_dask.app.inputs.later import later_rows, score_table
from lifelong_dask.app.report.models import Explained, explained, explanation_view
from lifelong_dask.app.report.view import View
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import ClusterOptions
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output, write_whole
from lifelong_dask.predict.model import Model


class ExplainedTo(Explained):
    out: str | None


def execute(settings: ExplainOptions) -> ExplainedTo:
    model = priors.load(settings.prior)
    if settings.data and not settings.out:
        raise InputError("--data is for the plots, so it needs --out page.html.")
    result = explained(model)
    if settings.out:
        from lifelong_dask.app.report.page import render_explanation

        check_output(settings.out, settings.prior, settings.data)
        write_whole(settings.out, render_explanation(model, result, _scored(model, settings)).encode())
    return {**result, "out": settings.out}


def _scored(model: Model, settings: ExplainOptions) -> pd.DataFrame | None:
    if not settings.data:
        return None
    with Cluster(ClusterOptions()) as cluster:
        table = next(later_rows(model, [settings.data], None, settings, cluster)[0].tables())
    return score_table(table, model, 0.9, share=0.0, plotted=1.0).rows


def view(result: ExplainedTo) -> View:
    yield from explanation_view(result)
    if result["out"]:
        yield f"The plots are in {result['out']}"
