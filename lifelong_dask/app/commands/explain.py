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
    notes: list[str]


def execute(settings: ExplainOptions) -> ExplainedTo:
    model = priors.load(settings.prior)
    if settings.data and not settings.out:
        raise InputError("--data is for the plots, so it needs --out page.html.")
    result, notes = explained(model), list[str]()
    if settings.out:
        from lifelong_dask.app.report.explanation_page import render_explanation

        check_output(settings.out, settings.prior, settings.data)
        scored = _scored(model, settings, notes)
        write_whole(settings.out, render_explanation(model, result, scored, [*notes, *model.warnings]).encode())
    return {**result, "out": settings.out, "notes": notes}


def _scored(model: Model, settings: ExplainOptions, notes: list[str]) -> pd.DataFrame | None:
    if not settings.data:
        return None
    with Cluster(ClusterOptions()) as cluster:
        data, found = later_rows(model, [settings.data], None, settings, cluster)
        table = next(data.tables())
    notes += found
    return score_table(table, model, 0.9, share=0.0, plotted=1.0).rows


def view(result: ExplainedTo) -> View:
    yield from explanation_view(result)
    if result["out"]:
        yield f"The plots are in {result['out']}"
