"""`lifelong fit`: learn a prior from a source, and save it."""

from dataclasses import replace

from lifelong_dask.app.commands._descriptions import PriorInfo, prior_info, prior_view
from lifelong_dask.app.commands.options import FitOptions
from lifelong_dask.app.inputs.dataset import Dataset
from lifelong_dask.io.cluster.connection import Cluster
from lifelong_dask.io.store import priors
from lifelong_dask.io.store.files import check_output
from lifelong_dask.io.store.spreadsheets import check_table_name, write_table
from lifelong_dask.train.learning import Request


def execute(settings: FitOptions) -> PriorInfo:
    request = Request.of(settings)
    priors.check_destination(settings.out)
    if settings.task_models:
        check_table_name(settings.task_models)
        check_output(settings.task_models, settings.out, *settings.source)
    with Cluster(settings) as cluster:
        dataset = Dataset.open(settings, cluster)
        model = dataset.learn(read := dataset.read(cluster, request), request, settings.keep_tasks)
        model = replace(
            model,
            options=settings.learning_options()
            | settings.model_dump(mode="json", include={"features"}, exclude_unset=True),
        )
        if settings.task_models:
            by_table = (model.without_tasks().observe(table).task_coefficients() for table in read.data.tables())
            write_table(settings.task_models, (frame.reset_index(allow_duplicates=True) for frame in by_table))
    priors.save(model, settings.out, settings.keep_tasks)
    return {**prior_info(model, settings.out), "notes": [*dataset.notes, *model.warnings]}


view = prior_view
