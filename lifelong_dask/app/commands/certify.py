"""`lifelong certify`: learn on some tasks, and give guarantees for a new task from the others."""

from typing import cast

from lifelong_dask.app.commands._descriptions import certificate_view
from lifelong_dask.app.commands.options import CertifyOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.app.report.view import View
from lifelong_dask.evaluate.bounds.certification import Terms, certify
from lifelong_dask.evaluate.bounds.sections import Certificate
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store import priors
from lifelong_dask.train.learning import Request


class Certified(Certificate):
    dataset: str
    prior: str | None
    notes: list[str]


def execute(settings: CertifyOptions) -> Certified:
    request = Request.of(settings)
    terms = Terms(settings.cap, settings.delta, settings.held_out)
    if settings.out:
        priors.check_destination(settings.out)
    with Cluster(settings) as cluster:
        dataset = Dataset.open(settings, cluster)
        model = certify(dataset.data(cluster, request), dataset.recipe, request, terms, dataset.paper is not None)
        model = dataset.finished(model)
    if settings.out:
        priors.save(model, settings.out)
    certificate = cast(Certificate, model.certificate)
    return {**certificate, "dataset": dataset.name, "prior": settings.out, "notes": [*dataset.notes, *model.warnings]}


def view(result: Certified) -> View:
    yield from certificate_view(result)
    if result["prior"]:
        yield f"The certified prior is {result['prior']}"
